"""Loops over a class's fields, compiled for their names: several times faster than getattr and setattr."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

_GETTER = """
def loop(objects):
    return [each.{name} for each in objects]
"""
_BUILDER = """
def loop(rows):
    objects = []
    for row in rows:
        made = new(cls)
        [{targets}] = row
        objects.append(made)
    return objects
"""


def column_getter(name: str) -> Callable[[Iterable[Any]], list[Any]]:
    return _compiled(_GETTER.format(name=name))


def builder(cls: type, names: Sequence[str]) -> Callable[[Iterable[Sequence[Any]]], list[Any]]:
    """Makes an object from each row of values, without calling `__init__`."""
    targets = ", ".join(f"made.{name}" for name in names)
    return _compiled(_BUILDER.format(targets=targets), new=object.__new__, cls=cls)


def _compiled(source: str, **scope: Any) -> Callable[[Any], list[Any]]:
    exec(source, scope)  # the names in it are those of a dataclass's fields, and so are identifiers
    return scope["loop"]  # type: ignore[no-any-return]
