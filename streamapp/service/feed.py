"""Stores the files that `run` was given, and starts a run for each."""

import os
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from pathlib import Path

import msgspec

from streamapp import names
from streamapp.connections import FOLDER
from streamapp.engine import Served
from streamapp.errors import StreamappError
from streamapp.ids import uuid7
from streamapp.ingest.persist import Received, plan_for, store
from streamapp.ingest.split import only_chunk
from streamapp.ingest.spool import spooled
from streamapp.places import ChangedError
from streamapp.service.batch import Batch


async def feed(
    batch: Batch, served: Served, paths: Sequence[Path], out: Path, settings: Mapping[str, str]
) -> None:
    """Known content is not stored again: it becomes a new run of the file that it came as."""
    engine, stems = batch.engine, names.Stems()
    place = engine.connections.place(FOLDER)
    folder = names.literal(os.path.abspath(out))
    plan = msgspec.structs.replace(plan_for(engine, served), folder=folder, settings=dict(settings))
    for path in paths:
        file = Received(uuid7(), served.name, "", names.shown(path.name), names.shown(os.path.abspath(path)))
        try:
            if (entry := await place.stat(os.path.realpath(path))) is None:
                raise ChangedError
            async with (
                aclosing(place.read(entry)) as pieces,
                spooled(served, file.name, pieces) as content,
                engine.db.transaction() as connection,
            ):
                runs, chunk = [], await only_chunk(served, plan, content)
                for file_id, name, _ in await store(
                    engine, connection, file, content, books_duplicates=False
                ):
                    own = msgspec.structs.replace(plan, stem=stems.claim(name))
                    runs.append(await batch.start(connection, served, file_id, name, own, chunk))
        except ChangedError:
            raise StreamappError(
                f"{path} has changed while it was read.", hint="Wait until it is whole."
            ) from None
        for run_id in runs:
            batch.expect(run_id)
