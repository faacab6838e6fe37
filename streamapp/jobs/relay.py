"""Carries jobs, snapshots of runs and dead letters from the database to Kafka. One runs for each owner."""

import asyncio
import math
from collections import Counter
from typing import TYPE_CHECKING

import msgspec

from streamapp.core import faults
from streamapp.core.backoff import backoff
from streamapp.errors import OutageError, StreamappError
from streamapp.jobs.engine import SERVICE, Engine
from streamapp.jobs.job import (
    SMALL_BYTES,
    ChunkDetail,
    branch_kinds,
    branch_of,
    detail_of,
    lane_of,
    topic_of,
    unsent_kinds,
)
from streamapp.jobs.messages import VERSIONED, DeadLetter, JobMessage, RunEvent
from streamapp.jobs.sets import LARGEST_SET, LOCAL, as_sets
from streamapp.jobs.wakeups import Event
from streamapp.store import sql
from streamapp.store.database import Row
from streamapp.store.locks import held
from streamapp.store.runs import plain

if TYPE_CHECKING:
    from streamapp.connectors.broker import Broker

TOPICS = ("files", "chunks", "jobs", "events", "dead")
_MAX_CHUNK_BYTES = 900_000  # a larger one is not sent, and its worker reads it from the database
_ANNOUNCE_PAUSE, _BUSY_PAUSE, _BUSY_DELAY = 0.1, 1, 10
_MANY_RUNS, _RUNS_AT_ONCE = 20, 1000
_ANNOUNCE_AGAIN_SECONDS = 60


