"""The batches of `try`: the records of one command's files wait in a temporary file, and leave in one cut."""

import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any
from uuid import UUID

from streamapp.core.ids import uuid7
from streamapp.formats.xml.chunk import Chunk
from streamapp.pipeline.run import File, Run
from streamapp.runtime.batches import Piece, Waiting, divide
from streamapp.runtime.checks import Outcome
from streamapp.runtime.flow import CheckedRun
from streamapp.runtime.gathered import Gathered, Parcels, render_batch
from streamapp.runtime.loader import Loaded
from streamapp.runtime.locations import Source
from streamapp.runtime.names import batch_name
from streamapp.runtime.parcels import Parcel
from streamapp.runtime.render.renderer import Document, Renderer


class LocalBatches:
    def __init__(self, loaded: Loaded) -> None:
        self._loaded = loaded
        self._file = tempfile.SpooledTemporaryFile(max_size=2**24)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._waiting: dict[str, list[Waiting]] = {name: [] for name in loaded.pipeline.batches}
        self._chunks: dict[UUID, dict[int, int]] = {}  # by run and first position: where they are in the file

    def add(self, checked: CheckedRun) -> None:
        results = checked.results
        source, chunks = Source.of(results.run), self._chunks.setdefault(results.run.id, {})
        for name, waiting in self._waiting.items():
            for entry in checked.entries(name):
                if entry.page not in chunks:
                    (page,) = results.pages_between(entry.page, entry.page)
                    chunks[entry.page] = self._put(results.stored.chunk(page).pack())
                offset = self._put((source, entry.page, entry.parcel.pack()))
                waiting.append(Waiting(offset, (source.run_id, entry.page), entry.label, entry.positions))

    def cut(self) -> Iterator[tuple[Run, Callable[[Callable[[Renderer, Document], object]], Outcome]]]:
        """Each document's run, and a function that renders it. No record waits for its date."""
        pipeline, settings = self._loaded.pipeline, self._loaded.settings
        for name, waiting in self._waiting.items():
            renderer = self._loaded.renderers[name]
            for number, (_, pieces) in enumerate(divide(waiting, renderer.output.max_records), 1):
                now = datetime.now(UTC)
                run = Run(
                    uuid7(), pipeline.name, File(uuid7(), batch_name(name, number), 0, now), "", now, settings
                )
                yield run, partial(self._render, renderer, run, pieces, number)

    def _render(
        self,
        renderer: Renderer,
        run: Run,
        pieces: list[Piece],
        number: int,
        write: Callable[[Renderer, Document], object],
    ) -> Outcome:
        gather = partial(Gathered, self._loaded.pipeline, run, chunk_at=self._chunk_at)
        return render_batch(
            renderer, gather, partial(self._parcels, pieces), number, partial(write, renderer)
        )

    def _parcels(self, pieces: list[Piece]) -> Parcels:
        stored = (_Stored(piece, *self._get(piece.id)) for piece in pieces)
        for (source, _), of_page in groupby(stored, key=attrgetter("source", "page")):
            yield source, Parcel.merged([each.parcel for each in of_page])

    def _chunk_at(self, run_id: UUID, position: int) -> Chunk:
        chunks = self._chunks[run_id]
        return Chunk.unpack(self._get(chunks[max(first for first in chunks if first <= position)]))

    def _put(self, value: object) -> int:
        offset = self._file.seek(0, 2)
        pickle.dump(value, self._file)
        return offset

    def _get(self, offset: int) -> Any:
        self._file.seek(offset)
        return pickle.load(self._file)


class _Stored:
    def __init__(self, piece: Piece, source: Source, page: int, packed: bytes) -> None:
        parcel = Parcel.unpack(packed)
        self.source, self.page, self.parcel = (
            source,
            page,
            parcel.only(piece.positions) if piece.positions else parcel,
        )
