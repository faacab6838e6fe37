"""Purges what is older than a pipeline's `keep`."""

from streamapp.engine import Engine


async def purge_regularly(engine: Engine) -> None:
    pass
