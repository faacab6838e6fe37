"""The job `receive`: downloads a file that a watcher has seen."""

import logging
import os
from contextlib import aclosing

from streamapp.ingest.persist import Received, persist
from streamapp.ingest.spool import spooled
from streamapp.outbox.work import LostClaimError, Work
from streamapp.places import ChangedError, Entry
from streamapp.store import sql

log = logging.getLogger(__name__)


async def receive(work: Work) -> None:
    engine, served, file_id = work.engine, work.served, work.job.file_id
    if (seen := await engine.db.row(sql.files.sighting, file_id)) is None:
        raise LostClaimError
    file = Received(file_id, seen["pipeline"], seen["sender"], seen["name"], seen["origin"])
    entry = Entry(os.fsdecode(seen["path"]), seen["size"], seen["stamp"])
    try:
        async with (
            aclosing(engine.connections.place(seen["connection"]).read(entry)) as pieces,
            spooled(served, file.name, pieces) as content,
            work.finish() as connection,
        ):
            await persist(engine, connection, file, content)
            if served.config.archive:
                await work.follow_with(connection, "archive", served.name)
    except ChangedError:
        log.debug("%s has changed or gone since it was listed. What is there now is taken afresh.", file.name)
        async with work.finish() as connection:
            await connection.execute(sql.files.forget, file_id)
