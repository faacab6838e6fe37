"""Values as XML text."""

import re
from decimal import Decimal

from markupsafe import Markup

from streamapp.pipeline.values import as_text

_ILLEGAL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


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
        value = as_text(value)
    if "&" in value or "<" in value or ">" in value or '"' in value or "'" in value:
        value = value.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        value = value.replace('"', "&quot;").replace("'", "&apos;")
    if value.isprintable():
        return value
    return legal(value).replace("\t", "&#9;").replace("\n", "&#10;").replace("\r", "&#13;")
