"""Turns the addresses of the configuration into places and Kafka clusters, each opened once."""

import os
import posixpath
import re
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from streamapp.core.config import Config, KafkaLogin, convert
from streamapp.core.text import shown
from streamapp.errors import UsageError
from streamapp.places import Place, open_place
from streamapp.runtime import names

if TYPE_CHECKING:
    from streamapp.connectors.broker import Broker
    from streamapp.connectors.kafka import Cluster

FOLDER, BROKER = "file", "kafka"


class Address(NamedTuple):
    """`connection` is a name from the configuration, a URL without a path, FOLDER or BROKER."""

    connection: str
    path: str  # a topic or a table, if the connection is to Kafka or PostgreSQL

    def __str__(self) -> str:
        if self.connection == FOLDER:
            return self.path
        if "://" in self.connection:
            return f"{self.connection}/{self.path.removeprefix('/')}"
        return f"{self.connection}:{self.path}"


def delivery_address(connection: str, path: bytes) -> str:
    """Where a delivery goes, as text that can be printed and encoded even if its path is not UTF-8."""
    return shown(str(Address(connection, os.fsdecode(path))))


class Connections:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._places: dict[str, Place] = {}
        self._clusters: dict[str, Cluster] = {}
        self.recorded_roots: set[Address] = set()  # folders that the database knows to have been there
        self.urls: dict[str, str] = {name: values["url"] for name, values in config.connections.items()}

    def address(self, text: str, *, literal: bool = False) -> Address:
        """Reads `bank:/in/a.xml`, `s3://core/in/a.xml`, `kafka:topic` or a local path."""
        if found := re.fullmatch(r"([a-z][a-z0-9+.-]*://[^/]+)(.*)", text, re.DOTALL):
            if re.search(r"//[^@]*:[^@]*@", found[1]):
                raise UsageError("An address holds a password.", hint="Put it in a connection.")
            return Address(found[1], found[2].lstrip("/") if self.is_kafka(found[1]) else found[2] or "/")
        if not (found := re.fullmatch(r"([A-Za-z][\w-]*):(.*)", text, re.DOTALL)):
            folder = str(self._config.folder)
            return Address(FOLDER, posixpath.join(folder if literal else names.literal(folder), text))
        name, path = found.groups()
        if name not in (*self.urls, FOLDER, BROKER):
            hint = f"Add [connections.{name}] to the configuration."
            raise UsageError(f"The address {text} names no known connection.", hint=hint)
        return Address(name, "/" + path.lstrip("/") if self.is_place(name) else path)

    def listener(self, text: str) -> Address | str:
        """A topic, or the name of a connection to a webhook, a mail server or a queue."""
        if self.urls.get(text, "").lower().startswith(("http:", "https:", "smtp:", "smtps:")):
            return text
        if text not in self.urls and self.is_kafka((address := self.address(text)).connection):
            return address
        shown = re.sub(r"(://[^/]*)/.*", r"\1", text)  # the path of a URL is often a token
        hint = "Name a topic as kafka:NAME, or a connection whose url starts with https:// or smtp://."
        raise UsageError(f"{shown} is neither a topic nor a webhook, mail server or queue.", hint=hint)

    def same(self, connection: str, other: str) -> bool:
        """Whether both lead to one place, as a connection's name and its URL do."""
        (url, options), (other_url, other_options) = self.settings(connection), self.settings(other)
        same_endpoint = options.get("endpoint") == other_options.get("endpoint")
        return same_endpoint and url.rstrip("/") == other_url.rstrip("/")

    def is_kafka(self, connection: str) -> bool:
        return connection == BROKER or self.urls.get(connection, connection).startswith("kafka://")

    def is_database(self, connection: str) -> bool:
        return self.urls.get(connection, "").lower().startswith(("postgres:", "postgresql:"))

    def is_place(self, connection: str) -> bool:
        return not (self.is_kafka(connection) or self.is_database(connection))

    def in_full(self, connection: str, path: bytes) -> str:
        """Where a delivery goes, with the server in place of the connection's name, and without a login."""
        scheme, _, rest = self.urls.get(connection, "").partition("://")
        server = rest.partition("?")[0].rpartition("@")[2].rstrip("/")
        return delivery_address(f"{scheme}://{server}" if server else connection, path)

    def name_of(self, connection: str) -> str:
        """A bare URL stands for the connection that has it, if there is one."""
        return {url.rstrip("/"): name for name, url in self.urls.items()}.get(connection, connection)

    def are_same(self, one: str, other: str) -> bool:
        return self.name_of(one) == self.name_of(other)

    def settings(self, connection: str) -> tuple[str, dict[str, Any]]:
        """The URL and the options. A bare URL has those of the connection with the same URL."""
        values = dict(self._config.connections.get(self.name_of(connection), {}))
        for key in values:
            if key.endswith("_file") or key == "known_hosts":
                values[key] = str(self._config.folder / posixpath.expanduser(str(values[key])))
        return values.pop("url", "file:" if connection == FOLDER else connection), values

    def place(self, connection: str) -> Place:
        if connection not in self._places:
            self._places[connection] = open_place(*self.settings(connection))
        return self._places[connection]

    def cluster(self, connection: str) -> "Cluster":
        from streamapp.connectors.kafka import Cluster  # aiokafka is slow to import

        if connection == BROKER and BROKER not in self.urls:
            return self.broker
        if connection not in self._clusters:
            url, options = self.settings(connection)
            login = convert(options, KafkaLogin, self._config.folder, f"The connection {connection}")
            self._clusters[connection] = Cluster(url, login)
        return self._clusters[connection]

    @cached_property
    def broker(self) -> "Broker":
        from streamapp.connectors.broker import Broker

        if not self._config.broker_url:
            raise UsageError("There is no Kafka to use.", hint="Set STREAMAPP_BROKER_URL.")
        broker = self._clusters[""] = Broker(self._config.broker_url, self._config.kafka)
        return broker

    async def close(self) -> None:
        for place in self._places.values():
            await place.close()
        for cluster in self._clusters.values():
            await cluster.close()
