"""What `where`, `by` and `max_records` mean: which of an output's documents a record goes into."""

from dataclasses import dataclass
from datetime import date
from types import SimpleNamespace
from typing import Any, NamedTuple

from streamapp.errors import StreamappError, UsageError, described
from streamapp.pipeline.fields import Field
from streamapp.pipeline.outputs import Output
from streamapp.pipeline.pipeline import Pipeline
from streamapp.pipeline.values import as_text
from streamapp.runtime.locations import location_of
from streamapp.runtime.names import safe

MAX_BY_VALUES = 10_000


class Heading(NamedTuple):
    """Stands for one document of an output."""

    position: int  # of its first record
    number: int  # counts from 1 for each value of `by`
    label: str  # its name in a folder, such as EUR-2


@dataclass
class _Series:
    """The documents for one value of `by`."""

    label: str
    newest: Heading | None = None
    count: int = 0


class Divider:
    """Is given the records in order. It reads one only if the output has `where` or `by`."""

    def __init__(self, name: str, output: Output) -> None:
        self._name, self._output = name, output
        self._series: dict[tuple[Any, ...], _Series] = {}
        self._labels: set[str] = set()

    def heading_for(self, record: Any, position: int) -> Heading | None:
        """None for a record that goes into no document."""
        output = self._output
        if not is_wanted(self._name, output, record):
            return None
        value = tuple([field_value(record, field) for field in output.by])
        series = self._series.get(value) or self._begin(value)
        if not series.newest or series.count == output.max_records:
            number = series.newest.number + 1 if series.newest else 1
            label = [series.label] * bool(output.by) + [str(number)] * bool(output.max_records)
            series.newest, series.count = Heading(position, number, "-".join(label)), 0
        series.count += 1
        return series.newest

    def _begin(self, value: tuple[Any, ...]) -> _Series:
        if len(self._series) == MAX_BY_VALUES:
            raise StreamappError(
                f"The output {self._name} has more than {MAX_BY_VALUES:,} values of by= in one file.",
                hint="Use a field with fewer values, or max_records=.",
            )
        label = "-".join(map(as_text, value)) or "_"
        while safe(label).casefold() in self._labels:  # values such as `a` and `A` must not give one name
            label += f".{len(self._labels) + 1}"
        self._labels.add(safe(label).casefold())
        return self._series.setdefault(value, _Series(label))


def is_wanted(name: str, output: Output, record: Any) -> bool:
    try:
        return output.where is None or bool(output.where(record))
    except Exception as error:
        position = location_of(record).first
        message = f"where= of the output {name} fails on record {position}: {described(error)}"
        raise StreamappError(message) from error


def field_value(record: Any, field: str) -> Any:
    """None for a record whose class lacks the field."""
    for name in field.split("."):
        record = getattr(record, name, None)
    return record


def by_values(output: Output, record: Any) -> SimpleNamespace | None:
    """What `by` is in a template or an address. The field `block.iban` is `by.block.iban`."""
    values = SimpleNamespace()
    for field in output.by:
        *outer, last = field.split(".")
        holder = values
        for name in outer:
            holder = vars(holder).setdefault(name, SimpleNamespace())
        setattr(holder, last, field_value(record, field))
    return values if output.by else None


def check_fields(name: str, output: Output, pipeline: Pipeline) -> None:
    for field in output.by:
        if not _plain_fields(field, pipeline):
            hint = "Name a field with one plain value, as in by='currency' or by='block.iban'."
            raise UsageError(f"The output {name} cannot be split by {field}.", hint=hint)
    if output.not_before and {own.type for own in _plain_fields(output.not_before, pipeline)} != {date}:
        hint = "Name a field of the type date, as in not_before='block.due'. A step can calculate one."
        raise UsageError(f"The output {name} cannot wait for {output.not_before}.", hint=hint)


def _plain_fields(path: str, pipeline: Pipeline) -> list[Field]:
    """The path's field in each class that has it, or none unless all of them hold one plain value."""
    *outer, last = path.split(".")
    shapes = list(pipeline.records.values())
    for step in outer:
        groups = [pipeline.groups[f.type.__name__] for s in shapes for f in s.links if f.name == step]
        shapes = groups + [shape.parts[step] for shape in shapes if step in shape.parts]
    found = [own for shape in shapes for own in shape.fields if own.name == last]
    return found if all(own.scalar and not own.is_list for own in found) else []
