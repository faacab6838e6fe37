"""A TCP proxy whose link can be cut or stalled."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tests.servers.running import HOST


class Link:
    """Connect to `port` in place of the server's. `after` counts bytes from now, both ways together."""

    def __init__(self, listener: socket.socket, server_port: int) -> None:
        self.port: int = listener.getsockname()[1]
        self.broken = threading.Event()  # set once a cut or a stall is in effect
        self.connections = 0
        self._listener = listener
        self._server_port = server_port
        self._changed = threading.Condition()
        self._sockets: set[socket.socket] = set()
        self._fault = ""
        self._allowance = 0

    def cut(self, after: int = 0) -> None:
        """Closes all connections, and each new one until `restore`."""
        self._arm("cut", after)

    def stall(self, after: int = 0) -> None:
        """Holds back all bytes until `restore`. Connections stay open, and new ones are accepted."""
        self._arm("stall", after)

    def restore(self) -> None:
        self._arm("", 0)

    def _arm(self, fault: str, after: int) -> None:
        with self._changed:
            self._fault, self._allowance = fault, after
            self.broken.clear()
            self._break_if_due()
            self._changed.notify_all()

    def _break_if_due(self) -> None:
        if self._fault and not self._allowance:
            self.broken.set()
            if self._fault == "cut":
                _hang_up(*self._sockets)

    def _accept(self) -> None:
        with suppress(OSError):  # the listener is shut down
            while True:
                client, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, suppress(OSError), socket.create_connection((HOST, self._server_port)) as server:
            with self._changed:
                self._sockets |= {client, server}
                self._break_if_due()
            answers = threading.Thread(target=self._carry, args=(server, client), daemon=True)
            answers.start()
            self._carry(client, server)
            answers.join()
            with self._changed:
                self._sockets -= {client, server}

    def _carry(self, source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                while data:
                    count = self._admit(len(data))
                    target.sendall(data[:count])
                    data = data[count:]
                    with self._changed:
                        self._break_if_due()
        _hang_up(source, target)

    def _admit(self, count: int) -> int:
        with self._changed:
            self._changed.wait_for(lambda: self._fault != "stall" or self._allowance)
            if self._fault:
                count = min(count, self._allowance)
                self._allowance -= count
            if not count:
                raise ConnectionAbortedError
            return count


def _hang_up(*sockets: socket.socket) -> None:
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


@contextmanager
def link_to(server_port: int) -> Iterator[Link]:
    with socket.create_server((HOST, 0)) as listener:
        link = Link(listener, server_port)
        threading.Thread(target=link._accept, daemon=True).start()
        try:
            yield link
        finally:
            link.cut()
            _hang_up(listener)
