"""A result with no template: each accepted record's fields as elements, inside its groups."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby, islice, repeat
from operator import attrgetter
from pathlib import Path
from typing import Any

from streamapp.pipeline.model import Group, Part
from streamapp.runtime.locations import location_of
from streamapp.runtime.render.text import all_escaped, escaped
from streamapp.runtime.results import RunResults

DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'
_AT_ONCE = 250  # records that are written column by column


class PlainResult:
    def __init__(self, root: str) -> None:
        self._root = root
        self.files: list[Path] = []

    def render(self, results: RunResults, variables: Mapping[str, Any]) -> Iterator[str]:
        yield DECLARATION
        if "record" in variables:
            yield from _nested(results, iter([variables["record"]]), "")
            return
        run, accepted = results.run, results.counts().accepted
        about = {"file": run.file.name, "id": run.file.id, "run": run.id, "accepted": accepted.count}
        about |= {"provisional": True} if variables["provisional"] else {}
        attributes = "".join(f' {name}="{escaped(value)}"' for name, value in about.items())
        yield f"<{self._root}{attributes}>\n"
        yield from (f'  <sum name="{name}">{escaped(value)}</sum>\n' for name, value in accepted.sums.items())
        yield from _nested(results, results.records("accepted"), "  ")
        yield f"</{self._root.split()[0]}>\n"


def _nested(results: RunResults, records: Iterator[Any], margin: str) -> Iterator[str]:
    opened: dict[int, str] = {}  # each open group's end tag, by its number
    for (number, cls), alike in groupby(records, key=attrgetter("__location__.number", "__class__")):
        around = _groups_around(results, number)
        yield from (opened.pop(ended) for ended in reversed(list(opened)) if ended not in around)
        for number, group in list(around.items())[len(opened) :]:
            indent, kind = margin + "  " * len(opened), type(group).__name__
            yield f"{indent}<{kind}>{_fields(group)}\n"
            opened[number] = f"{indent}</{kind}>\n"
        while few := list(islice(alike, _AT_ONCE)):
            yield _records(cls, few, margin + "  " * len(opened))
    yield from reversed(opened.values())


def _groups_around(results: RunResults, number: int) -> dict[int, Group]:
    """By number, the outermost first."""
    if not number:
        return {}
    group = results.group(number)
    return _groups_around(results, location_of(group).parent) | {number: group}


def _records(cls: type, records: Sequence[Any], indent: str) -> str:
    kind = cls.__name__
    columns: list[Iterable[str]] = [
        [f'{indent}<{kind} position="{record.__location__.first}">' for record in records]
    ]
    for name in _names(cls):
        values = list(map(attrgetter(name), records))
        if isinstance(values[0], Group):
            continue
        if isinstance(values[0], Part | list | dict) or type(None) in map(type, values):
            columns.append([_element(name, value) for value in values])
        else:
            columns += repeat(f"<{name}>"), all_escaped(values), repeat(f"</{name}>")
    return "".join(map("".join, zip(*columns, repeat(f"</{kind}>\n"), strict=False)))


def _fields(item: object) -> str:
    cls: type = type(item)
    return "".join([_element(name, getattr(item, name)) for name in _names(cls)])


def _element(name: str, value: object) -> str:
    if value is None or isinstance(value, Group):
        return ""
    if isinstance(value, list):
        return "".join([_element(name, one) for one in value])
    if isinstance(value, dict):
        kept = ((escaped(path), escaped(text)) for path, texts in value.items() for text in texts)
        return "".join([f'<{name} path="{path}">{text}</{name}>' for path, text in kept])
    return f"<{name}>{_fields(value) if isinstance(value, Part) else escaped(value)}</{name}>"


@cache
def _names(cls: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(cls)]
