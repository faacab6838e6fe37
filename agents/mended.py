"""A Faust app without three faults of Faust 0.15.

Faust drops or repeats the messages that it fetches during a rebalance or while it recovers its tables. It
stays paused for good if the broker is away for long just then. And an agent with `group_by` gets no further
message once it has raised an exception.
"""

import asyncio
import logging
from collections.abc import Mapping
from typing import Any

import faust
from faust.tables import recovery as faust_recovery
from faust.transport.drivers import aiokafka
from faust.types import TP

FAUST_LOG = logging.getLogger("faust")  # a subclass would otherwise log under our name


class App(faust.App):
    logger = FAUST_LOG

    def __init__(self, name: str, **settings: Any) -> None:
        super().__init__(name, Agent=Agent, Stream=Stream, TableManager=TableManager, **settings)

    def _new_transport(self) -> Any:
        transport: Any = super()._new_transport()
        transport.Consumer = Consumer
        return transport


class Consumer(aiokafka.Consumer):
    logger = FAUST_LOG

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self._moving = asyncio.Lock()
        self._fetched: set[TP] = set()

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        # Faust lets a member without partitions fetch on, so it would read new ones before it is ready.
        self.stop_flow()
        await super().on_partitions_revoked(revoked)

    async def seek_to_committed(self) -> Mapping[TP, int]:
        """Faust counts on this to fetch again what it has dropped, also before a partition's first commit."""
        offsets = await super().seek_to_committed() if self.assignment() else {}
        thread: Any = self._thread
        for at in self._fetched.intersection(offsets):
            if not offsets[at] and self.app.conf.consumer_auto_offset_reset == "earliest":
                await thread.call_thread(thread.seek, at, 0)  # if 0 is deleted, that setting finds the first
        return offsets

    async def _getmany(self, active_partitions: set[TP] | None, timeout: float) -> Any:
        # The end of a recovery empties Faust's set during a fetch, and to aiokafka "none" means "all".
        partitions = active_partitions and set(active_partitions)
        async with self._moving:
            records = await super()._getmany(partitions, timeout)
            self._fetched.update(at for at in records if not self._is_changelog_tp(at))
            return records

    async def perform_seek(self) -> None:
        # Faust resumes the partitions before this seek, so it could get their first messages twice.
        async with self._moving:
            await super().perform_seek()


class Recovery(faust_recovery.Recovery):
    logger = FAUST_LOG

    async def _wait(self, coro: Any, timeout: Any = None) -> None:
        """Faust takes a timeout for the app's end. A new rebalance, or the real end, still stops the wait."""
        await super()._wait(coro)


class TableManager(faust.tables.TableManager):
    logger = FAUST_LOG

    @property
    def recovery(self) -> faust_recovery.Recovery:
        if self._recovery is None:
            self._recovery = Recovery(self.app, self, beacon=self.beacon, loop=self.loop)
        return self._recovery


class Stream(faust.Stream[Any]):
    logger = FAUST_LOG

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        # Faust names the topic of `group_by` after the agent alone, where the user's rights do not reach.
        if self.prefix and not self.prefix.startswith(f"{self.app.conf.id}-"):
            self.prefix = f"{self.app.conf.id}-{self.prefix}"

    async def maybe_start(self) -> bool:
        """With True, the end of one loop over a `group_by` would stop all its streams for good."""
        return await super().maybe_start() and not (self._prev or self._next)


class Agent(faust.Agent):
    logger = FAUST_LOG

    async def _replace_actor(self, service: Any, index: int) -> Any:
        """Goes on with the last stream of the chain, where Faust would take the first."""
        stream = service.stream.get_root_stream()
        while stream._next:
            if not stream._passive:  # it has failed to pass a message on
                if stream.current_event:
                    await stream.ack(stream.current_event)
                stream._enable_passive(stream._next.channel)
            stream = stream._next
        service.stream = stream
        return await super()._replace_actor(service, index)
