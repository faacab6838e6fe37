"""A user's class as the engine sees it: reads its objects from XML, and writes and restores their rows."""

import dataclasses
import typing
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from itertools import chain, repeat, starmap
from typing import Any

import msgspec

from streamapp.errors import UsageError
from streamapp.formats.xml.extract import Column, Extractor, ParsedXml, Take
from streamapp.formats.xml.found import Found, owners
from streamapp.formats.xml.parser import Element
from streamapp.formats.xml.record_patterns import RecordPatterns
from streamapp.formats.xml.rest import RestExtractor
from streamapp.formats.xml.unread import OTHER_PATHS, PathCounts
from streamapp.pipeline.access import builder
from streamapp.pipeline.fields import Faults, Field, Unreadable
from streamapp.pipeline.model import At, Part
from streamapp.pipeline.rest import Misfit, cut_short, joined_path, misfits_in, rests
from streamapp.pipeline.values import storable_time

_MAX_NESTING = 20
_encoder = msgspec.json.Encoder()


class Shape:
    def __init__(self, cls: type[Part], outer: tuple[type, ...] = (), *, below_rest: bool = False) -> None:
        self.cls, self.name = cls, cls.__name__
        if cls in outer or len(outer) > _MAX_NESTING:
            raise UsageError(f"{self.name} contains itself.", hint="Read the inner ones with a './/' path.")
        if hasattr(cls, "__post_init__"):
            raise UsageError(f"{self.name}.__post_init__ would never be called.", hint="Make it a step.")
        declared = list(_fields_of(cls))
        self._declared = {field.name for field in declared}
        self.links = [field for field in declared if field.is_link]
        self.fields = [field for field in declared if not field.is_link]
        self.plain = {field.name for field in self.fields if field.scalar and not field.is_list}
        self.keys = [field for field in self.fields if field.is_key]
        self.summed = [field for field in self.fields if field.is_sum]
        self.sums = [field.name for field in self.summed]
        self._read = [field for field in self.fields if field.at or field.is_rest]
        self.rest = _only_rest(self.name, self.fields)
        self._is_lenient = lenient = below_rest or self.rest is not None
        self.parts = {
            f.name: Shape(f.type, (*outer, cls), below_rest=lenient) for f in self.fields if f.is_part
        }
        self.has_rest: bool = self.rest is not None or any(part.has_rest for part in self.parts.values())
        if outer and (misplaced := [f for f in declared if f.is_link or f.is_key or f.is_sum]):
            raise UsageError(
                f"{self.name}.{misplaced[0].name}: a nested part has no Key, Sum or group.",
                hint=f"Put a field for it on {outer[0].__name__}.",
            )
        self._extractor = (RestExtractor if self.has_rest else Extractor)(self.columns)
        self._build = builder(cls, [field.name for field in self.fields])
        self.patterns = RecordPatterns(self._extractor)
        row: Any = tuple[tuple(field.stored_type for field in self.fields)]  # type: ignore[misc]
        self._decoder = msgspec.json.Decoder(list[row])

    @property
    def columns(self) -> list[Column]:
        return [
            Column(
                field.paths,
                self.parts[field.name].columns if field.is_part else None,
                field.take_beside_rest if self._is_lenient else Take.ALL,
            )
            for field in self._read
        ]

    @property
    def outline(self) -> list[Any]:
        """All that decides how its stored rows are read."""
        fields = [(f.name, f.type.__name__, f.sql_type, f.is_list, f.is_key, f.is_sum) for f in self.fields]
        return [self.name, fields, [part.outline for part in self.parts.values()]]

    def read(self, parsed: ParsedXml, elements: Sequence[Element]) -> tuple[list[Any], Faults]:
        """One object for each element. A field that cannot be read is None and has a violation."""
        return self.objects(self._extractor.extract(parsed, elements), len(elements))

    def objects(self, found: list[Found], count: int) -> tuple[list[Any], Faults]:
        return self._objects(found, count, [])

    def _objects(self, found: list[Found], count: int, misfits: list[Misfit]) -> tuple[list[Any], Faults]:
        """Leaves in `misfits` the unreadable texts for the rest of an outer class."""
        faults: Faults = {}
        matches = dict(zip(self._read, found, strict=True))
        columns = {f.name: self._column(f, own, faults, misfits) for f, own in matches.items() if f.at}
        if self.rest:
            columns[self.rest.name] = rests(matches[self.rest], count, misfits)
            misfits.clear()
        for field in self.fields:
            if field.name not in columns and field.default:
                columns[field.name] = list(starmap(field.default, repeat((), count)))
        rows = zip(*(columns[field.name] for field in self.fields), strict=True)
        return self._build(rows if self.fields else [()] * count), faults

    def _column(self, field: Field, found: Found, faults: Faults, misfits: list[Misfit]) -> list[Any]:
        if field.is_part:
            below: list[Misfit] = []
            matches, inner = self.parts[field.name]._objects(found.parts, len(found.texts), below)
            owner = owners(found) if below else ()
            misfits += (
                Misfit(owner[m.owner], joined_path(field.written_path, m.path), m.text) for m in below
            )
            for index, violations in inner.items():
                named = [msgspec.structs.replace(v, field=f"{field.name}.{v.field}") for v in violations]
                matches[index] = Unreadable(named)
            complete = not inner
        else:
            matches, complete = field.convert(found.texts)
            if self._is_lenient:
                misfits += cut_short(field, found, matches)
            if self._is_lenient and not complete:
                misfits += misfits_in(field, found, matches)
                if not field.is_strict:
                    matches = [None if type(match) is Unreadable else match for match in matches]
        if complete and (column := field.assign_fast(matches, found.counts)) is not None:
            return column
        return field.assign(matches, found.counts, faults)

    def count_rest(self, objects: Sequence[Any], counts: PathCounts, path: str = "") -> None:
        """Adds the values in the rests of the objects and their parts, by paths from the class's element."""
        path = path or self._element_name
        for rest in filter(None, self.rest.column_of(objects)) if self.rest else ():
            for inner, values in rest.items():
                counts.add(inner if inner == OTHER_PATHS else joined_path(path, inner), len(values))
        for field in self.fields:
            if field.is_part and field.at and (shape := self.parts[field.name]).has_rest:
                parts = _parts_in(field, field.column_of(objects))
                shape.count_rest(parts, counts, joined_path(path, field.written_path))

    @property
    def _element_name(self) -> str:
        names = {path.rpartition("/")[-1] for path in getattr(self.cls, "__paths__", ())}
        return names.pop() if len(names) == 1 and "*" not in names else self.name

    def write(self, objects: Sequence[Any]) -> list[str]:
        """Each object's fields as a JSON array, in the order of `fields`."""
        if not self.fields:
            return ["[]"] * len(objects)
        return storable_lines(list(zip(*self.check(objects), strict=True)))

    def check(self, objects: Sequence[Any]) -> list[list[Any]]:
        """Raises TypeError for what a step has set wrongly. Returns a column for each field."""
        columns = [self._checked(field, objects) for field in self.fields]
        self.refuse_misspelt(objects)
        return columns

    def _checked(self, field: Field, objects: Sequence[Any]) -> list[Any]:
        """A step may assign anything, and what is stored must be of the declared type."""
        column = field.column_of(objects)
        if wrong := field.misfit(column):
            raise TypeError(f"{self.name}.{field.name} was set to {wrong}.")
        if field.type is datetime:
            column = list(map(storable_time, column))
            for item, value in zip(objects, column, strict=True):
                setattr(item, field.name, value)  # drafts are written from the objects
        if field.is_part:
            shape, parts = self.parts[field.name], _parts_in(field, column)
            for inner in shape.fields:
                shape._checked(inner, parts)
            shape.refuse_misspelt(parts)
        return column

    def refuse_misspelt(self, objects: Sequence[Any]) -> None:
        """Otherwise a typo in a step would silently leave the intended field at its default."""
        expected = len(self._declared) + (bool(objects) and hasattr(objects[0], "__location__"))
        if sum(map(len, map(vars, objects))) != len(objects) * expected:
            for name in set[str]().union(*map(vars, objects)) - self._declared:
                if not (name.startswith("_") or hasattr(self.cls, name)):
                    raise TypeError(f"{self.name}.{name} was set, but there is no such field.")

    def restore(self, rows: Sequence[str]) -> list[Any]:
        return self._build(self._decoder.decode(f"[{','.join(rows)}]"))


