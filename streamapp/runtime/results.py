"""A processed run as checks and templates read it: records in order, groups, totals and verdicts.

Records stay in the store and are read page by page. Groups and verdicts go into a temporary SQLite
database, because a file may have a million of either.
"""

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from functools import lru_cache
from itertools import chain, groupby
from operator import attrgetter
from typing import Any, Literal

import msgspec

from streamapp.formats.xml.chunk import Span, record_elements
from streamapp.formats.xml.parser import Element, parse
from streamapp.formats.xml.unread import PathCounts
from streamapp.pipeline.model import Group, Violation, rejects
from streamapp.pipeline.pipeline import Pipeline
from streamapp.pipeline.run import Run, Totals
from streamapp.pipeline.shape import Shape
from streamapp.runtime.evaluate import tally
from streamapp.runtime.groups import enclosing
from streamapp.runtime.locations import Location, Source, location_of
from streamapp.runtime.rows import GroupRow, Page, RecordRow, Stored, Tally, Verdict, violations_from
from streamapp.runtime.scratch_database import scratch_database

Which = Literal["all", "accepted", "rejected", "held", "flagged"]

_GROUPS = """
SELECT number, parent, first, last, kind, fields, violations,
    (SELECT group_concat(violation, char(10)) FROM verdicts WHERE grp = number)
FROM groups WHERE number BETWEEN ? AND ?
"""
_COUNTS = "SELECT number, counts FROM counts WHERE number BETWEEN ? AND ?"
_CACHES = ("_verdicts_in", "_loaded", "count_flagged", "_neighbours", "group")
_NEIGHBOURS = 32  # rows that are fetched together, since groups are mostly read in order


class Counts(msgspec.Struct):
    """The totals of the records in a group, or in the file."""

    all: Totals
    accepted: Totals
    rejected_here: int = 0  # not counting inner groups
    held: Totals | None = None


_decode_counts = msgspec.json.Decoder(Counts).decode
_position = attrgetter("__location__.first")


