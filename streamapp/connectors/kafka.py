"""How to reach a Kafka cluster, send to it and read from it."""

import asyncio
import math
import ssl
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.errors import (
    CommitFailedError,
    IllegalStateError,
    KafkaConnectionError,
    KafkaError,
    KafkaTimeoutError,
    NodeNotReadyError,
    SaslAuthenticationFailed,
    UnknownTopicOrPartitionError,
    UnsupportedSaslMechanismError,
)
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.default_records import DefaultRecordBatch

from streamapp.connectors import kafka_topics
from streamapp.connectors.kafka_budget import Budget
from streamapp.connectors.kafka_tokens import NoTokenError, token_provider
from streamapp.connectors.partitioner import partitions_of
from streamapp.core.config import MAX_MESSAGE_BYTES, KafkaLogin
from streamapp.errors import OutageError, StreamappError, UsageError

_PATIENCE = 15
_SILENCE = 3
_BATCH = 100
_SENT_TOGETHER = 2**19  # bytes
IDLE_SECONDS = 180  # Azure drops a connection after 240, without a word
_CODECS = {
    "zstd": DefaultRecordBatch.CODEC_ZSTD,
    "gzip": DefaultRecordBatch.CODEC_GZIP,
    "none": DefaultRecordBatch.CODEC_NONE,
}

Message = tuple[bytes | None, bytes, list[tuple[str, bytes]]]  # key, value and headers


