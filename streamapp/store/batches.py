"""The entries of batch outputs, as they are written and read back."""

from collections.abc import Iterator, Sequence
from datetime import date
from itertools import groupby
from operator import itemgetter
from typing import Any
from uuid import UUID

from streamapp.core.threads import wait
from streamapp.errors import UsageError
from streamapp.formats.xml.chunk import Chunk
from streamapp.pipeline.pipeline import Pipeline
from streamapp.runtime.gathered import Parcels
from streamapp.runtime.locations import Source
from streamapp.runtime.parcels import Parcel
from streamapp.runtime.positions import Positions
from streamapp.store import sql
from streamapp.store.database import Connection, Database, Row
from streamapp.store.layouts import as_ranges

ORIGIN = "batch"  # of the file that stands for a batch
BYTES_AT_ONCE = 2**22


def entry_values(label: str, due: date | None, parcel: Parcel) -> tuple[Any, ...]:
    """The last columns of an entry."""
    positions, totals = Positions.of(row.position for row in parcel.rows), parcel.totals()
    return label, due or date.min, as_ranges(positions), totals.count, totals.sums, parcel.pack()


def source_of(entry: Row) -> Source:
    return Source(entry["file_id"], entry["file_name"], entry["sender"], entry["run_id"])


async def lock_output(connection: Connection, pipeline: str, output: str) -> Row:
    await connection.execute(sql.batches.add_output, pipeline, output)
    row = await connection.fetchrow(sql.batches.lock_output, pipeline, output)
    assert row
    return row


async def require_outputs(connection: Connection, name: str, pipeline: Pipeline) -> None:
    """Refuses a pipeline whose waiting records would never leave."""
    for output, count in await connection.fetch(sql.batches.outputs_with_records, name):
        if output not in pipeline.batches:
            raise UsageError(
                f"Records wait for the batch output {output}, {count:,} in all, and {name} no longer has it.",
                hint='Keep the output, with per="batch", until they have left. Or withdraw them with '
                "`streamapp cancel FILE`; `streamapp batches` lists their files.",
            )


class StoredBatch:
    """Its calls block, and need `in_thread`."""

    def __init__(self, db: Database, batch_id: int) -> None:
        self._db, self._entries = db, wait(db.fetch(sql.batches.entries, batch_id))

    def is_sorted_by(self, order: str) -> bool:
        return all(entry["sorted_by"] == order for entry in self._entries)

    def parcels(self) -> Parcels:
        """One for each page, in the order of receipt."""
        fetched = (pair for some in self._portions() for pair in self._fetch(some))
        for _, of_page in groupby(fetched, key=lambda pair: itemgetter("run_id", "page")(pair[0])):
            entries, parcels = zip(*of_page, strict=True)
            yield source_of(entries[0]), Parcel.merged(parcels)

    def _portions(self) -> Iterator[list[Row]]:
        portion, size = list[Row](), 0
        for entry in self._entries:
            portion.append(entry)
            if (size := size + entry["size"]) > BYTES_AT_ONCE:
                yield portion
                portion, size = [], 0
        yield portion

    def _fetch(self, entries: Sequence[Row]) -> Iterator[tuple[Row, Parcel]]:
        rows = wait(self._db.fetch(sql.batches.parcels, [entry["id"] for entry in entries]))
        packed = {row["id"]: row["parcel"] for row in rows}
        return ((entry, Parcel.unpack(packed[entry["id"]])) for entry in entries)

    def chunk_at(self, run_id: UUID, position: int) -> Chunk:
        return Chunk.unpack(wait(self._db.value(sql.batches.chunk_at, run_id, position)))
