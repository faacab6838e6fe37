"""The faults of the campaign. Each lasts until it is undone, and returns what it hit, or None if nothing."""

import asyncio
import os
import signal
import threading
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial

from aiokafka import TopicPartition

from streamapp.connectors.broker import Broker
from streamapp.core.config import Kafka
from streamapp.core.roles import ROLES
from streamapp.errors import StreamappError
from tests.chaos.traps import Trap, points_reached

LEASE = 2
IN_SETS = ("receive", "archive", "publish", "process", "deliver")
_PATIENCE = 8 * LEASE
_IN_USE = defaultdict(threading.Lock)  # a server or a link has one fault at a time


def signal_role(number, cluster, random, role=None):
    role = role or random.choice(ROLES)
    if not (candidates := _soon(lambda: cluster.at_work(role))):
        return None
    victim = random.choice(candidates).process
    victim.send_signal(number)
    if number == signal.SIGSTOP:
        _thaw_past_lease(cluster, random, victim.pid)
    else:
        _soon(lambda: victim.poll() is not None)
        time.sleep(LEASE)
    return role


def trap(action, cluster, random, point=None):
    point = point or random.choice(_soon(lambda: points_reached(cluster.project)) or ["receive.claimed"])
    waiting = Trap(cluster.project, point, action)
    _soon(waiting.victim, _PATIENCE / 2)
    waiting.remove()
    if not (pid := waiting.victim()):
        return None
    if action == "freeze":
        _thaw_past_lease(cluster, random, pid)
    elif action == "kill":
        time.sleep(LEASE)
    return point


def trap_set(action, cluster, random):
    """In the transaction that finishes several jobs, with all their locks."""
    return trap(action, cluster, random, f"{random.choice(IN_SETS)}.together")


def break_link(name, how, cluster, random):
    with _IN_USE[name]:
        link = cluster.links[name]
        getattr(link, how)(after=random.randrange(20_000))
        broken = link.broken.wait(_PATIENCE / 2)
        time.sleep(random.uniform(0.1, 1.5) * LEASE)
        link.restore()
    return name if broken else None


def kill_server(name, cluster, random):
    with _IN_USE[name]:
        cluster.servers.kill(name)
        cluster.servers.start(name)
    return name


def freeze_kafka(cluster, random):
    """Stands in for a silent link: clients go where the broker tells them, past any proxy."""
    with _IN_USE["kafka"]:
        (broker,) = cluster.servers.processes("kafka")
        broker.suspend()
        time.sleep(random.uniform(1, 2) * LEASE)
        broker.resume()
    return "kafka"


def double_messages(cluster, random):
    """Sends the newest message of each partition again, to any partition."""

    async def double(broker, topic):
        try:
            async with broker.consumer() as consumer, broker.answering():
                places = [TopicPartition(topic, n) for n in range(await broker.partitions(topic))]
                consumer.assign(places)
                ends = {place: end for place, end in (await consumer.end_offsets(places)).items() if end}
                for place, end in ends.items():
                    consumer.seek(place, end - 1)
                    old = await consumer.getone(place)
                    headers = {name: value.decode() for name, value in old.headers}
                    partition = random.choice(places).partition
                    await broker.send(topic, old.key.decode(), old.value, headers, partition)
            return topic if ends else None
        finally:
            await broker.close()

    broker = Broker(cluster.broker_url, Kafka())
    with _IN_USE["kafka"], suppress(StreamappError):
        return asyncio.run(double(broker, broker.topic(random.choice(("chunks", "jobs", "events")))))


def _thaw_past_lease(cluster, random, pid):
    """Others take its jobs over, and get on with them for a while."""
    holds = "SELECT FROM jobs JOIN workers ON workers.id = worker WHERE state = 'CLAIMED' AND pid = $1"
    time.sleep(LEASE)
    _soon(lambda: cluster.query(holds, pid) == [])
    time.sleep(random.uniform(0.1, 1.5) * LEASE)
    for _, running in cluster.members:
        if running.pid == pid:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


def _soon(condition, seconds=_PATIENCE):
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.3)
    return value


# Each with how many of a hundred faults it makes up.
FAULTS = {
    "kill a role": (10, partial(signal_role, signal.SIGKILL)),
    "freeze a role": (10, partial(signal_role, signal.SIGSTOP)),
    "stop a role": (2, partial(signal_role, signal.SIGTERM)),
    "kill at a point": (12, partial(trap, "kill")),
    "freeze at a point": (14, partial(trap, "freeze")),
    "kill a set": (4, partial(trap_set, "kill")),
    "freeze a set": (4, partial(trap_set, "freeze")),
    "freeze before an upload": (5, partial(trap, "freeze", point="deliver.named")),
    "drop a message": (10, partial(trap, "drop", point="message.received")),
    "double messages": (10, double_messages),
    "cut the link to PostgreSQL": (5, partial(break_link, "postgres", "cut")),
    "stall the link to PostgreSQL": (3, partial(break_link, "postgres", "stall")),
    "cut the link to SFTP": (5, partial(break_link, "sftp", "cut")),
    "stall the link to SFTP": (2, partial(break_link, "sftp", "stall")),
    "kill PostgreSQL": (2, partial(kill_server, "postgres")),
    "kill Kafka": (1, partial(kill_server, "kafka")),
    "freeze Kafka": (1, freeze_kafka),
}
