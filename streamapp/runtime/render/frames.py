"""Stored rows as columns of JSON values. No record is built for that, since the rows are JSON already."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import chain, groupby
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from streamapp.core.states import HELD
from streamapp.pipeline.model import Violation
from streamapp.pipeline.shape import Shape, storable_lines
from streamapp.runtime.locations import location_of
from streamapp.runtime.render.columns import Column
from streamapp.runtime.results import RunResults, Which
from streamapp.runtime.row_columns import columns_at
from streamapp.runtime.rows import RecordRow, violations_from, violations_json


class Frame(NamedTuple):
    """Some records. `values` has a list for each column, and `keys` each record's first `Key`."""

    positions: list[int]
    keys: Sequence[Any]
    values: list[Sequence[Any]]

    def record(self, index: int) -> str:
        return record_name(self.positions[index], self.keys[index])


def record_name(position: int, key: object) -> str:
    return f"record {position}" + ("" if key is None else f" ({str(key)[:60]})")


def checked_rows(results: RunResults, which: Which) -> Iterator[list[RecordRow]]:
    """Page by page, with what the checks have found on each record."""
    for page in results.pages_between(1, results.count):
        overruled, found = results.overruled_in(page), results.violations_on_records(page)
        rows, held = list(results.stored.rows(page, only_violated=False)), results.held_in(page)
        for position in overruled | found.keys():
            row = rows[index := position - page.first]
            violations = violations_json([*violations_from(row.violations), *found.get(position, ())])
            rejected = row.rejected or (position in overruled and position not in held)
            rows[index] = msgspec.structs.replace(row, rejected=rejected, violations=violations)
        if held and which != "all":
            rows = [row for row in rows if row.position not in held]
        wanted = which == "rejected"
        yield rows if which == "all" else [row for row in rows if row.rejected == wanted]


class FrameReader:
    def __init__(self, results: RunResults, columns: Sequence[Column], *, provisional: bool) -> None:
        self._results, self._columns = results, columns
        self._state = ["PERSISTED", *results.pipeline.states][-1] if provisional else "COMPLETED"
        self._group = lru_cache(maxsize=64)(self._group_value)
        self._wanted = frozenset(column.field for column in columns)

    def frame(self, rows: Sequence[RecordRow]) -> Frame:
        shapes = self._results.pipeline.records
        parts = [self._frame(shapes[kind], list(alike)) for kind, alike in groupby(rows, attrgetter("kind"))]
        if len(parts) == 1:
            return parts[0]
        positions, keys, values = zip(*parts, strict=True)
        columns: list[Sequence[Any]] = [list(chain(*column)) for column in zip(*values, strict=True)]
        return Frame(list(chain(*positions)), list(chain(*keys)), columns)

    def _frame(self, shape: Shape, rows: list[RecordRow]) -> Frame:
        names = [field.name for field in shape.fields]
        wanted = self._wanted.union(key.name for key in shape.keys[:1])
        found = columns_at(rows, {index: Any for index, name in enumerate(names) if name in wanted})
        stored = {names[index]: column for index, column in found.items()}
        absent, values = [None] * len(rows), list[Sequence[Any]]()
        for index, column in enumerate(self._columns):
            if not column.field:
                values.append(self._own(column.name, rows))
            elif column.field in stored:
                values.append(_all_conformed(column, stored[column.field]))
            else:
                groups = {number: self._group(shape, index, number) for number in {row.group for row in rows}}
                values.append([groups[row.group] for row in rows])
        keys = stored[shape.keys[0].name] if shape.keys else absent
        return Frame([row.position for row in rows], keys, values)

    def _own(self, name: str, rows: list[RecordRow]) -> Sequence[Any]:
        results = self._results
        match name:
            case "position":
                return [position for _, position in results.sources(row.position for row in rows)]
            case "group_number":
                return [row.group or None for row in rows]
            case "state":
                pages = results.pages_between(rows[0].position, rows[-1].position)
                states = dict.fromkeys(chain.from_iterable(map(results.held_in, pages)), HELD)
                return [
                    _state_of_rejected(r) if r.rejected else states.get(r.position, self._state) for r in rows
                ]
            case "violations":
                return [self._violations(row) if row.violations or row.rejected else () for row in rows]
        sources = groupby(source for source, _ in results.sources(row.position for row in rows))
        return [*chain.from_iterable([str(getattr(source, name))] * len([*same]) for source, same in sources)]

    def _violations(self, row: RecordRow) -> list[dict[str, Any]]:
        """A rejected record also has those of the groups that it was rejected with."""
        found: list[Violation] = violations_from(row.violations)
        number = row.group if row.rejected else 0
        while number and (location := location_of(self._results.group(number))).rejected:
            found += location.violations
            number = location.parent
        return [{name: getattr(one, name) for name in Violation.__struct_fields__} for one in found]

    def _group_value(self, shape: Shape, index: int, number: int) -> Any:
        column = self._columns[index]
        kind = next((link.type for link in shape.links if link.name == column.field), None)
        while kind and number:
            if isinstance(group := self._results.group(number), kind):
                return _of_group(column, group)
            number = location_of(group).parent
        return None


def _state_of_rejected(row: RecordRow) -> str:
    return "FAILED" if '"rule":"technical-failure"' in (row.violations or "") else "REJECTED"


def _of_group(column: Column, value: Any) -> Any:
    if column.is_group and value is not None:
        return {inner.name: _of_group(inner, getattr(value, inner.field, None)) for inner in column.inner}
    return _conformed(column, msgspec.json.decode(storable_lines([value])[0]))


def _all_conformed(column: Column, values: Sequence[Any]) -> Sequence[Any]:
    if not column.is_nested:
        if column.type not in (str, Decimal):
            return values
        all_text = set(map(type, values)) <= {str, type(None)}
        if all_text and (column.type is str or "E" not in "".join(filter(None, values))):
            return values
    return [_conformed(column, value) for value in values]


def _conformed(column: Column, value: Any) -> Any:
    """A step may leave an int in a Decimal field, and Python writes some decimals with an exponent."""
    if value is None:
        return None
    if column.is_list and isinstance(value, list):
        return [_conformed(column, item) for item in value]
    if column.type is dict:
        return {inner.name: _conformed(inner, value.get(inner.field)) for inner in column.inner}
    if column.type is Decimal:
        return format(Decimal(value), "f")
    return as_cell(value) if column.type is str else value


def as_cell(value: Any) -> str:
    """Text as it is, and all else as JSON."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
