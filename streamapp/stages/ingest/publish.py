"""The job `publish`: copies a received file to the topic `files`, from which it can be replayed.

A file is published again when its header changes, and the last header counts.
"""

from typing import TYPE_CHECKING

import msgspec

from streamapp.core.sets import together
from streamapp.jobs.job import Detail, job_kind
from streamapp.jobs.messages import VERSIONED, FilePart
from streamapp.jobs.work import Work
from streamapp.pipeline.model import Violation
from streamapp.places.staging import once
from streamapp.stages.ingest.envelope import is_refusal
from streamapp.store import blobs, sql
from streamapp.store.database import Connection

if TYPE_CHECKING:
    from streamapp.connectors.broker import Broker


class PublishDetail(Detail):
    pass


@job_kind(PublishDetail, role="ingest", any_version=True)
async def publish(work: Work[PublishDetail]) -> None:
    engine, file_id = work.engine, work.job.file_id
    if engine.kafka and (file := await work.row_together(sql.files.to_publish, file_id))["id"]:
        broker, parts = engine.connections.broker, file["parts"]
        about = (file["pipeline"], file["sender"], file["name"], file["size"], file["sha256"].hex())
        header = FilePart(file_id, *about, file["received_at"], 0, parts, file["withdrawn"], file["only_run"])
        fault = msgspec.convert(file["fault"], Violation | None)
        header.signer, header.refusal = file["signer"], fault if is_refusal(fault) else None
        async for value in blobs.parts(engine.db, file_id) if parts > 1 else once(file["start"] or b""):
            headers = VERSIONED | {"part": msgspec.json.encode(header, enc_hook=str).decode()}
            await together(_send, broker, item=(str(file_id), value, headers))
            header.part += 1
    await work.finish_together(_store_nothing, None)


async def _send(broker: "Broker", parts: list[tuple[str, bytes, dict[str, str]]]) -> list[None]:
    await broker.send_each(broker.topic("files"), parts)
    return [None] * len(parts)


async def _store_nothing(_connection: Connection, _results: list[None]) -> None:
    pass