class Cluster:
    """Connects on first use, and again after an outage."""

    def __init__(self, url: str, login: KafkaLogin) -> None:
        scheme, _, servers = url.partition("://")
        if scheme != "kafka" or not servers or "@" in servers:
            hint = "Write it as kafka://host:9092,other:9092, and give user and password as settings."
            raise UsageError("The URL of a Kafka cluster cannot be read.", hint=hint)
        self.servers, self.login = servers.rstrip("/").split(","), login
        self.tokens = token_provider(login)
        self.compression = None if login.compression == "none" else login.compression
        self._name = f"Kafka at {self.servers[0]}"
        self._producer: AIOKafkaProducer | None = None
        self._connecting = asyncio.Lock()
        self._limits: dict[str, int] = {}
        self._budget = Budget(login.max_request_bytes)
        self._answered_at = -math.inf

    def tls(self) -> ssl.SSLContext | None:
        login = self.login
        if not (login.tls or login.ca_file or login.cert_file or login.mechanism == "AWS_MSK_IAM"):
            return None
        try:
            context = ssl.create_default_context(cafile=login.ca_file)
            if login.cert_file:
                context.load_cert_chain(login.cert_file, login.key_file)
        except OSError as error:
            raise UsageError(f"Kafka's ca_file, cert_file or key_file cannot be used: {error}.") from None
        return context

    def client_options(self) -> dict[str, Any]:
        tls, user = self.tls(), self.login.user
        return {
            "bootstrap_servers": self.servers,
            "request_timeout_ms": _PATIENCE * 1000,
            "security_protocol": ("SASL_" if user or self.tokens else "") + ("SSL" if tls else "PLAINTEXT"),
            "ssl_context": tls,
            "sasl_mechanism": "OAUTHBEARER" if self.tokens else self.login.mechanism,
            "sasl_oauth_token_provider": self.tokens,
            "sasl_plain_username": user,
            "sasl_plain_password": self.login.password or "",
        }

    @asynccontextmanager
    async def answering(self) -> AsyncIterator[None]:
        """Gives Kafka a deadline, and sorts its errors into outages and refusals."""
        try:
            async with asyncio.timeout(_PATIENCE + 5):
                yield
        except (KafkaError, OSError) as error:
            # After a refused token, aiokafka may also start with an empty list of brokers.
            if "Unable to bootstrap" in str(error) or (self.tokens and isinstance(error, NodeNotReadyError)):
                await self._try_login()
            if isinstance(error, KafkaConnectionError | KafkaTimeoutError | OSError) or error.retriable:
                hint = "Check its address, and the TLS and SASL settings."
                raise OutageError(f"{self._name} does not answer: {error!r}.", hint=hint) from None
            raise StreamappError(f"{self._name} refuses: {error!r}.") from None

    async def answers(self, within: float, *, reuse: float = 0) -> bool:
        """It is not asked again for `reuse` seconds after it has answered."""
        if time.monotonic() - self._answered_at >= reuse:
            try:
                async with asyncio.timeout(within), self.admin():
                    self._answered_at = time.monotonic()
            except Exception:
                return False
        return True

    async def _try_login(self) -> None:
        """aiokafka gives one error for all that can go wrong at the start. One more try shows the cause."""
        options, name = self.client_options(), self._name
        ((host, port, _),) = collect_hosts(self.servers[:1])
        del options["bootstrap_servers"]
        try:
            async with asyncio.timeout(_SILENCE):
                connection = await create_conn(host, port, **options)
                try:
                    if self.tokens:
                        await _confirm_token(connection)
                finally:
                    connection.close()
        except NoTokenError as error:
            raise OutageError(f"There is no token for {name}: {error.args[0]}.") from None
        except SaslAuthenticationFailed as error:
            if self.tokens:
                raise UsageError(
                    " ".join([f"{name} refuses the token.", *filter(None, error.args)])
                ) from None
            raise UsageError(f"{name} refuses the user or password.") from None
        except UnsupportedSaslMechanismError:
            raise UsageError(f"{name} does not take the mechanism {self.login.mechanism}.") from None
        except ssl.SSLCertVerificationError as error:
            message = f"The certificate of {name} is not trusted: {error.verify_message}."
            raise UsageError(message, hint="Check the host, or set ca_file.") from None
        except (KafkaError, OSError):
            return

    async def send(
        self,
        topic: str,
        key: str,
        value: bytes | None,
        headers: Mapping[str, str],
        partition: int | None = None,
    ) -> tuple[int, int]:
        """Returns partition and offset, once the broker has confirmed them."""
        encoded = [(name, text.encode()) for name, text in headers.items()]
        async with self._budget.taking(len(value or b"")), self._producing(topic) as producer:
            sent = await producer.send_and_wait(topic, value, key.encode(), partition, headers=encoded)
        return sent.partition, sent.offset

    async def send_all(
        self, topic: str, messages: Sequence[tuple[str, bytes | None]], headers: Mapping[str, str]
    ) -> None:
        """Sends keys and values in this order, and returns once the broker has confirmed them all."""
        await self.send_each(topic, [(key, value, headers) for key, value in messages])

    async def send_each(
        self, topic: str, messages: Sequence[tuple[str, bytes | None, Mapping[str, str]]]
    ) -> None:
        """Like `send_all`, for messages with headers of their own."""
        size, sent = sum(len(key) + len(value or b"") for key, value, _ in messages), []
        async with self._budget.taking(size), self._producing(topic) as producer:
            for key, value, headers in messages:
                encoded = [(name, text.encode()) for name, text in headers.items()]
                sent.append(await producer.send(topic, value, key.encode(), headers=encoded))
            await asyncio.gather(*sent)

    async def send_many(self, topic: str, messages: Sequence[Message], keyless: bytes) -> None:
        """Like `send_each`, and several times as fast.

        Each goes to the partition that Kafka's own clients choose for its key, or else for `keyless`.
        """
        limit = await self.message_limit(topic)
        async with self._producing(topic) as producer:
            count = len(await producer.partitions_for(topic))
            by_partition = defaultdict[int, list[Message]](list)
            keys = [keyless if key is None else key for key, _, _ in messages]
            for partition, message in zip(partitions_of(keys, count), messages, strict=True):
                by_partition[partition].append(message)
            # Kafka's limit applies to what is sent together. Half leaves room for text that does not pack.
            begin = partial(BatchBuilder, min(limit // 2, _SENT_TOGETHER), _CODECS[self.login.compression])

            async def send_in_order(partition: int, own: list[Message]) -> None:
                for batch in _packed(begin, own):
                    async with self._budget.taking(batch.size()):
                        await (await producer.send_batch(batch, topic, partition=partition))

            await asyncio.gather(*(send_in_order(*own) for own in by_partition.items()))

    async def message_limit(self, topic: str, *, ask_again: bool = False) -> int:
        """The topic's max.message.bytes, or Kafka's default for a user who may not read it."""
        if ask_again or topic not in self._limits:
            async with self.admin() as admin:
                settings = (await kafka_topics.settings_of(admin, [topic], inherited=True)).get(topic, {})
            self._limits[topic] = min(
                int(settings.get("max.message.bytes", 2**20)), MAX_MESSAGE_BYTES, self.login.max_request_bytes
            )
        return self._limits[topic]

    @asynccontextmanager
    async def _producing(self, topic: str) -> AsyncIterator[AIOKafkaProducer]:
        producer = await self._connected()
        await self.partitions(topic)  # so that a missing topic does not cost the others their producer
        try:
            async with self.answering():
                yield producer
        except StreamappError:
            self._limits.pop(topic, None)
            if self._producer is producer:  # after a lost batch, an idempotent producer refuses all others
                await self.close()
            raise

    async def read_to_end(
        self, topic: str, offset: int = 0, since: float | None = None
    ) -> AsyncIterator[Any]:
        """The messages of a topic with one partition, from an offset or a time up to where it ends now."""
        place = TopicPartition(topic, 0)
        async with self.consumer(auto_offset_reset="earliest") as consumer:
            consumer.assign([place])
            async with self.answering():
                end = (await consumer.end_offsets([place]))[place]
                offset = max(offset, (await consumer.beginning_offsets([place]))[place])
                if since is not None:
                    first = (await consumer.offsets_for_times({place: max(0, int(since * 1000))}))[place]
                    offset = max(offset, first.offset if first else end)
            if offset < end:
                consumer.seek(place, offset)
            while offset < end:
                async with self.answering():
                    found = await consumer.getmany(timeout_ms=_SILENCE * 1000, max_records=_BATCH)
                    if not found:
                        await consumer.end_offsets([place])  # raises if the broker has gone
                    offset = await consumer.position(place)
                for message in found.get(place, ()):
                    yield message

    async def partitions(self, topic: str) -> int:
        producer = await self._connected()
        async with self.answering():
            try:
                return len(await producer.partitions_for(topic))
            except UnknownTopicOrPartitionError:
                raise OutageError(f"{self._name} has no topic {topic}.", hint="Create it.") from None

    async def _connected(self) -> AIOKafkaProducer:
        async with self._connecting, self.answering():
            if self._producer is None:
                producer = AIOKafkaProducer(
                    enable_idempotence=True,
                    compression_type=self.compression,
                    max_request_size=MAX_MESSAGE_BYTES,
                    connections_max_idle_ms=IDLE_SECONDS * 1000,
                    **self.client_options(),
                )
                try:
                    await producer.start()
                except BaseException:
                    await _stop(producer)
                    raise
                self._producer = producer
            return self._producer

    @asynccontextmanager
    async def admin(self) -> AsyncIterator[AIOKafkaAdminClient]:
        client = AIOKafkaAdminClient(**self.client_options())
        try:
            async with self.answering():
                await client.start()
                yield client
        finally:
            await client.close()

    @asynccontextmanager
    async def consumer(self, *topics: str, **options: Any) -> AsyncIterator[AIOKafkaConsumer]:
        options["metadata_max_age_ms"] = 10_000  # a group that has got no partitions waits that long
        client = AIOKafkaConsumer(*topics, enable_auto_commit=False, **options, **self.client_options())
        try:
            async with self.answering():
                await client.start()
            yield client
        finally:
            await _stop(client)

    async def topics(self) -> list[str]:
        async with self.admin() as admin:
            return list(await admin.list_topics())

    async def require(self, topic: str) -> None:
        self._require(topic, await self.topics())

    def _require(self, topic: str, known: Iterable[str]) -> None:
        if topic not in known:
            hint = "Create it, and give this user the right to use it."
            raise UsageError(f"{self._name} has no topic {topic}.", hint=hint)

    async def batches(self, consumer: AIOKafkaConsumer, topic: str) -> AsyncIterator[list[Any]]:
        """Yields empty batches too. A lost broker or topic looks like silence, so it checks after each."""
        messages: list[Any] = []
        while True:
            async with self.answering():
                if not messages:
                    self._require(topic, await consumer.topics())
                found = await consumer.getmany(timeout_ms=_SILENCE * 1000, max_records=_BATCH)
            yield (messages := [message for some in found.values() for message in some])

    async def commit(self, consumer: AIOKafkaConsumer, messages: Iterable[Any]) -> bool:
        """False if their partitions have gone to another consumer, which then gets them again."""
        offsets = {TopicPartition(each.topic, each.partition): each.offset + 1 for each in messages}
        async with self.answering():
            with suppress(CommitFailedError, IllegalStateError):
                await consumer.commit(offsets)
                return True
        return False

    async def copies(self) -> int:
        """How many replicas a new topic gets."""
        async with self.admin() as admin:
            return await kafka_topics.copies(admin)

    async def create(self, topics: kafka_topics.Shapes) -> None:
        """Creates the missing ones of `topics`, each with its partitions and settings."""
        async with self.admin() as admin:
            await kafka_topics.create(admin, topics)

    async def notice_new_partitions(self) -> None:
        """The producer would do so by itself only after minutes."""
        if producer := self._producer:
            async with self.answering():
                await producer.client.force_metadata_update()

    async def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            await _stop(producer)


async def _confirm_token(connection: Any) -> None:
    """aiokafka takes Kafka's refusal of a token for a welcome. Only the next request shows which it was."""
    with suppress(KafkaConnectionError):
        if (await connection.send(MetadataRequest([]))).brokers:
            return
    raise SaslAuthenticationFailed


def _packed(begin: Callable[[], BatchBuilder], messages: Iterable[Message]) -> Iterator[BatchBuilder]:
    builder = begin()
    for key, value, headers in messages:
        # A full one takes nothing, and an empty one takes a message of any size.
        while builder.append(timestamp=None, key=key, value=value, headers=headers) is None:
            yield builder
            builder = begin()
    yield builder


async def _stop(client: Any) -> None:
    """A client whose broker is gone would wait for it for ever."""
    stopping = asyncio.ensure_future(client.stop())
    await asyncio.wait([stopping], timeout=2)
    if not stopping.done():
        stopping.cancel()
        await (client.client if isinstance(client, AIOKafkaProducer) else client._client).close()
    elif not stopping.cancelled():
        stopping.exception()