class RunResults:
    is_batch = False

    def __init__(self, pipeline: Pipeline, run: Run, stored: Stored) -> None:
        self.pipeline, self.run, self.stored = pipeline, run, stored
        self.rejected_whole = self._guarding = False
        self._resources = ExitStack()
        self.scratch = self._resources.enter_context(scratch_database())
        self._pages: list[Page] = []  # without their summaries, which grow with the groups
        self.reasons: dict[str, int] = {}
        self.warnings, self.in_rest, self.skipped = Counter[str](), PathCounts(), PathCounts()
        self.pages_with_holds: set[int] = set()
        self._holds_any = False
        for page, groups in stored.pages():
            if page.summary.has_holds:
                self.pages_with_holds.add(page.id)
            self.scratch.executemany("INSERT INTO groups VALUES (?, ?, ?, ?, ?, ?, ?)", groups)
            if page.last >= page.first:
                self._pages.append(page._replace(summary=msgspec.structs.replace(page.summary, tallies=[])))
            self.warnings.update(page.summary.warnings)
            self.in_rest.add_all(page.summary.in_rest)
            self.skipped.add_all(page.summary.skipped)
            for rule, count in page.summary.reasons.items():
                self.reasons[rule] = self.reasons.get(rule, 0) + count
        self._lasts = [page.last for page in self._pages]
        self.count = self._lasts[-1] if self._lasts else 0
        self.group = lru_cache(maxsize=64)(self._restore_group)
        self._neighbours = lru_cache(maxsize=8)(self._fetch_neighbours)
        self._zeros = dict.fromkeys(pipeline.sums, Decimal(0))
        self._rejecting_verdicts = 0
        self._counted_with: tuple[int, bool] | None = None  # the state of the verdicts at the last count
        # A template may read several streams in each group, and a group may lie across two pages.
        self._verdicts_in = lru_cache(maxsize=4)(self._fetch_verdicts)
        self._loaded = lru_cache(maxsize=4)(self._restore_page)
        self.count_flagged = lru_cache(maxsize=64)(self._count_flagged)
        self._elements = lru_cache(maxsize=1)(self._parse_page)

    def close(self) -> None:
        """Also lets go of the caches, whose cycles would keep the records until the next collection."""
        self._resources.close()
        for name in ("scratch", "stored", "_elements", *_CACHES):
            vars(self).pop(name, None)

    # Verdicts

    def add(self, verdicts: Iterable[Verdict]) -> None:
        for verdict in verdicts:
            self.scratch.execute("INSERT INTO verdicts VALUES (?, ?, ?, ?)", verdict)
            if rejects(violations_from(verdict.violation)):
                self._overrule(verdict.first, verdict.last)
        self._clear_caches()

    def hold(self, ranges: Iterable[range]) -> None:
        """These records are overruled too, so whatever takes the accepted ones leaves them out."""
        for own in ranges:
            self.scratch.executemany(
                "INSERT INTO held VALUES (?, ?, ?)", self._overrule(own.start, own.stop - 1)
            )
            self._holds_any = True
        self._clear_caches()

    def _overrule(self, first: int, last: int) -> list[tuple[int, int, int]]:
        pages = self.pages_between(first, last)
        ranges = [(page.id, max(page.first, first), min(page.last, last)) for page in pages]
        self.scratch.executemany("INSERT OR IGNORE INTO overruled VALUES (?, ?, ?)", ranges)
        self._rejecting_verdicts += 1
        return ranges

    def revise(self, stored: Stored, reasons: Mapping[str, int]) -> None:
        """From here on the pages are read from `stored`, whose records break `reasons` more often."""
        self.stored, self._counted_with = stored, None
        for rule, count in reasons.items():
            self.reasons[rule] = self.reasons.get(rule, 0) + count
        self._clear_caches()

    def _clear_caches(self) -> None:
        for name in _CACHES:
            getattr(self, name).cache_clear()

    @property
    def has_rejecting_verdicts(self) -> bool:
        return self._rejecting_verdicts > 0

    def verdicts(self) -> Iterator[Verdict]:
        return map(Verdict._make, self.scratch.execute("SELECT * FROM verdicts ORDER BY rowid"))

    def overruled(self) -> Iterator[tuple[int, list[tuple[int, int]]]]:
        """The ranges of positions that checks have rejected, or that are held, page by page."""
        return self._by_page("overruled")

    def held(self) -> Iterator[tuple[int, list[tuple[int, int]]]]:
        return self._by_page("held")

    def _by_page(self, table: str) -> Iterator[tuple[int, list[tuple[int, int]]]]:
        query = f"SELECT first, last FROM {table} WHERE page = ?"
        for (page,) in self.scratch.execute(f"SELECT DISTINCT page FROM {table} ORDER BY page"):
            yield page, self.scratch.execute(query, (page,)).fetchall()

    def held_in(self, page: Page) -> set[int]:
        if not self._holds_any:
            return set()
        ranges = self.scratch.execute("SELECT first, last FROM held WHERE page = ?", (page.id,))
        return {position for first, last in ranges for position in range(first, last + 1)}

    def overruled_in(self, page: Page) -> set[int]:
        ranges = self.scratch.execute("SELECT first, last FROM overruled WHERE page = ?", (page.id,))
        if self.rejected_whole:
            return set(range(page.first, page.last + 1))
        return {position for first, last in ranges for position in range(first, last + 1)}

    # Records

    def records(self, which: Which = "all", first: int = 1, last: int | None = None) -> Iterator[Any]:
        """In input order. "flagged" records have violations of their own, if only warnings."""
        last = self.count if last is None else last
        pages = self.pages_between(first, last)
        return chain.from_iterable(self._selected(page, which, first, last) for page in pages)

    def _selected(self, page: Page, which: Which, first: int, last: int) -> list[Any]:
        records = self._load(page, which)
        if first > page.first or last < page.last:
            start = bisect_left(records, first, key=_position)
            records = records[start : bisect_left(records, last + 1, start, key=_position)]
        if which == "all":
            return records
        if which == "flagged":
            return [record for record in records if record.__location__.violations]
        if which == "held":
            return [record for record in records if record.__location__.held]
        if which == "accepted" and self._holds_any:
            records = [record for record in records if not record.__location__.held]
        wanted = which == "rejected"
        return [record for record in records if record.__location__.rejected == wanted]

    def record(self, position: int) -> Any:
        """Restores this one record, without what the checks have found on it."""
        (page,) = self.pages_between(position, position)
        row = self.stored.rows(page, only_violated=False)[position - page.first]
        return self.restore_records(self.pipeline.records[row.kind], [row])[0]

    def _count_flagged(self, first: int, last: int) -> int:
        return sum(1 for _ in self.records("flagged", first, last))

    def sources(self, positions: Iterable[int]) -> list[tuple[Source, int]]:
        """Each record's run, and its position there. Only the records of a batch come from several."""
        source = Source.of(self.run)
        return [(source, position) for position in positions]

    def element(self, position: int) -> Element:
        """A record's original XML."""
        first, elements = self._elements(bisect_left(self._lasts, position))
        return elements[position - first]

    def _parse_page(self, index: int) -> tuple[int, list[Element]]:
        chunk = self.stored.chunk(self._pages[index])
        return chunk.first, list(record_elements(parse(chunk.xml)))

    def pages_between(self, first: int, last: int) -> list[Page]:
        if last < first or (self._pages and last < self._pages[0].first):  # a chunk's results start with it
            return []
        return self._pages[bisect_left(self._lasts, first) : bisect_left(self._lasts, last) + 1]

    def _load(self, page: Page, which: Which = "all") -> list[Any]:
        """The page's records that are `which`, and possibly others."""
        index = bisect_left(self._lasts, page.first)
        overruled, checked = self._verdicts_in(index)
        if which == "held" and not overruled:
            return []
        only_violated = not checked and (which == "flagged" or (which == "rejected" and not overruled))
        return self._loaded(index, only_violated)

    def _fetch_verdicts(self, index: int) -> tuple[set[int], dict[int, list[Violation]]]:
        return self.overruled_in(self._pages[index]), self.violations_on_records(self._pages[index])

    def _restore_page(self, index: int, only_violated: bool) -> list[Any]:
        _, records = self.read_page(self._pages[index], only_violated=only_violated)
        return records

    def read_page(self, page: Page, *, only_violated: bool = False) -> tuple[Sequence[RecordRow], list[Any]]:
        """The page's rows, and a new record for each."""
        overruled, checked = self._verdicts_in(bisect_left(self._lasts, page.first))
        records: list[Any] = []
        stored = self.stored.rows(page, only_violated=only_violated)
        for kind, rows in groupby(stored, key=attrgetter("kind")):
            records += self.restore_records(self.pipeline.records[kind], list(rows))
        held = self.held_in(page)
        for location in map(location_of, records) if overruled or checked else ():
            if location.first in overruled or location.first in checked:
                location.violations = [*location.violations, *checked.get(location.first, ())]
                location.held = location.first in held
                location.rejected |= location.first in overruled and not location.held
        return stored, records

    def restore_records(self, shape: Shape, rows: Sequence[RecordRow]) -> list[Any]:
        records = shape.restore([row.fields for row in rows])
        for record, row in zip(records, rows, strict=True):
            found = violations_from(row.violations) if row.violations else ()
            record.__location__ = Location(row.position, row.position, row.group, 0, found, row.rejected)
        for link in shape.links:
            name, number, outer = link.name, 0, None
            for record, row in zip(records, rows, strict=True):
                if row.group != number:
                    number, outer = row.group, enclosing(link, row.group, self._group_and_parent)
                setattr(record, name, outer)
        return records

    def violations_on_records(self, page: Page) -> dict[int, list[Violation]]:
        found: dict[int, list[Violation]] = {}
        query = "SELECT first, violation FROM verdicts WHERE grp = 0 AND first BETWEEN ? AND ?"
        for position, violation in self.scratch.execute(query, (page.first, page.last)):
            found.setdefault(position, []).extend(violations_from(violation))
        return found

    # Groups

    def groups(self, kind: str | None = None, within: Group | None = None) -> Iterator[Any]:
        """The groups of one class, or of all, in file order."""
        outer = location_of(within) if within else None
        query = "SELECT number, parent, kind FROM groups WHERE number > ? ORDER BY number"
        for number, parent, found in self.scratch.execute(query, (outer.number if outer else 0,)):
            if outer and parent < outer.number:
                return
            if kind in (None, found):
                yield self.group(number)

    def group_row(self, number: int) -> GroupRow:
        """Without what the checks have found on it."""
        *columns, _ = self._row(_GROUPS, number)
        return GroupRow(number, *columns)

    def _restore_group(self, number: int) -> Any:
        parent, first, last, kind, fields, unread, checked = self._row(_GROUPS, number)
        shape = self.pipeline.groups[kind]
        (group,) = shape.restore([fields])
        for link in shape.links:
            setattr(group, link.name, enclosing(link, parent, self._group_and_parent))
        found, rejected = [], bool(parent and self.group(parent).__location__.rejected)
        if unread or checked:
            found = [v for stored in (unread, *(checked or "").split("\n")) for v in violations_from(stored)]
            rejected = rejected or rejects(found)
            found = list(dict.fromkeys(found))
        group.__location__ = Location(first, last, number, parent, found, rejected)
        if self._guarding and found:
            group.__unread__ = {(v.field or "").partition(".")[0]: v for v in found}
            for name in group.__unread__:
                vars(group).pop(name, None)
        return group

    def _row(self, query: str, number: int) -> Any:
        return self._neighbours(query, number - number % _NEIGHBOURS)[number]

    def _fetch_neighbours(self, query: str, start: int) -> dict[int, Any]:
        rows = self.scratch.execute(query, (start, start + _NEIGHBOURS - 1))
        return {number: columns for number, *columns in rows}

    @contextmanager
    def guarding_unread_fields(self) -> Iterator[None]:
        """Within this block, a group's unreadable field raises `UnreadFieldError` instead of being None."""
        self._guarding = True
        self.group.cache_clear()
        try:
            yield
        finally:
            self._guarding = False
            self.group.cache_clear()

    def _group_and_parent(self, number: int) -> tuple[Any, int]:
        group = self.group(number)
        return group, group.__location__.parent

    # Totals

    def count_groups(self) -> Iterator[tuple[int, Counts]]:
        """Yields each group's number and current counts: inner groups first, and last the file as 0."""
        verdicts = (self._rejecting_verdicts, self.rejected_whole)
        for closed in self._count_pages():
            rows = [(number, msgspec.json.encode(counts)) for number, counts in closed]
            self.scratch.executemany("INSERT OR REPLACE INTO counts VALUES (?, ?)", rows)
            yield from closed
        self._counted_with = verdicts
        self._neighbours.cache_clear()

    def _count_pages(self) -> Iterator[list[tuple[int, Counts]]]:
        zeros = self._zeros
        open_groups = defaultdict[int, Counts](lambda: Counts(Totals(0, {**zeros}), Totals(0, {**zeros})))
        for page, closed in self.stored.pages():
            for counted in self._tallies(page):
                counts = open_groups[counted.group]
                counts.all.add(counted.all)
                counts.accepted.add(counted.accepted)
                counts.rejected_here += counted.all.count - counted.accepted.count
            for counted in self._tallies_of(page, attrgetter("held")) if self.held_in(page) else ():
                _add_held(open_groups[counted.group], counted.accepted)
            for row in closed:
                counts, outer = open_groups[row.number], open_groups[row.parent]
                outer.all.add(counts.all)
                outer.accepted.add(counts.accepted)
                _add_held(outer, counts.held)
            yield [(row.number, open_groups.pop(row.number)) for row in closed]
        yield [(0, open_groups[0])]

    def update_counts(self) -> None:
        """Counts again if a verdict has changed the totals. Call it before `counts`."""
        if self._counted_with != (self._rejecting_verdicts, self.rejected_whole):
            deque(self.count_groups(), maxlen=0)

    def counts(self, number: int = 0) -> Counts:
        return _decode_counts(*self._row(_COUNTS, number))

    def _tallies(self, page: Page) -> list[Tally]:
        overruled = self.overruled_in(page)
        if not overruled:
            return page.summary.tallies
        if len(overruled) > page.last - page.first:
            return [Tally(counted.group, counted.all, Totals()) for counted in page.summary.tallies]
        return self._tallies_of(page, lambda location: not (location.rejected or location.held))

    def _tallies_of(self, page: Page, is_counted: Callable[[Location], bool]) -> list[Tally]:
        records = self._load(page)
        keys = groupby((type(record).__name__, record.__location__.number) for record in records)
        spans = [Span(kind, group, len(list(same))) for (kind, group), same in keys]
        return tally(self.pipeline.records, spans, records, [is_counted(r.__location__) for r in records])


def _add_held(counts: Counts, held: Totals | None) -> None:
    if held and held.count:
        counts.held = counts.held or Totals()
        counts.held.add(held)
