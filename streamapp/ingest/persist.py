"""Stores a received file and starts its run, or books it as a duplicate. Every kind of source ends here."""

import logging
from typing import NamedTuple
from uuid import UUID

from streamapp.config import located
from streamapp.engine import Engine, Served
from streamapp.ids import uuid7
from streamapp.ingest.split import only_chunk
from streamapp.ingest.spool import Spooled
from streamapp.outbox.jobs import add_job
from streamapp.outbox.join import start_run
from streamapp.store import sql
from streamapp.store.blobs import Blob
from streamapp.store.database import Connection
from streamapp.store.locks import lock_contents
from streamapp.store.runs import Plan
from streamapp.xml.split import CHUNK_BYTES

log = logging.getLogger(__name__)


class Received(NamedTuple):
    id: UUID
    pipeline: str
    sender: str
    name: str
    origin: str  # for people: where it came from


class Document(NamedTuple):
    """A stored XML document. If its content was `known`, `file_id` is that of the earlier file."""

    file_id: UUID
    name: str
    known: bool


def plan_for(engine: Engine, served: Served) -> Plan:
    """A run with the configured settings and destinations."""
    chunk_bytes = engine.config.jobs.chunk_bytes or CHUNK_BYTES
    return Plan(use=located(served.config.use, engine.config), chunk_bytes=chunk_bytes)


async def persist(engine: Engine, connection: Connection, file: Received, content: Spooled) -> None:
    served = engine.served(file.pipeline)
    plan = plan_for(engine, served)
    chunk = await only_chunk(served, plan, content)
    for file_id, name, known in await store(engine, connection, file, content, books_duplicates=True):
        if known:
            log.info("%s is a duplicate of the file %s.", name, file_id)
        else:
            await start_run(connection, engine.owner, served.version, file_id, name, plan, chunk)


async def store(
    engine: Engine, connection: Connection, file: Received, content: Spooled, *, books_duplicates: bool
) -> list[Document]:
    """An archive of one document becomes that document. One of several gets a row beside theirs."""
    packed = len(content.documents) > 1
    if packed:
        size = sum(blob.size for _, blob in content.documents)
        await connection.execute(sql.files.put, *file, size, "UNPACKED", None, None, None, None)
    # Two copies of a file must not both be new.
    await lock_contents(connection, (blob.sha256 for _, blob in content.documents))
    documents = []
    for name, blob in content.documents:
        member = file._replace(id=uuid7() if packed else file.id, name=name)
        earlier = await _earlier_file(connection, member, blob, content, books_duplicates)
        rest = (earlier, file.id if packed else None, content.fault)
        if not earlier or books_duplicates:
            state = "DUPLICATE" if earlier else "PERSISTED"
            await connection.execute(sql.files.put, *member, blob.size, state, blob.sha256, *rest)
        if not earlier:
            await content.spool.store(connection, [(member.id, blob)])
            if engine.kafka:
                await add_job(connection, "publish", engine.owner, file.pipeline, member.id)
        documents.append(Document(earlier or member.id, name, bool(earlier)))
    return documents


async def _earlier_file(
    connection: Connection, file: Received, blob: Blob, content: Spooled, books_duplicates: bool
) -> UUID | None:
    if not blob.size:  # each empty file deserves its own receipt
        return None
    same = (file.pipeline, file.sender, blob.sha256)
    if (earlier := await connection.fetchrow(sql.files.with_content, *same, books_duplicates)) is None:
        return None
    if not books_duplicates and earlier["xml_purged_at"]:
        await content.spool.store(connection, [(earlier["id"], blob)])
        await connection.execute(sql.files.restored, earlier["id"])
    return UUID(int=earlier["id"].int)
