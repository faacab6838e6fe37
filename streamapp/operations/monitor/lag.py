"""How far a consumer group is behind. Kafka is asked, because an agent that hangs does not know."""

from collections import Counter

from aiokafka import TopicPartition

from streamapp.connectors.broker import Broker


async def lag_of(broker: Broker, group: str, topics: list[str]) -> Counter[str]:
    """The messages of each topic that the group has not committed."""
    committed, lag = await broker.committed(group), Counter[str]()
    places = [TopicPartition(topic, n) for topic in topics for n in range(await broker.partitions(topic))]
    async with broker.consumer() as consumer, broker.answering():
        starts, ends = await consumer.beginning_offsets(places), await consumer.end_offsets(places)
    for place in places:
        lag[place.topic] += max(0, ends[place] - max(starts[place], committed.get(place, 0)))
    return lag
