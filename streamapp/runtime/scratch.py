"""A run's data in a temporary file, for work that has no database."""

import pickle
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from streamapp.formats.xml.chunk import Chunk
from streamapp.runtime.positions import Positions
from streamapp.runtime.rows import ChunkResult, EarlierHold, GroupRow, Page, RecordRow, Verdict

_ROWS_IN_MEMORY = 10_000


class _Offsets(NamedTuple):
    """Where the parts of one page start in the temporary file."""

    page: int
    rows: int
    chunk: int
    drafts: int


class ScratchStore:
    """A `Stored` for a single file. No earlier file holds any key."""

    def __init__(self, original: Callable[[], Iterator[bytes]] = lambda: iter(())) -> None:
        self.original = original
        self._file = tempfile.SpooledTemporaryFile(max_size=2**24)  # noqa: SIM115
        self._offsets: list[_Offsets] = []
        self._rows: dict[int, list[RecordRow]] = {}  # of the first pages
        self._count = 0

    def add(self, chunk: Chunk, chunk_result: ChunkResult, drafts: Mapping[str, bytes] | None = None) -> None:
        page = Page(len(self._offsets), chunk_result.first, chunk_result.last, chunk_result.summary)
        self._count += len(records := chunk_result.records)
        if self._count <= _ROWS_IN_MEMORY:
            self._rows[page.id], records = records, []
        rows = msgspec.msgpack.encode(records)  # much faster than pickle for structs
        parts = [(page, chunk_result.groups), rows, chunk.pack(), drafts or {}]
        self._offsets.append(_Offsets(*map(self._put, parts)))

    def clear(self) -> None:
        self._offsets, self._rows, self._count = [], {}, 0

    def close(self) -> None:
        self._file.close()
        self.clear()

    def pages(self) -> Iterator[tuple[Page, Sequence[GroupRow]]]:
        return (self._get(offsets.page) for offsets in self._offsets)

    def rows(self, page: Page, *, only_violated: bool) -> Sequence[RecordRow]:
        if (rows := self._rows.get(page.id)) is None:
            rows = msgspec.msgpack.decode(self._get(self._offsets[page.id].rows), type=list[RecordRow])
        return [row for row in rows if row.violations or not only_violated]

    def chunk(self, page: Page) -> Chunk:
        return Chunk.unpack(self._get(self._offsets[page.id].chunk))

    def draft(self, page: Page, loop: str) -> bytes | None:
        drafts: Mapping[str, bytes] = self._get(self._offsets[page.id].drafts)
        return drafts.get(loop)

    def verdicts(self) -> Iterator[Verdict]:
        return iter(())

    def held(self) -> Iterator[range]:
        return iter(())

    def holds(self) -> Iterator[EarlierHold]:
        return iter(())

    def delivered(self) -> Positions:
        return Positions()

    def holders(self, scope: str, keys: Sequence[str], days: int | None) -> dict[str, str]:
        return {}

    def _put(self, value: object) -> int:
        offset = self._file.seek(0, 2)
        pickle.dump(value, self._file)
        return offset

    def _get(self, offset: int) -> Any:
        self._file.seek(offset)
        return pickle.load(self._file)
