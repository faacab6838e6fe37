"""A result with no template: each accepted record's fields as elements."""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from markupsafe import escape

from streamapp.pipeline.ledger import Ledger
from streamapp.pipeline.model import Group, Part
from streamapp.render.text import escaped, printed

DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'


class PlainResult:
    def __init__(self, root: str) -> None:
        self._root = root
        self.files: list[Path] = []

    def render(self, ledger: Ledger, variables: Mapping[str, Any]) -> Iterator[str]:
        yield DECLARATION
        if "record" in variables:
            yield _record(variables["record"], {})
            return
        run, accepted = ledger.run, ledger.counts().accepted
        about = {"file": run.file.name, "id": run.file.id, "run": run.id, "accepted": accepted.count}
        about |= {"provisional": True} if variables["provisional"] else {}
        attributes = "".join(f' {name}="{escape(printed(value))}"' for name, value in about.items())
        yield f"<{self._root}{attributes}>\n"
        yield from (f'  <sum name="{name}">{escaped(value)}</sum>\n' for name, value in accepted.sums.items())
        last_groups: dict[str, tuple[Group, str]] = {}
        for record in ledger.records("accepted"):
            yield "  " + _record(record, last_groups)
        yield f"</{self._root}>\n"


def _record(record: Any, last_groups: dict[str, tuple[Group, str]]) -> str:
    kind = type(record).__name__
    return f'<{kind} position="{record.__place__[0]}">{_fields(record, last_groups)}</{kind}>\n'


def _fields(item: Any, last_groups: dict[str, tuple[Group, str]]) -> str:
    elements = []
    for name in _names(type(item)):
        field = getattr(item, name)
        for value in field if type(field) is list else () if field is None else (field,):
            if not isinstance(value, Part):
                content = escaped(value)
            elif not isinstance(value, Group):
                content = _fields(value, last_groups)
            else:
                if name not in last_groups or last_groups[name][0] is not value:
                    last_groups[name] = (value, _fields(value, {}))
                content = last_groups[name][1]
            elements.append(f"<{name}>{content}</{name}>")
    return "".join(elements)


@cache
def _names(cls: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(cls)]
