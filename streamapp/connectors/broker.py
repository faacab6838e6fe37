"""The topics and consumer groups that streamapp keeps on its own Kafka cluster."""

from collections.abc import Iterable

from aiokafka import TopicPartition

from streamapp.connectors import kafka_topics
from streamapp.connectors.kafka import Cluster
from streamapp.core.config import Kafka

_SINGLE_PARTITION = ("files", "events", "dead")  # little traffic, and one order to replay in


class Broker(Cluster):
    """The cluster that carries streamapp's own work. Topics and groups are named without the prefix."""

    def __init__(self, url: str, settings: Kafka) -> None:
        super().__init__(url, settings)
        self.settings = settings

    def topic(self, name: str) -> str:
        return f"{self.settings.prefix}.{name}"

    def group(self, owner: str, topics: Iterable[str]) -> str:
        """One consumer group for each set of topics, since Faust's members must all read the same."""
        return ".".join([self.settings.prefix, owner, *sorted(topics)])

    def shapes(self, topics: Iterable[str]) -> kafka_topics.Shapes:
        kept = {"retention.ms": str(int(self.settings.retention * 1000))}
        many = self.settings.partitions
        return {self.topic(t): (1 if t in _SINGLE_PARTITION else many, kept) for t in topics}

    async def prepare(self, topics: Iterable[str]) -> None:
        await self.create(self.shapes(topics))

    async def committed(self, group: str) -> dict[tuple[str, int], int]:
        async with self.admin() as admin:
            offsets = await admin.list_consumer_group_offsets(group)
        return {(at.topic, at.partition): position.offset for at, position in offsets.items()}

    async def start_at_end(self, group: str, topics: Iterable[str]) -> None:
        """Makes a new group skip the messages that are already in its topics."""
        names = [self.topic(topic) for topic in topics]
        partitions = [
            TopicPartition(name, number) for name in names for number in range(await self.partitions(name))
        ]
        async with self.consumer(group_id=group) as consumer, self.answering():
            consumer.assign(partitions)
            await consumer.commit(await consumer.end_offsets(partitions))
