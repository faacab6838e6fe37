"""What a process runs for each of its roles."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from streamapp.deliver.notify import notify
from streamapp.deliver.render import render
from streamapp.deliver.send import deliver
from streamapp.engine import SERVICE, Engine
from streamapp.errors import StreamappError
from streamapp.ingest.archive import archive
from streamapp.ingest.publish import publish
from streamapp.ingest.receive import receive
from streamapp.ingest.sources import source_loops
from streamapp.ingest.split import split
from streamapp.operate.retention import purge_regularly
from streamapp.outbox.jobs import KINDS_OF_ROLE, NEVER_SENT, topic_of
from streamapp.outbox.loops import forever
from streamapp.outbox.relay import Relay
from streamapp.outbox.runner import Runner
from streamapp.outbox.sweeper import sweep
from streamapp.outbox.wakeups import Wakeups
from streamapp.outbox.work import Handler
from streamapp.process.check import check
from streamapp.process.chunk import process
from streamapp.store import sql

ROLES = ("ingest", "relay", "process", "deliver", "status")
DRAIN_SECONDS = 5

_HANDLERS: dict[str, Handler] = {
    handler.__name__: handler
    for handler in (receive, split, archive, publish, process, check, render, deliver, notify)
}
Loops = dict[str, Callable[[], Awaitable[None]]]


def new_worker_id() -> str:
    return f"{socket.gethostname()}-{secrets.token_hex(4)}"


def topics_of(roles: Sequence[str]) -> list[str]:
    kinds = (kind for role in roles for kind in KINDS_OF_ROLE.get(role, ()))
    return sorted({topic_of(kind) for kind in kinds if kind not in NEVER_SENT})


@asynccontextmanager
async def working(engine: Engine, roles: Sequence[str], worker: str, wakeups: Wakeups) -> AsyncIterator[None]:
    """Works in the background while the body runs, and then drains."""
    kinds = [kind for role in roles for kind in KINDS_OF_ROLE.get(role, ())]
    runner = Runner(engine, worker, {kind: _HANDLERS[kind] for kind in kinds})
    loops = _job_loops(runner, roles, wakeups) | _other_loops(engine, roles, worker, wakeups)
    tasks = [asyncio.create_task(forever(name, loop)) for name, loop in loops.items()]
    try:
        yield
    finally:
        await runner.drain(DRAIN_SECONDS)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=2.5)
        with suppress(StreamappError, TimeoutError):
            await asyncio.wait_for(engine.db.execute(sql.workers.leave, worker), 0.5)


def _job_loops(runner: Runner, roles: Sequence[str], wakeups: Wakeups) -> Loops:
    engine, topics, group = runner.engine, topics_of(roles), None
    loops: Loops = {"Listening": wakeups.listen}
    for kind in runner.kinds:
        if kind in NEVER_SENT or not engine.kafka:
            loops[f"Looking for {kind} jobs"] = partial(runner.poll, kind, wakeups.bell(kind))
    if engine.kafka and topics:
        from streamapp.agents.work import consume  # Faust is slow to import

        group = engine.connections.broker.group(engine.owner, topics)
        loops["Consuming"] = partial(consume, runner, group, topics)
    return loops | {"The heartbeat": partial(runner.beat, roles, group)}


def _other_loops(engine: Engine, roles: Sequence[str], worker: str, wakeups: Wakeups) -> Loops:
    loops: Loops = {}
    if "ingest" in roles and engine.owner == SERVICE:
        loops |= source_loops(engine)
    if "relay" in roles:
        loops["The sweeper"] = partial(sweep, engine)
    if "relay" in roles and engine.owner == SERVICE:
        loops["Purging"] = partial(purge_regularly, engine)
    if engine.owner == SERVICE:
        from streamapp.web.serving import web_loops

        loops |= web_loops(engine, roles, worker)
    if "relay" in roles and engine.kafka:
        sent = [kind for kind in _HANDLERS if kind not in NEVER_SENT]
        loops["The relay"] = Relay(engine, wakeups.bell(*sent), wakeups.bell("run", "end")).run
    return loops
