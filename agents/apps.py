"""What the Faust apps have in common: their settings, and running one beside the rest of a process."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import faust
from faust.auth import OAuthCredentials

from streamapp.agents.mended import App
from streamapp.connectors.broker import Broker
from streamapp.connectors.kafka import IDLE_SECONDS
from streamapp.errors import OutageError

RUNNING: dict[str, faust.App] = {}  # by group
_STOP_SECONDS = 2


def connection_settings(broker: Broker) -> dict[str, Any]:
    """These also apply to the user's app."""
    return {
        "broker": [f"kafka://{server}" for server in broker.servers],
        "broker_credentials": _credentials(broker),
        "broker_session_timeout": float(broker.settings.session_timeout),
        # How long a rebalance goes unnoticed, against what an idle worker costs.
        "broker_heartbeat_interval": min(1.5, broker.settings.session_timeout / 4),
        "broker_commit_interval": 2,
        "producer_compression_type": broker.compression,
        "producer_connections_max_idle_ms": IDLE_SECONDS * 1000,
        "consumer_connections_max_idle_ms": IDLE_SECONDS * 1000,
        "consumer_auto_offset_reset": "earliest",
        # A group that forms while a broker starts may get no partitions, until it looks at the topics again.
        "consumer_metadata_max_age_ms": int(2000 * broker.settings.session_timeout),
    }


@asynccontextmanager
async def faust_app(broker: Broker, group: str, **settings: Any) -> AsyncIterator[faust.App]:
    defaults: dict[str, Any] = connection_settings(broker) | {
        "broker_max_poll_interval": 24 * 3600,  # jobs have deadlines of their own
        "broker_check_crcs": False,
        "key_serializer": "raw",
        "value_serializer": "raw",
        "stream_buffer_maxsize": 64,
        "stream_recovery_delay": 0,
        "stream_wait_empty": False,
        "topic_allow_declare": False,
        "topic_disable_leader": True,
        "web_enabled": False,
    }
    with tempfile.TemporaryDirectory(prefix="streamapp-") as folder:
        loop = asyncio.get_running_loop()
        RUNNING[group] = App(group, datadir=folder, loop=loop, **defaults | settings)
        try:
            yield RUNNING[group]
        finally:
            del RUNNING[group]


async def run_app(app: faust.App) -> None:
    """Returns only by raising: OutageError when the app has crashed, after which a new one is needed."""
    worker = _Worker(app, quiet=True, daemon=False, override_logging=False, loop=asyncio.get_running_loop())
    worker.spinner = None
    try:
        await worker.start()
        await worker.wait_until_stopped()
        raise worker.crash_reason or app.crash_reason or RuntimeError("no reason given")
    except Exception as error:
        raise OutageError(f"Faust has stopped: {error!r}.") from None
    finally:
        # Leaving the group hands the partitions over at once. But Faust may hang on its way out.
        stopping = asyncio.ensure_future(worker.stop())
        stopping.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([stopping], timeout=_STOP_SECONDS)


class _Worker(faust.Worker):
    def install_signal_handlers(self) -> None:
        """The process has its own, which drain the jobs first."""

    def _setproctitle(self, info: str, *, ident: str = "") -> None:
        """The process keeps its name."""


def _credentials(broker: Broker) -> Any:
    login, tls = broker.login, broker.tls()
    if broker.tokens:
        return OAuthCredentials(oauth_cb=broker.tokens, ssl_context=tls)
    if login.user:
        return faust.SASLCredentials(
            username=login.user, password=login.password, mechanism=login.mechanism, ssl_context=tls
        )
    return tls and faust.SSLCredentials(tls)
