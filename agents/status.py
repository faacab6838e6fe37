"""The status agent: feeds the snapshots on `events` into the Faust tables.

It has a Faust app of its own, so that a recovery of the tables never pauses the other agents.
"""

import asyncio
import logging
from typing import Any, cast

import faust
import msgspec
from faust.types import Message, StreamT

from streamapp.agents.apps import faust_app, run_app
from streamapp.connectors.broker import Broker
from streamapp.core.loops import report
from streamapp.jobs.messages import RunEvent, check_format, record_unreadable
from streamapp.tables.encoded import Store
from streamapp.tables.leader import Leader
from streamapp.tables.live import CHANGELOG_SETTINGS, CHANGELOGS, NAMES, Tables

_SETTINGS = {
    # Only the leader is in this group. All use one member name, so the next takes over without a timeout.
    "consumer_group_instance_id": "keeper",
    "canonical_url": "http://keeper",
    "table_standby_replicas": 0,
    "broker_session_timeout": 20,
    "broker_heartbeat_interval": 5,
    "broker_commit_interval": 10,  # an event that comes again does no harm
    "producer_linger": 0.2,  # so that many changes to the tables share one request
}


class _Table(faust.Table):  # type: ignore[type-arg]
    logger = logging.getLogger("faust.tables")  # or its chatter would count as ours

    def partition_for_key(self, key: Any) -> int:
        """Faust would take the current event's partition, and reconciling has no event."""
        return 0


async def keep_status(leader: Leader) -> None:
    broker = leader.engine.connections.broker
    async with leader.turn():
        await broker.prepare(["events"])
        await broker.create({broker.topic(name): (1, CHANGELOG_SETTINGS) for name in CHANGELOGS.values()})
        async with faust_app(broker, broker.topic("status"), Table=_Table, **_SETTINGS) as app:
            tables = _tables(app, broker, leader)

            @app.agent(app.topic(broker.topic("events"), allow_empty=True), name="status")
            async def status(stream: StreamT[bytes]) -> None:
                async for event in stream.events():
                    try:
                        await _take(leader, tables, event.message)
                    except Exception as error:  # the next reconciling adds what was missed
                        report("The status agent", error)

            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(run_app(app))
                tasks.create_task(leader.keep(tables, lambda: app.tables.actives_ready))


def _tables(app: faust.App, broker: Broker, leader: Leader) -> Tables:
    async def recovered() -> None:
        leader.recovered = True

    def table(name: str) -> Store:
        changelog = app.topic(
            broker.topic(CHANGELOGS[name]),
            key_serializer="json",
            value_type=bytes,
            acks=False,
            allow_empty=True,
        )
        made = app.Table(name, value_type=bytes, changelog_topic=changelog, on_recover=recovered)
        return cast(Store, made)

    return Tables({name: table(name) for name in NAMES}, leader.engine.config.alerts.window)


async def _take(leader: Leader, tables: Tables, message: Message) -> None:
    try:
        if message.value is None:
            tables.forget((message.key or b"").decode())
            return
        check_format(dict(message.headers or ()))
        run = msgspec.json.decode(message.value, type=RunEvent)
        if not all(time.tzinfo for time in (run.started_at, run.changed_at, run.ended_at) if time):
            raise ValueError("a time has no time zone")
    except (ValueError, msgspec.DecodeError) as error:
        where = f"{message.topic}, partition {message.partition}, offset {message.offset}"
        await record_unreadable(leader.engine.db, where, error)
        return
    tables.take(run)
    leader.heard_until = max(leader.heard_until or run.changed_at, run.changed_at)
