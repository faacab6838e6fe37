"""Starts the web server of a process of the service."""

import asyncio
import errno
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial

from aiohttp import web

from streamapp.config import Web
from streamapp.engine import Engine
from streamapp.errors import OutageError
from streamapp.web import site

log = logging.getLogger(__name__)

Furnish = Callable[[web.Application], None]


def web_loops(engine: Engine, roles: Sequence[str], worker: str) -> dict[str, Callable[[], Awaitable[None]]]:
    if "status" not in roles:
        return {}

    def furnish(app: web.Application) -> None:
        site.install(app, engine)

    furnish(web.Application())  # a wrong setting ends the process here, while a loop would only try again
    return {"The web server": partial(_serve, engine, furnish)}


async def _serve(engine: Engine, furnish: Furnish) -> None:
    settings = engine.config.web
    address = f"http://{f'[{settings.host}]' if ':' in settings.host else settings.host}:{settings.port}/"
    try:
        async with (_faust_server if engine.kafka else _plain_server)(settings, furnish):
            log.info("The dashboard is at %s", address)
            await asyncio.Future()
    except OSError as error:
        cause = f"the port {settings.port} is taken" if error.errno == errno.EADDRINUSE else error.strerror
        hint = "Set `host` and `port` under [web], or STREAMAPP_WEB__PORT. Files are processed meanwhile."
        raise OutageError(f"{address} cannot be served: {cause}.", hint=hint) from None


@asynccontextmanager
async def _faust_server(settings: Web, furnish: Furnish) -> AsyncIterator[None]:
    """The app is never started, so its server has none of Faust's routes and outlasts an outage of Kafka."""
    import faust  # slow to import

    server = faust.App("web", web_bind=settings.host, web_port=settings.port).web
    furnish(server.web_app)
    try:
        await server.start_server()
        yield
    finally:
        await server.stop_server()


@asynccontextmanager
async def _plain_server(settings: Web, furnish: Furnish) -> AsyncIterator[None]:
    furnish(app := web.Application())
    runner = web.AppRunner(app, access_log=None)
    try:
        await runner.setup()
        await web.TCPSite(runner, settings.host, settings.port).start()
        yield
    finally:
        await runner.cleanup()
