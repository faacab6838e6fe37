"""Tells a process at once that there is something to do. A missed wake-up costs one tick."""

import asyncio
from contextlib import suppress
from typing import Any

from streamapp.engine import Engine


class Bell:
    def __init__(self) -> None:
        self._rung = asyncio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def wait(self, seconds: float) -> bool:
        """Whether it rang since the last wait, or within `seconds`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._rung.wait()
        rung = self._rung.is_set()
        self._rung.clear()
        return rung


class Wakeups:
    """A subject is a kind of job that is due, "run" for a change of a run, or "end" for its end."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._bells: dict[str, list[Bell]] = {}

    def bell(self, *subjects: str) -> Bell:
        bell = Bell()
        for subject in subjects:
            self._bells.setdefault(f"{self._engine.owner} {subject}", []).append(bell)
        return bell

    async def listen(self) -> None:
        db = self._engine.db
        async with db.session() as connection:
            await connection.add_listener("streamapp", self._notified)
            for subject in self._bells:
                self._notified(None, 0, "", subject)
            while True:
                await asyncio.sleep(db.lease / 4)
                await connection.execute("SELECT", timeout=db.lease)

    def _notified(self, _connection: Any, _pid: int, _channel: str, subject: object) -> None:
        for bell in self._bells.get(str(subject), ()):
            bell.ring()
