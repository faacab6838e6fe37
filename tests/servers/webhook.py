"""A receiver of webhooks, which checks signatures with the specification's own library."""

import base64
import ssl
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError

from tests.servers.running import HOST, in_thread
from tests.servers.tls import certificate

SECRET = "whsec_" + base64.b64encode(b"a test secret of thirty-two byte").decode()


class Request(NamedTuple):
    path: str
    headers: Mapping[str, str]
    body: bytes


@dataclass
class WebhookServer:
    options: dict[str, str]
    url: str = ""
    port: int = 0
    status: int = 204  # set it to make the server refuse
    requests: list[Request] = field(default_factory=list)
    events: list[dict[str, Any]] = field(default_factory=list)  # of the requests that were signed and taken

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        body = await request.read()
        self.requests.append(Request(request.raw_path, request.headers, body))
        try:
            event = Webhook(SECRET).verify(body, dict(request.headers))
        except WebhookVerificationError:
            return web.Response(status=401)
        if self.status < 300:
            self.events.append(event)
        return web.Response(status=self.status, headers={"Location": "/elsewhere"})


@contextmanager
def webhook_server(*, tls: bool = False) -> Iterator[WebhookServer]:
    with certificate() as (context, ca_file):
        server = WebhookServer({"secret": SECRET} | ({"ca_file": ca_file} if tls else {}))
        with in_thread(_listen(server, context if tls else None)) as server.port:
            server.url = f"{'https' if tls else 'http'}://{HOST}:{server.port}/hook"
            yield server


@asynccontextmanager
async def _listen(server: WebhookServer, context: ssl.SSLContext | None) -> AsyncIterator[int]:
    runner = web.ServerRunner(web.Server(server._answer, access_log=None))
    await runner.setup()
    try:
        await web.TCPSite(runner, HOST, 0, ssl_context=context).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
