"""The job `archive`: moves a stored file out of its source."""

import os
import posixpath
from contextlib import aclosing, suppress

from streamapp import faults, names
from streamapp.connections import Address
from streamapp.engine import Engine, Served
from streamapp.ingest.patterns import markers_of
from streamapp.outbox.work import LostClaimError, Work
from streamapp.pipeline.run import File
from streamapp.places import ChangedError, Entry, Place
from streamapp.store import sql


def archive_pattern(engine: Engine, served: Served) -> Address:
    """It ends with a slash unless it names the file too."""
    assert served.config.archive
    connection, path = engine.connections.address(served.config.archive)
    names_file = any(f"{{file.{part}}}" in posixpath.basename(path) for part in ("name", "stem", "id"))
    return Address(connection, path if names_file else path.rstrip("/") + "/")


async def archive(work: Work) -> None:
    engine, served, file_id = work.engine, work.served, work.job.file_id
    if (seen := await engine.db.row(sql.files.sighting, file_id)) is None:
        raise LostClaimError
    if not served.config.archive:  # the setting has gone since, so the file stays and must stay known
        async with work.finish():
            return
    entry = Entry(os.fsdecode(seen["path"]), seen["size"], seen["stamp"])
    name = posixpath.basename(entry.path)
    file = File(file_id, names.shown(name), entry.size, seen["received_at"])
    connection_name, pattern = archive_pattern(engine, served)
    path = names.fill(pattern, {"file": file, "sender": seen["sender"], "pipeline": served.name})
    path = posixpath.normpath(path + name if pattern.endswith("/") else path)
    source, target = engine.connections.place(seen["connection"]), engine.connections.place(connection_name)
    with suppress(ChangedError):  # an earlier attempt has moved it, or a newer upload lies there
        # The marker goes first: left behind, it would pass the next upload of that name as finished.
        if served.config.marker and await source.stat(entry.path) == entry:
            await _remove_markers(source, entry, served.config.marker)
        await (_move(source, entry, path) if source is target else _carry(source, entry, target, path))
    faults.reach("archive.moved")
    async with work.finish() as connection:
        await connection.execute(sql.files.forget_sighting, file_id)


async def _remove_markers(place: Place, entry: Entry, marker: str) -> None:
    for path in markers_of(entry.path, marker):
        if found := await place.stat(path):
            with suppress(ChangedError):
                await place.remove(found)


async def _move(place: Place, entry: Entry, wanted: str) -> None:
    for path in names.numbered(wanted):
        with suppress(FileExistsError):
            await place.move(entry, path)
            break


async def _carry(source: Place, entry: Entry, target: Place, wanted: str) -> None:
    async with aclosing(source.read(entry)) as pieces:
        path = await anext(path for path in names.numbered(wanted) if not await target.stat(path))
        ticket = await target.stage(path, pieces)
    try:
        await target.publish(ticket, path)
    except FileExistsError:
        await target.discard(ticket, path)
        raise
    await source.remove(entry)