def _parts_in(field: Field, column: list[Any]) -> list[Any]:
    listed = chain.from_iterable(filter(None, column)) if field.is_list else column
    return [part for part in listed if part is not None]


def _only_rest(name: str, fields: Sequence[Field]) -> Field | None:
    marked = [field for field in fields if field.is_rest]
    if len(marked) > 1:
        raise UsageError(f"{name} has more than one Rest.", hint="Keep one of them.")
    return marked[0] if marked else None


def storable_lines(values: Sequence[Any]) -> list[str]:
    """Each value as JSON that PostgreSQL can take apart: a NUL or lone surrogate becomes a visible escape."""
    try:
        text = _encoder.encode_lines(values).decode()
        if "\\" not in text or "\\u0000" not in text:
            return text.split("\n")[:-1]
    except UnicodeEncodeError:
        pass
    return [_encoder.encode(_escaped(value)).decode() for value in msgspec.to_builtins(values)]


def _escaped(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
    if isinstance(value, dict):
        return {_escaped(name): _escaped(inner) for name, inner in value.items()}
    return list(map(_escaped, value)) if isinstance(value, list | tuple) else value


def _fields_of(cls: type[Part]) -> Iterable[Field]:
    try:
        hints = typing.get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)
    except NameError as error:
        raise UsageError(
            f"{cls.__name__}: {error}.", hint="Define or import it in the same module."
        ) from None
    if bare := next((k for k, v in vars(cls).items() if isinstance(v, At) and k not in hints), None):
        hint = f"Write {bare}: Annotated[str, At(...)]."
        raise UsageError(f"{cls.__name__}.{bare}: it has no type.", hint=hint)
    for declared in dataclasses.fields(cls):  # type: ignore[arg-type]
        try:
            yield Field(declared.name, hints[declared.name], _default_of(declared))
        except ValueError as error:
            raise UsageError(f"{cls.__name__}.{declared.name}: {error}.") from None


def _default_of(declared: dataclasses.Field[Any]) -> Callable[[], Any] | None:
    if declared.default_factory is not dataclasses.MISSING:
        return declared.default_factory
    return None if declared.default is dataclasses.MISSING else repeat(declared.default).__next__
