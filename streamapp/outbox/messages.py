"""The messages on streamapp's own topics. Each has a header `format`."""

from collections.abc import Mapping
from datetime import datetime
from uuid import UUID

import msgspec

FORMAT = "1"
VERSIONED = {"format": FORMAT}


class JobMessage(msgspec.Struct):
    """The headers of a message on `chunks` or `jobs`. Its value is the chunk, or empty."""

    job: UUID
    kind: str
    owner: str
    needs: str
    file: UUID
    run: UUID | None = None

    def headers(self) -> dict[str, str]:
        return VERSIONED | {name: str(value) for name, value in msgspec.structs.asdict(self).items() if value}

    @classmethod
    def read(cls, headers: Mapping[str, bytes | None]) -> "JobMessage":
        """Raises ValueError."""
        texts = {name: (value or b"").decode() for name, value in headers.items()}
        if texts.get("format") != FORMAT:
            raise ValueError(f"its format is {texts.get('format')!r}, and this version reads {FORMAT!r}")
        return msgspec.convert(texts, cls)


class RunEvent(msgspec.Struct):
    """A snapshot on `events`, keyed by run. Its values are absolute, and the higher version wins."""

    id: UUID
    version: int
    file_id: UUID
    file_name: str
    pipeline: str
    sender: str
    state: str
    records: int
    accepted: int
    rejected: int
    failed: int
    reasons: dict[str, int]
    dead: int
    redundant: int
    started_at: datetime
    changed_at: datetime
    ended_at: datetime | None


class DeadLetter(msgspec.Struct):
    """A message on `dead`."""

    id: int
    job_id: UUID | None
    kind: str
    file_id: UUID | None
    run_id: UUID | None
    detail: dict[str, object]
    attempt: int
    error: str
    traceback: str
    failed_at: datetime


class FilePart(msgspec.Struct):
    """The header `part` of a message on `files`. Its value is a zstd frame of the received file."""

    file_id: UUID
    pipeline: str
    sender: str
    name: str
    size: int
    sha256: str
    received_at: datetime
    part: int  # from 0
    parts: int
