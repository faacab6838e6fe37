"""What the tests of failures share."""

import asyncio
from contextlib import asynccontextmanager

from aiokafka import TopicPartition

from streamapp.connectors.broker import Broker
from streamapp.core.config import read_config
from tests.service import items
from tests.service.project import until

# The record whose id is the name of a file in gates/ waits there, and says in which process.
GATES = """
import os, time
from pathlib import Path

def gate(item: Item) -> None:
    if (closed := Path("gates", item.id)).exists():
        closed.with_suffix(f".{os.getpid()}").touch()
        while closed.exists():
            time.sleep(0.02)

steps["VALIDATED"].insert(0, gate)
"""


class Gate:
    def __init__(self, project, record):
        self._file = project.write(f"gates/{record}", "")

    def waiting(self):
        """The ids of the processes that have come to it."""
        return {int(file.suffix[1:]) for file in self._file.parent.glob(f"{self._file.name}.*")}

    def reached(self):
        return min(until(self.waiting, what=f"a worker to get to {self._file.name}"))

    def open(self):
        self._file.unlink()


def brisk(project, **settings):
    """Small chunks and short waits."""
    short = {"jobs__tick": 0.2, "jobs__backoff": "20ms", "jobs__lease": 3, "kafka__session_timeout": 2}
    project.set(**short | {"jobs__chunk_bytes": 2000} | settings)


def assert_right(project, name, count):
    """The file comes out whole, and its records and counts are there once."""
    file = project.wait_for(f"{name}.xml", seconds=150)
    assert items.in_result(project / f"out/{name}.result.xml") == items.accepted(count, name)
    assert len(list((project / "out").glob(f"{name}.*"))) == 2
    assert (file["accepted"], file["rejected"]) == (count - count // 10, count // 10)
    stored = project.query("SELECT position FROM record_status WHERE run_id = $1 ORDER BY 1", file["run_id"])
    assert [row["position"] for row in stored] == list(range(1, count + 1))
    return file


def config_of(project):
    return read_config(project / "streamapp.toml", project.environment)


@asynccontextmanager
async def broker_of(project):
    config = config_of(project)
    try:
        yield (broker := Broker(config.broker_url, config.kafka))
    finally:
        await broker.close()


async def read_topic(project, name):
    async with broker_of(project) as broker, broker.consumer() as consumer:
        topic, messages = broker.topic(name), []
        places = [TopicPartition(topic, number) for number in range(await broker.partitions(topic))]
        consumer.assign(places)
        await consumer.seek_to_beginning()
        for place, end in (await consumer.end_offsets(places)).items():
            messages += [await consumer.getone(place) for _ in range(end)]
        return messages


def messages_on(project, name):
    return asyncio.run(read_topic(project, name))
