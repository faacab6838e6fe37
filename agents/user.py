"""The user's Faust app. The role `agents` makes it, or else the first import does, as under `faust -A`."""

import ipaddress
from typing import Any

import faust
from aiohttp import web
from aiohttp.typedefs import Handler
from faust.types import TopicT

from streamapp.agents.apps import connection_settings
from streamapp.agents.followed import FollowedTable
from streamapp.agents.mended import App
from streamapp.agents.router import TableRouter
from streamapp.agents.typed import RecordSchema, RecordTopic
from streamapp.connectors.broker import Broker
from streamapp.core.config import Config, read_config
from streamapp.errors import UsageError
from streamapp.jobs.changelog import TOPIC_PREFIX
from streamapp.pipeline.model import Record
from streamapp.pipeline.tables import Table, TableShape

GROUP = "agents"
_app: faust.App | None = None


def make_app(config: Config, **settings: Any) -> faust.App:
    global _app
    if not config.broker_url:
        hint = "Set STREAMAPP_BROKER_URL, or add `agents` to streamapp.toml and use `streamapp dev`."
        raise UsageError("Agents need Kafka, and no broker is configured.", hint=hint)
    broker = Broker(config.broker_url, config.kafka)
    _app = App(
        broker.topic(GROUP),
        topic_partitions=config.kafka.partitions,
        Router=TableRouter,
        **connection_settings(broker) | settings,
    )
    return _app


def current_app() -> faust.App:
    if _app is not None:
        return _app
    config = read_config()
    return make_app(
        config,
        web_bind="127.0.0.1",
        web_host="127.0.0.1",
        web_application_options={"middlewares": [_only_this_machine]},
    )


def records(topic: str, record: type[Record]) -> TopicT:
    """The topic of a `Records` output, whose messages arrive as objects of the class `record`."""
    if not (isinstance(topic, str) and isinstance(record, type) and issubclass(record, Record)):
        raise UsageError(
            "records takes a topic and a Record class.", hint='Write records("payments", Payment).'
        )
    return RecordTopic(current_app(), topics=[topic.removeprefix("kafka:")], schema=RecordSchema(record))


def table(rows: type[Table]) -> FollowedTable:
    """A read-only copy in memory of a pipeline's table, which follows its changelog."""
    if not (isinstance(rows, type) and issubclass(rows, Table)):
        raise UsageError("table takes a Table class.", hint="For a table of Faust's, use app.Table.")
    app, shape = current_app(), TableShape(rows)
    if isinstance(known := app.tables.get(shape.name), FollowedTable) and known.default is rows:
        return known  # another file of agents has asked for it
    topic = app.conf.id.removesuffix(GROUP) + TOPIC_PREFIX + shape.name
    followed = FollowedTable(app, shape, topic)
    app.tables.add(followed)
    return followed


@web.middleware
async def _only_this_machine(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Under `faust -A` there is no login. The Host header gives away a page that points its name here."""
    if not (_is_loopback(request.remote) and _is_loopback(request.url.host)):
        raise web.HTTPForbidden(
            text="Only this machine is served. The role agents serves others, with a login."
        )
    return await handler(request)


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False
