"""One document of a batch, gathered from parcels, so that an output reads it like the run of one file."""

from array import array
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from datetime import date
from functools import lru_cache
from uuid import UUID

from streamapp.errors import OutageError, StreamappError
from streamapp.formats.xml.chunk import Chunk, record_elements
from streamapp.formats.xml.parser import Element, parse
from streamapp.pipeline.pipeline import Pipeline
from streamapp.pipeline.run import Run
from streamapp.runtime.batches import sort
from streamapp.runtime.checks import Outcome
from streamapp.runtime.locations import Source
from streamapp.runtime.parcels import MisfitError, Parcel
from streamapp.runtime.render.dry_render import made_up_run
from streamapp.runtime.render.frames import record_name
from streamapp.runtime.render.renderer import Document, Renderer
from streamapp.runtime.results import RunResults
from streamapp.runtime.rows import ChunkResult, GroupRow, RecordRow, Summary, Tally
from streamapp.runtime.scratch import ScratchStore

Parcels = Iterable[tuple[Source, Parcel]]
ChunkAt = Callable[[UUID, int], Chunk]  # given a run and a position in it

_NO_CHUNK = Chunk(0, 0, b"", [], [], [])


class Gathered(RunResults):
    """Its records and groups are numbered from 1. `sources` says where each record came from."""

    is_batch = True

    def __init__(
        self, pipeline: Pipeline, run: Run, parcels: Parcels, chunk_at: ChunkAt | None = None
    ) -> None:
        self._store, self._chunk_at = ScratchStore(), chunk_at
        self._sources: list[Source] = []
        self._starts: list[int] = []
        self._positions = array("i")  # in their files
        self._open: dict[
            tuple[UUID, int], GroupRow
        ] = {}  # by their run and number in it; the outermost first
        self._groups = 0
        self._parsed = lru_cache(maxsize=1)(self._parse_source)
        for source, parcel in parcels:
            try:
                self._add_page(source, parcel.for_pipeline(pipeline))
            except MisfitError as misfit:
                self._store.close()
                raise _blame(source, misfit.position, None, misfit.cause) from None
        self._store_page(len(self._positions) + 1, [], [], self._close_groups(set()))
        super().__init__(pipeline, run, self._store)
        self.update_counts()

    def close(self) -> None:
        super().close()
        self._store.close()

    def _add_page(self, source: Source, parcel: Parcel) -> None:
        first, rows, tallies, closed = len(self._positions) + 1, [], [], []
        self._sources.append(source)
        self._starts.append(first)
        for own, totals in parcel.spans():
            around = list(parcel.around(own[0].group))[::-1]
            closed += self._close_groups({(source.run_id, group.number) for group in around})
            number, start = 0, len(self._positions) + 1
            for group in around:
                if (key := (source.run_id, group.number)) not in self._open:
                    self._groups += 1
                    self._open[key] = group._replace(number=self._groups, parent=number, first=start)
                number = self._open[key].number
            self._positions.extend([row.position for row in own])
            rows += [
                RecordRow(position, number, row.kind, row.reached, False, row.fields, row.violations)
                for position, row in enumerate(own, start)
            ]
            tallies.append(Tally(number, totals, totals))
        self._store_page(first, rows, tallies, closed)

    def _close_groups(self, but: set[tuple[UUID, int]]) -> list[GroupRow]:
        ended = [key for key in reversed(self._open) if key not in but]
        return [self._open.pop(key)._replace(last=len(self._positions)) for key in ended]

    def _store_page(
        self, first: int, rows: list[RecordRow], tallies: list[Tally], closed: list[GroupRow]
    ) -> None:
        last = len(self._positions)
        self._store.add(_NO_CHUNK, ChunkResult(first, last, Summary(tallies, {}), rows, closed, [], []))

    def sources(self, positions: Iterable[int]) -> list[tuple[Source, int]]:
        return [(self._sources[bisect_right(self._starts, p) - 1], self._positions[p - 1]) for p in positions]

    def element(self, position: int) -> Element:
        first, elements = self._parsed(bisect_right(self._starts, position) - 1)
        return elements[self._positions[position - 1] - first]

    def _parse_source(self, page: int) -> tuple[int, list[Element]]:
        assert self._chunk_at
        chunk = self._chunk_at(self._sources[page].run_id, self._positions[self._starts[page] - 1])
        return chunk.first, list(record_elements(parse(chunk.xml)))

    @property
    def outcome(self) -> Outcome:
        accepted = self.counts().accepted
        return Outcome(self.count, accepted.count, accepted.sums, {}, [], None)


