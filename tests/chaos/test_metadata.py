"""A broker that is starting knows no topics yet, so a group that forms just then is given no partitions."""

import asyncio
import secrets

from streamapp.agents.apps import faust_app, run_app
from streamapp.connectors.broker import Broker
from streamapp.core.config import Kafka


async def test_a_worker_without_partitions_gets_them_once_the_broker_knows_the_topic(broker_url):
    broker = Broker(broker_url, Kafka(prefix=f"t{secrets.token_hex(6)}", session_timeout=2, partitions=1))
    topic, joined, received = broker.topic("jobs"), asyncio.Event(), asyncio.Event()

    async def agent(stream):
        async for _ in stream:
            received.set()

    async def assigned(*_, **__):
        joined.set()

    async with faust_app(broker, f"{topic}.readers") as app, asyncio.timeout(90):
        app.agent(app.topic(topic), name="agent")(agent)
        app.on_partitions_assigned.connect(assigned)
        running = asyncio.create_task(run_app(app))
        try:
            await joined.wait()
            await broker.prepare(["jobs"])
            await broker.send(topic, "key", b"value", {})
            await asyncio.wait_for(received.wait(), 30)
        finally:
            running.cancel()
            await asyncio.wait([running])
            await broker.close()
    assert app.monitor.messages_received_total == 1
