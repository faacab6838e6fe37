"""Applies `where`, `by` and `max_records`: sorts a run's records into the shares of an output's documents.

The rows are copied into a temporary SQLite database, so that each document reads only its own.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import chain, groupby
from operator import attrgetter
from typing import Any

import msgspec

from streamapp.formats.xml.chunk import record_xml
from streamapp.formats.xml.parser import Element, parse
from streamapp.pipeline.model import Group
from streamapp.pipeline.outputs import Output
from streamapp.pipeline.run import Totals
from streamapp.runtime.locations import location_of
from streamapp.runtime.render.divide import Divider, Heading
from streamapp.runtime.render.frames import checked_rows
from streamapp.runtime.results import Counts, RunResults, Which
from streamapp.runtime.rows import RecordRow

_ROWS_AT_ONCE = 1000
_TABLES = """
PRAGMA journal_mode = OFF;
BEGIN;
CREATE TABLE rows (share, position, grp, row, PRIMARY KEY (share, position)) WITHOUT ROWID;
CREATE TABLE headings (position INTEGER PRIMARY KEY, number, label);
CREATE TABLE originals (position INTEGER PRIMARY KEY, xml);
"""
_decode_row = msgspec.msgpack.Decoder(RecordRow).decode


class Share(RunResults):
    """A run as one document sees it: its records, their totals, and the groups around them."""

    def __init__(self, whole: RunResults, database: sqlite3.Connection, heading: Heading) -> None:
        vars(self).update(vars(whole))
        self.whole, self._database, self.heading = whole, database, heading
        self._counts = lru_cache(maxsize=16)(self._count)

    def _select(self, column: str, first: int, last: int | None) -> sqlite3.Cursor:
        query = f"SELECT {column} FROM rows WHERE share = ? AND position BETWEEN ? AND ? ORDER BY position"
        return self._database.execute(
            query, (self.heading.position, first, self.count if last is None else last)
        )

    def rows(self, first: int = 1, last: int | None = None) -> Iterator[list[RecordRow]]:
        cursor = self._select("row", first, last)
        while found := cursor.fetchmany(_ROWS_AT_ONCE):
            yield [_decode_row(row) for (row,) in found]

    def records(self, which: Which = "all", first: int = 1, last: int | None = None) -> Iterator[Any]:
        return chain.from_iterable(_restored(self.whole, rows) for rows in self.rows(first, last))

    def element(self, position: int) -> Element:
        found = self._database.execute("SELECT xml FROM originals WHERE position = ?", (position,)).fetchone()
        return parse(*found) if found else self.whole.element(position)

    def groups(self, kind: str | None = None, within: Group | None = None) -> Iterator[Any]:
        outer = location_of(within) if within else None
        newest = outer.number if outer else 0
        for (number,) in self._select("grp", *((outer.first, outer.last) if outer else (1, None))):
            opened = []  # groups are numbered in file order, so those above the newest have not been seen
            while number > newest:
                opened.append(self.group(number))
                number = location_of(opened[-1]).parent
            newest = location_of(opened[0]).number if opened else newest
            yield from (group for group in reversed(opened) if kind in (None, type(group).__name__))

    def counts(self, number: int = 0) -> Counts:
        return self._counts(number)

    def _count(self, number: int) -> Counts:
        totals, location = Totals(0, {**self._zeros}), location_of(self.group(number)) if number else None
        for record in self.records("all", location.first, location.last) if location else self.records():
            values = {
                name: getattr(record, name) for name in self.pipeline.records[type(record).__name__].sums
            }
            totals.add(Totals(1, {name: value for name, value in values.items() if value is not None}))
        return Counts(totals, totals)


def shares(name: str, output: Output, results: RunResults, *, with_xml: bool) -> Iterator[Share]:
    """In the order of their first records. `with_xml` saves parsing each chunk once for each share."""
    with closing(sqlite3.connect("", check_same_thread=False)) as database:
        database.executescript(_TABLES)
        divider = Divider(name, output)
        for rows in checked_rows(results, output.only):
            records = _restored(results, rows) if output.where or output.by else [None] * len(rows)
            headings = map(divider.heading_for, records, [row.position for row in rows])
            kept = [(heading, row) for heading, row in zip(headings, rows, strict=True) if heading]
            _store(database, kept)
            if with_xml:
                xml = ((row.position, record_xml(results.element(row.position)).encode()) for _, row in kept)
                database.executemany("INSERT INTO originals VALUES (?, ?)", xml)
        found = None
        for found in database.execute("SELECT position, number, label FROM headings ORDER BY position"):
            yield Share(results, database, Heading(*found))
        if found is None and output.empty and not results.run.is_release:
            yield Share(results, database, Heading(0, 1, "1"))


def _store(database: sqlite3.Connection, kept: list[tuple[Heading, RecordRow]]) -> None:
    opened = [heading for heading, row in kept if heading.position == row.position]
    database.executemany("INSERT INTO headings VALUES (?, ?, ?)", opened)
    rows = [(heading.position, row.position, row.group, msgspec.msgpack.encode(row)) for heading, row in kept]
    database.executemany("INSERT INTO rows VALUES (?, ?, ?, ?)", rows)


def _restored(results: RunResults, rows: Sequence[RecordRow]) -> list[Any]:
    runs = groupby(rows, key=attrgetter("kind"))
    shapes = results.pipeline.records
    return [record for kind, alike in runs for record in results.restore_records(shapes[kind], list(alike))]
