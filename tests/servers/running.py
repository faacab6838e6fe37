"""Runs a server beside the test: as a process, or on an event loop of its own."""

import asyncio
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import psutil

T = TypeVar("T")

HOST = "127.0.0.1"
START_SECONDS = 90


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def in_thread(server: AbstractAsyncContextManager[T]) -> Iterator[T]:
    """Keeps `server` entered on another thread, so that it answers while the test blocks."""
    started = Future()

    async def serve() -> None:
        stop = asyncio.Event()
        try:
            async with server as value:
                started.set_result((value, asyncio.get_running_loop(), stop))
                await stop.wait()
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
    thread.start()
    value, loop, stop = started.result(START_SECONDS)
    try:
        yield value
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join(START_SECONDS)


@contextmanager
def process(command: list[str], folder: Path, ready: Callable[[], bool]) -> Iterator[None]:
    """Runs `command` with `folder` as its home, from when it is `ready` to the end of the block."""
    log = folder / "log"
    environment = {"PATH": "/usr/bin:/bin", "HOME": str(folder), "AWS_EC2_METADATA_DISABLED": "true"}
    with log.open("wb") as output:
        server = subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command} did not start:\n{log.read_text(errors='replace')[-3000:]}")
            time.sleep(0.05)
        yield
    finally:
        if server.poll() is None:
            for child in psutil.Process(server.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            server.kill()
            server.wait()