class Relay:
    def __init__(self, engine: Engine, job_is_due: Event, run_has_changed: Event) -> None:
        self._engine, self._db = engine, engine.db
        self._broker: Broker = engine.connections.broker
        self._job_is_due, self._run_has_changed = job_is_due, run_has_changed
        self._turns = Counter[str]()
        self._largest_chunk = _MAX_CHUNK_BYTES

    async def run(self) -> None:
        async with held(self._db, f"relay of {self._engine.owner}"):
            await self._broker.prepare([*TOPICS, *branch_kinds(self._engine.pipelines)])
            async with asyncio.TaskGroup() as tasks:
                for loop in (self._send_jobs, self._resend_jobs, self._announce, self._announce_again):
                    tasks.create_task(loop())

    async def _send_jobs(self) -> None:
        idle_rounds = 0
        while True:
            if rows := await self._db.fetch(
                sql.jobs.to_send, self._engine.owner, unsent_kinds(), self._largest_chunk, LOCAL, LARGEST_SET
            ):
                sets = [own for alike in as_sets(rows) for own in _divided(alike)]
                offsets = await asyncio.gather(*map(self._send, sets))
                faults.reach("relay.sent")
                sent = [
                    (job["id"], job["epoch"], *at)
                    for own, at in zip(sets, offsets, strict=True)
                    for job in own
                ]
                await self._db.execute(sql.jobs.mark_sent, *zip(*sent, strict=True))
            # A claim makes room in the window without a wake-up, so we look again soon after sending.
            idle_rounds = 0 if rows else idle_rounds + 1
            await self._job_is_due.wait(backoff(idle_rounds, 0.02, self._engine.config.jobs.tick))

    async def _send(self, jobs: list[Row]) -> tuple[int, int]:
        """Partitions take turns, so a job that one worker passes on gets to another."""
        job, *others = jobs
        topic, detail = self._topic(job), detail_of(job)
        partitions = await self._broker.partitions(topic)
        self._turns[topic] += 1
        message = JobMessage(
            job["id"], job["kind"], job["owner"], job["needs"], job["file_id"], job["run_id"]
        )
        message.more = ",".join(str(other["id"]) for other in others)
        key = f"{job['run_id']}/{detail.chunk if isinstance(detail, ChunkDetail) else job['kind']}"
        partition = self._turns[topic] % partitions
        chunk = b"" if others else job["chunk"] or b""  # a set reads its chunks with one statement
        headers = message.headers() | ({"connection": job["connection"]} if job["connection"] else {})
        try:
            return await self._broker.send(topic, key, chunk, headers, partition)
        except StreamappError as error:
            if chunk and not isinstance(error, OutageError):  # the broker's limit may be lower than ours
                self._largest_chunk = min(self._largest_chunk, len(chunk) - 1)
            raise

    async def _resend_jobs(self) -> None:
        """Sends a job again if Kafka or Faust has dropped its message."""
        settings = self._engine.config.jobs
        while True:
            await asyncio.sleep(2 * settings.tick)
            rows = await self._db.fetch(
                sql.jobs.unclaimed, self._engine.owner, 2 * settings.tick, 1.5 * settings.lease
            )
            groups = {group for row in rows for group in self._groups(row)}
            offsets = {group: await self._broker.committed(group) for group in groups}
            for row in rows:
                partition = (self._topic(row), row["sent_partition"])
                if row["overdue"] or all(
                    offsets[group].get(partition, -1) > row["sent_offset"] for group in self._groups(row)
                ):
                    await self._db.execute(sql.jobs.send_again, row["id"], row["epoch"])

    def _topic(self, job: Row) -> str:
        name = topic_of(job["kind"])
        assert name, "only jobs with a topic are sent"
        return self._broker.topic(name)

    def _groups(self, job: Row) -> list[str]:
        """The consumer groups that read the job's topic. A branch has a group of its own."""
        kind = job["kind"]
        return [self._broker.group(self._engine.owner, [kind])] if branch_of(kind) else job["groups"]

    async def _announce(self) -> None:
        sent = 0
        while True:
            # Where many runs change, one snapshot should stand for several changes of each.
            is_busy = sent >= _MANY_RUNS
            sent = await self.announce_once(_BUSY_DELAY if is_busy else None)
            await asyncio.sleep(_BUSY_PAUSE if _MANY_RUNS <= sent < _RUNS_AT_ONCE else _ANNOUNCE_PAUSE)
            if not sent and not is_busy:
                await self._run_has_changed.wait(5 * self._engine.config.jobs.tick)

    async def announce_once(self, delay: float | None = None) -> int:
        """Returns how many messages were sent. The service also announces the runs of commands.

        With a `delay`, the run of a small file gets so many seconds to end before it is announced as open.
        """
        owner = None if self._engine.owner == SERVICE else self._engine.owner
        if runs := await self._db.fetch(sql.runs.to_announce, owner, _RUNS_AT_ONCE, delay, SMALL_BYTES):
            await self._publish("events", RunEvent, runs)
            ids, versions = [run["id"] for run in runs], [run["version"] for run in runs]
            await self._db.execute(sql.runs.mark_announced, ids, versions)
        if letters := await self._db.fetch(sql.failures.to_announce):
            await self._publish("dead", DeadLetter, letters)
            await self._db.execute(sql.failures.mark_announced, [letter["id"] for letter in letters])
        return len(runs) + len(letters)

    async def _publish(self, topic: str, kind: type[msgspec.Struct], rows: list[Row]) -> None:
        values = {str(row["id"]): msgspec.json.encode(msgspec.convert(plain(row), kind)) for row in rows}
        await self._broker.send_all(self._broker.topic(topic), list(values.items()), VERSIONED)

    async def _announce_again(self) -> None:
        """Faust may drop a snapshot, and a run that does not change would send no other."""
        while True:
            await asyncio.sleep(_ANNOUNCE_AGAIN_SECONDS)
            await self._db.execute(sql.runs.announce_again, _ANNOUNCE_AGAIN_SECONDS)


def _divided(jobs: list[Row]) -> list[list[Row]]:
    """Into messages. Every worker can have a share of the chunks, and a job for a partner goes alone."""
    first, size = jobs[0], LARGEST_SET
    if first["connection"] not in LOCAL:
        size = 1
    elif lane_of(first["kind"]) == "process":
        size = min(size, math.ceil(len(jobs) / first["workers"]))
    return [jobs[start : start + size] for start in range(0, len(jobs), size)]
