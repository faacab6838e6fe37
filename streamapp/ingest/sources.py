"""The loops that bring in files: one for each source of each pipeline."""

from collections.abc import Awaitable, Callable

from streamapp.config import listed
from streamapp.engine import Engine
from streamapp.ingest.watch import Watcher
from streamapp.store import sql


def source_loops(engine: Engine) -> dict[str, Callable[[], Awaitable[None]]]:
    async def forget_old_sources() -> None:
        for name, served in engine.pipelines.items():
            await engine.db.execute(sql.files.forget_other_sources, name, listed(served.config.source))

    loops: dict[str, Callable[[], Awaitable[None]]] = {"Tidying the sources": forget_old_sources}
    for served in engine.pipelines.values():
        for source in listed(served.config.source):
            loops[f"The source {source} of {served.name}"] = Watcher(engine, served, source).run
    return loops
