"""How records enter a batch output, and how a cut divides them into documents.

An entry is a parcel whose records go into the same documents: they share a value of `by` and a date.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from datetime import date
from heapq import merge
from itertools import compress, groupby, islice, repeat
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from streamapp.errors import StreamappError
from streamapp.pipeline.outputs import Output
from streamapp.pipeline.values import as_text
from streamapp.runtime.parcels import Parcel
from streamapp.runtime.positions import Positions
from streamapp.runtime.render.divide import MAX_BY_VALUES, field_value, is_wanted
from streamapp.runtime.render.frames import checked_rows
from streamapp.runtime.results import RunResults
from streamapp.runtime.row_columns import named_columns
from streamapp.runtime.rows import RecordRow

_ENTRY_RECORDS = 1000  # at most, since a cut has to rewrite each entry that lies across two documents


class Entry(NamedTuple):
    page: int  # the first position of its page
    label: str  # the values of `by`, as a JSON array
    due: date | None
    parcel: Parcel

    @property
    def positions(self) -> Positions:
        return Positions.of(row.position for row in self.parcel.rows)


class Waiting(NamedTuple):
    """An entry as a cut sees it. `page` is equal for the entries of one page of one run."""

    id: int
    page: Hashable
    label: str
    positions: Positions


class Piece(NamedTuple):
    """An entry in a document: whole, or only these positions."""

    id: int
    positions: Positions | None


def sorted_by(output: Output) -> str:
    """What an entry's label and date rest on. Entries are sorted anew if it changes."""
    return msgspec.json.encode([output.by, output.not_before]).decode()


def entries_of(name: str, output: Output, results: RunResults, entered: Positions) -> Iterator[Entry]:
    """For a checked run's accepted records, but not for those that have `entered` before."""
    labels = set()
    for page, rows in zip(
        results.pages_between(1, results.count), checked_rows(results, "accepted"), strict=True
    ):
        if entered.between(page.first, page.last):
            rows = [row for row in rows if row.position not in entered]
        for (label, due), own in sort(name, output, results, rows, filters=True).items():
            labels.add(label)
            if len(labels) > MAX_BY_VALUES:
                message = f"The output {name} has more than {MAX_BY_VALUES:,} values of by= in one file."
                raise StreamappError(message, hint="Use a field with fewer values.")
            for start in range(0, len(own), _ENTRY_RECORDS):
                yield Entry(page.first, label, due, Parcel.of(results, own[start : start + _ENTRY_RECORDS]))


def sort(
    name: str, output: Output, results: RunResults, rows: list[RecordRow], *, filters: bool
) -> dict[tuple[str, date | None], list[RecordRow]]:
    """The rows by label and date. With `filters`, only those that `where` accepts."""
    fields = [*output.by, *filter(None, [output.not_before])]
    if not (fields or (filters and output.where)):
        return {("[]", None): rows} if rows else {}
    by_value: dict[tuple[Any, ...], list[RecordRow]] = {}
    for kind, alike in groupby(rows, key=attrgetter("kind")):
        own, shape = list(alike), results.pipeline.records[kind]
        if filters and output.where:
            records = results.restore_records(shape, own)
            wanted = [is_wanted(name, output, record) for record in records]
            own, columns = list(compress(own, wanted)), _columns(list(compress(records, wanted)), fields)
        elif shape.plain.issuperset(fields):
            columns = named_columns(shape, own, fields)
        else:
            columns = _columns(results.restore_records(shape, own), fields)
        values = zip(*(columns[field] for field in fields), strict=True) if fields else None
        for row, value in zip(own, values or [()] * len(own), strict=True):
            by_value.setdefault(value, []).append(row)
    found: dict[tuple[str, date | None], list[RecordRow]] = {}
    for value, own in by_value.items():
        label = msgspec.json.encode([as_text(each) for each in value[: len(output.by)]]).decode()
        same = found.setdefault((label, value[-1] if output.not_before else None), [])
        same += own
        same.sort(key=attrgetter("position"))  # None and an empty text share a label
    return found


def _columns(records: Sequence[Any], fields: Iterable[str]) -> dict[str, list[Any]]:
    return {field: _column(records, field) for field in fields}


def _column(records: Sequence[Any], field: str) -> list[Any]:
    try:
        return list(map(attrgetter(field), records))
    except AttributeError:  # a class lacks the field, or a group on the way is None
        return [field_value(record, field) for record in records]


def divide(waiting: Iterable[Waiting], max_records: int | None) -> list[tuple[str, list[Piece]]]:
    """Takes entries in the order of receipt. Gives each document's label and pieces, in their order."""
    documents: list[tuple[str, list[Piece]]] = []
    newest: dict[str, tuple[list[Piece], float]] = {}  # by label: a document, and the room left in it
    for _, of_page in groupby(waiting, key=attrgetter("page")):
        by_label: dict[str, list[Waiting]] = {}
        for entry in sorted(of_page, key=lambda entry: entry.positions.ranges[0].start):
            by_label.setdefault(entry.label, []).append(entry)
        for label, entries in by_label.items():
            sizes = {entry.id: len(entry.positions) for entry in entries}
            left = whole = sum(sizes.values())
            in_order = merge(*(zip(entry.positions, repeat(entry.id)) for entry in entries))
            while left:
                pieces, room = newest.get(label, ([], 0))
                if not room:
                    pieces, room = [], max_records or float("inf")
                    documents.append((label, pieces))
                taken = int(min(left, room))
                if taken == whole:
                    pieces += [Piece(entry.id, None) for entry in entries]
                else:
                    pieces += _pieces(islice(in_order, taken), sizes)
                newest[label], left = (pieces, room - taken), left - taken
    return documents


def _pieces(positions: Iterable[tuple[int, int]], sizes: dict[int, int]) -> list[Piece]:
    by_entry: dict[int, list[int]] = {}
    for position, entry in positions:
        by_entry.setdefault(entry, []).append(position)
    return [
        Piece(entry, None if len(own) == sizes[entry] else Positions.of(own))
        for entry, own in by_entry.items()
    ]
