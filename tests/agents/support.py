"""Talks to a project's topics and web port."""

import asyncio
import json
from contextlib import suppress
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from streamapp.connectors.broker import Broker
from streamapp.core.config import Kafka

TOKEN = "a-token-for-the-tests"


def get(port, path, token=TOKEN, **headers):
    """The status, and the body as JSON if it is that. The status is None while nothing listens."""
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    try:
        answer = urlopen(Request(f"http://127.0.0.1:{port}{path}", headers=headers), timeout=40)
    except HTTPError as error:
        answer = error
    except OSError:
        return None, None
    with answer:
        body = answer.read().decode()
    with suppress(ValueError):
        body = json.loads(body)
    return answer.status, body


def send(broker_url, topic, *values):
    """Creates the topic if it is missing."""

    async def produce():
        broker = Broker(broker_url, Kafka())
        try:
            await broker.create({topic: (2, {})})
            await broker.send_all(topic, [("key", value) for value in values], {})
        finally:
            await broker.close()

    asyncio.run(produce())
