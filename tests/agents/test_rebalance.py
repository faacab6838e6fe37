"""No message is lost in a rebalance, not even on a partition that has no committed offset yet."""

import asyncio
import secrets
from contextlib import asynccontextmanager

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

from streamapp.agents.apps import faust_app, run_app
from streamapp.connectors.broker import Broker
from streamapp.core.config import Kafka
from tests.places.sites import until


@pytest.fixture
async def broker(broker_url):
    broker = Broker(broker_url, Kafka(prefix=f"t{secrets.token_hex(6)}", session_timeout=2, partitions=1))
    yield broker
    await broker.close()


@pytest.fixture
async def app(broker):
    async with faust_app(broker, broker.topic("readers")) as app:

        @app.on_rebalance_complete.connect
        async def on_a_busy_machine(*_, **__):
            await asyncio.sleep(1.1)  # longer than one fetch

        yield app


@asynccontextmanager
async def reading(app, *topics):
    """Yields a queue of the messages' values, once the app has joined its group and fetches."""
    received = asyncio.Queue()

    @app.agent(app.topic(*topics), name="agent")
    async def agent(stream):
        async for value in stream:
            received.put_nowait(value)

    running = asyncio.create_task(run_app(app))
    try:
        async with asyncio.timeout(60):
            await until(lambda: app.tables.actives_ready, 60)
            yield received
    finally:
        running.cancel()
        await asyncio.wait([running])


async def until_the_end(received, broker):
    """The values before one last message, so that a loss shows at once. A message may come twice."""
    await broker.send(broker.topic("jobs"), "key", b"end", {})
    values = set()
    while (value := await received.get()) != b"end":
        values.add(value)
    return values


async def rebalanced(app):
    generation = app.consumer_generation_id
    await until(lambda: app.consumer_generation_id != generation and not app.rebalancing, 60)


async def test_a_worker_without_partitions_gets_them_once_the_broker_knows_the_topic(app, broker):
    """A broker that is starting knows no topics yet, so a group that forms just then gets no partitions."""
    async with reading(app, broker.topic("jobs")) as received:
        take_over = app.agents.on_rebalance

        async def slowly(*partitions):
            app.agents.on_rebalance = take_over
            await asyncio.sleep(1.1)  # an idle fetcher looks for partitions once a second
            await take_over(*partitions)

        app.agents.on_rebalance = slowly
        done = asyncio.create_task(rebalanced(app))
        await broker.prepare(["jobs"])
        await broker.send(broker.topic("jobs"), "key", b"first", {})
        await done
        assert await until_the_end(received, broker) == {b"first"}
    assert app.monitor.messages_received_total == 2


@pytest.mark.parametrize(("has_table", "is_old"), [(False, False), (True, False), (False, True)])
async def test_a_message_that_comes_during_a_rebalance_is_read(app, broker, has_table, is_old):
    await broker.prepare(["jobs", "changes"])
    if is_old:
        await broker.send(broker.topic("jobs"), "key", b"expired", {})
        async with broker.admin() as admin:
            await admin.delete_records({TopicPartition(broker.topic("jobs"), 0): RecordsToDelete(1)})
    if has_table:
        app.Table("seen", changelog_topic=app.topic(broker.topic("changes")))
    async with reading(app, broker.topic("jobs"), broker.topic("later")) as received:

        @app.on_partitions_revoked.connect
        async def send(*_, **__):
            await broker.send(broker.topic("jobs"), "key", b"meanwhile", {})

        done = asyncio.create_task(rebalanced(app))
        await broker.prepare(["later"])
        await done
        assert await until_the_end(received, broker) == {b"meanwhile"}


@pytest.mark.filterwarnings("ignore::faust.exceptions.AlreadyConfiguredWarning")
async def test_reading_goes_on_after_a_broker_has_been_too_slow_in_a_rebalance(app, broker):
    await broker.prepare(["jobs"])
    async with reading(app, broker.topic("jobs"), broker.topic("later")) as received:
        seek = app.consumer.seek_to_committed

        async def slowly():
            await asyncio.sleep(2 * app.conf.broker_request_timeout)
            return await seek()

        app.conf.broker_request_timeout, app.consumer.seek_to_committed = 0.2, slowly
        done = asyncio.create_task(rebalanced(app))
        await broker.prepare(["later"])
        await done
        await broker.send(broker.topic("jobs"), "key", b"afterwards", {})
        assert await until_the_end(received, broker) == {b"afterwards"}
