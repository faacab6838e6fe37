"""Starts the web server of a process of the service."""

from collections.abc import Awaitable, Callable, Sequence

from streamapp.engine import Engine


def web_loops(engine: Engine, roles: Sequence[str], worker: str) -> dict[str, Callable[[], Awaitable[None]]]:
    return {}
