"""Values as XML text."""

import re
from collections.abc import Sequence
from decimal import Decimal
from types import BuiltinMethodType, MethodType
from typing import Any

from markupsafe import Markup

from streamapp.pipeline.values import as_text

_METHODS = (BuiltinMethodType, MethodType)
_ILLEGAL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Written(str):
    """XML that a template has written already."""


def legal(text: str) -> str:
    """Spells out the characters that XML cannot hold, as in \\x0b."""
    return text if text.isprintable() else _ILLEGAL.sub(lambda found: ascii(found[0])[1:-1], text)


def escaped(value: object) -> str:
    """Text that reads back unchanged from an element or an attribute. Markup is XML already."""
    if type(value) is not str:
        if type(value) is Decimal and "E" not in (digits := str(value)):
            return digits
        if isinstance(value, Markup):
            return legal(str(value))
        if type(value) in _METHODS:
            raise TypeError(f"{getattr(value, '__name__', value)} is a method, so it needs ()")
        value = as_text(value)
    if "&" in value or "<" in value or ">" in value or '"' in value or "'" in value:
        value = _without_markup(value)
    if value.isprintable():
        return value
    return legal(value).replace("\t", "&#9;").replace("\n", "&#10;").replace("\r", "&#13;")


def all_escaped(values: Sequence[Any]) -> Sequence[str]:
    """`escaped` for a column of values, with one pass over them all where they are alike."""
    kinds = set(map(type, values))
    if kinds == {str} and (joined := "".join(values)).isprintable():
        has_markup = any(character in joined for character in "&<>\"'")
        return _without_markup("\n".join(values)).split("\n") if has_markup else values
    if kinds <= {Decimal, int} and "E" not in "".join(digits := list(map(str, values))):
        return digits
    return list(map(escaped, values))


def _without_markup(text: str) -> str:
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return text.replace('"', "&quot;").replace("'", "&apos;")