def sort_anew(
    pipeline: Pipeline, name: str, source: Source, parcel: Parcel
) -> dict[tuple[str, date | None], Parcel]:
    """By label and date, for records that began to wait under another `by` or `not_before`."""
    with closing(Gathered(pipeline, made_up_run(pipeline.name, {}), [(source, parcel)])) as results:
        (page,) = results.pages_between(1, 1)
        rows = list(results.stored.rows(page, only_violated=False))
        parts = sort(name, pipeline.outputs[name], results, rows, filters=False)
    return {
        key: parcel.with_rows([parcel.rows[row.position - 1] for row in own]) for key, own in parts.items()
    }


def render_batch(
    renderer: Renderer,
    gather: Callable[[Parcels], Gathered],
    parcels: Callable[[], Parcels],
    number: int,
    write: Callable[[Document], object],
) -> Outcome:
    """If the document cannot be written, the error names a record that causes it, where there is one."""

    def failure(start: int, stop: int) -> Exception | None:
        try:
            with closing(gather(_between(parcels(), start, stop))) as some:
                deque(renderer.batch(some, some.outcome, number).content, maxlen=0)
        except (OutageError, OSError):
            raise
        except Exception as error:
            return error
        return None

    with closing(gather(parcels())) as whole:
        try:
            write(renderer.batch(whole, whole.outcome, number))
        except (OutageError, OSError):
            raise
        except Exception as error:
            if (position := _culprit(whole.count, failure)) is None:
                raise
            raise _blaming(whole, position, failure(position - 1, position) or error) from error
        return whole.outcome


def _culprit(count: int, failure: Callable[[int, int], Exception | None]) -> int | None:
    """The first record that fails by itself. If both ends of a longer batch do, the template is at fault."""
    start, stop = 0, count
    while stop - start > 1:
        middle = (start + stop) // 2
        start, stop = (start, middle) if failure(start, middle) else (middle, stop)
    is_general = stop == 1 and count > 2 and failure(1, 2) and failure(count - 1, count)
    return stop if failure(start, stop) and not is_general else None


def _blaming(whole: Gathered, position: int, error: Exception) -> StreamappError:
    record, ((source, own),) = next(whole.records("all", position, position)), whole.sources([position])
    keys = whole.pipeline.records[type(record).__name__].keys
    return _blame(source, own, getattr(record, keys[0].name) if keys else None, error)


def _blame(source: Source, position: int, key: object, error: Exception) -> StreamappError:
    return StreamappError(
        f"The batch fails on {record_name(position, key)} of {source.file_name}. {error}",
        hint=way_out(source, position),
    )


def way_out(source: Source, position: int) -> str:
    return f"Or take the record out with `streamapp cancel {source.file_id} --position {position}`."


def source_at(parcels: Parcels, position: int) -> tuple[Source, int]:
    """The run of a batch's record, and its position there."""
    source, parcel = next(_between(parcels, position - 1, position))
    return source, parcel.rows[0].position


def _between(parcels: Parcels, start: int, stop: int) -> Iterator[tuple[Source, Parcel]]:
    for source, parcel in parcels:
        if rows := parcel.rows[max(start, 0) : stop]:
            yield source, parcel.with_rows(rows)
        start, stop = start - len(parcel.rows), stop - len(parcel.rows)
        if stop <= 0:
            return
