"""Puts the pages, the API and the guards on a web server."""

from aiohttp import web

from streamapp.engine import Engine


def install(app: web.Application, engine: Engine) -> None:
    pass
