"""A job: one piece of work that is due. It is written in the transaction that made it due."""

from collections.abc import Mapping
from typing import Any
from uuid import UUID

import msgspec

from streamapp.store import sql
from streamapp.store.database import Connection, Row

# Ingest jobs are always claimed straight from the database: they come before there is anything to send.
KINDS_OF_ROLE = {
    "ingest": ("receive", "split", "archive", "publish"),
    "process": ("process",),
    "deliver": ("check", "render", "deliver", "notify"),
}
NEVER_SENT = KINDS_OF_ROLE["ingest"]


def topic_of(kind: str) -> str:
    return "chunks" if kind == "process" else "jobs"


class Job(msgspec.Struct):
    """`needs` is what a worker must have loaded: a pipeline, or with `pipeline@code` one version of it."""

    id: UUID
    kind: str
    owner: str
    needs: str
    file_id: UUID
    run_id: UUID | None
    detail: dict[str, Any]
    attempts: int
    outages: int
    epoch: int

    @classmethod
    def of(cls, row: Row) -> "Job":
        return cls(*map(row.__getitem__, cls.__struct_fields__))

    @property
    def pipeline(self) -> str:
        return self.needs.partition("@")[0]


async def add_job(
    connection: Connection,
    kind: str,
    owner: str,
    needs: str,
    file_id: UUID,
    run_id: UUID | None = None,
    detail: Mapping[str, Any] | None = None,
) -> None:
    """A file's later chunks stand further back, so that a small file is not stuck behind a huge one."""
    detail = detail or {}
    await connection.execute(
        sql.jobs.add, kind, owner, needs, file_id, run_id, detail, detail.get("chunk", 0)
    )
