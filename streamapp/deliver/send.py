"""The job `deliver`: takes one stored document to one destination, whole and at most once."""

import hashlib
import logging
import os
from contextlib import aclosing, suppress

from streamapp import faults, names
from streamapp.outbox.messages import VERSIONED
from streamapp.outbox.work import LostClaimError, Work
from streamapp.places import ChangedError, Place
from streamapp.store import blobs, sql
from streamapp.store.database import Row

log = logging.getLogger(__name__)


async def deliver(work: Work) -> None:
    connections = work.engine.connections
    if (delivery := await work.engine.db.row(sql.outputs.delivery, work.job.detail["delivery"])) is None:
        raise LostClaimError
    certain = True
    if connections.is_kafka(delivery["connection"]):
        await _to_topic(work, delivery)
    elif delivery["replaces"]:
        place, path = connections.place(delivery["connection"]), os.fsdecode(delivery["path"])
        await place.publish(await _stage(work, place, delivery), path, replace=True)
    else:
        certain = await _to_place(work, connections.place(delivery["connection"]), delivery)
    faults.reach("deliver.published")
    async with work.finish() as connection:
        await connection.execute(
            sql.outputs.end_delivery, delivery["id"], "DELIVERED" if certain else "UNKNOWN"
        )
    if not certain:
        hint = "The partner may have collected it. If not, use `streamapp resend`."
        log.warning("It is unknown whether %s was delivered. %s", os.fsdecode(delivery["path"]), hint)


async def _to_place(work: Work, place: Place, delivery: Row) -> bool:
    """The ticket is committed before it is used, and works once. After that, nothing is uploaded again."""
    ticket, path = delivery["ticket"], os.fsdecode(delivery["path"])
    if ticket is None:
        ticket = await _stage(work, place, delivery)
        faults.reach("deliver.staged")
        try:
            await _note(work, delivery, ticket, path)
        except LostClaimError:
            await place.discard(ticket, path)
            raise
    others = names.numbered(os.fsdecode(delivery["wanted_path"]))
    while True:
        try:
            await place.publish(ticket, path)
            return True
        except FileNotFoundError:
            return await _holds(place, path, delivery)
        except FileExistsError:
            path = await anext(other for other in others if not await place.stat(other))
            await _note(work, delivery, ticket, path)


async def _stage(work: Work, place: Place, delivery: Row) -> str:
    content = blobs.stream(work.engine.db, delivery["output_id"], delivery["size"])
    return await place.stage(os.fsdecode(delivery["path"]), content)


async def _note(work: Work, delivery: Row, ticket: str, path: str) -> None:
    async with work.progress() as connection:
        await connection.execute(sql.outputs.note_ticket, delivery["id"], ticket, os.fsencode(path))


async def _holds(place: Place, path: str, delivery: Row) -> bool:
    digest = hashlib.sha256()
    if (entry := await place.stat(path)) is None or entry.size != delivery["size"]:
        return False
    with suppress(ChangedError):
        async with aclosing(place.read(entry)) as pieces:
            async for piece in pieces:
                digest.update(piece)
    return bool(digest.digest() == delivery["sha256"])


async def _to_topic(work: Work, delivery: Row) -> None:
    """A topic cannot be asked what it holds, so a crash may repeat a message. Its header `id` tells."""
    engine, job = work.engine, work.job
    content = b"".join(
        [piece async for piece in blobs.stream(engine.db, delivery["output_id"], delivery["size"])]
    )
    headers = VERSIONED | {
        "content-type": "application/xml",
        "id": str(delivery["id"]),
        "file": str(job.file_id),
        "run": str(job.run_id),
        "output": delivery["name"],
        "position": str(delivery["position"]),
        "provisional": "true" if delivery["provisional"] else "false",
    }
    cluster = engine.connections.cluster(delivery["connection"])
    await cluster.send(os.fsdecode(delivery["path"]), str(job.run_id), content, headers)
