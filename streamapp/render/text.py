"""Values as XML text."""

import re

from markupsafe import Markup, escape

from streamapp.pipeline.values import as_text

_ILLEGAL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_KEPT_IN_ATTRIBUTES = str.maketrans({"\t": "&#9;", "\n": "&#10;", "\r": "&#13;"})


def legal(text: str) -> str:
    """Spells out the characters that XML cannot hold, as in \\x0b."""
    return text if text.isprintable() else _ILLEGAL.sub(lambda found: ascii(found[0])[1:-1], text)


def printed(value: object) -> str:
    """What a template prints for a value. The result still goes through autoescaping."""
    text = value if type(value) is str else value if isinstance(value, Markup) else as_text(value)
    if text.isprintable():
        return text
    if isinstance(text, Markup):
        return Markup(legal(text))
    return Markup(str(escape(legal(text))).translate(_KEPT_IN_ATTRIBUTES))


def escaped(value: object) -> str:
    text = printed(value)
    return (
        text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        if type(text) is str
        else str(text)
    )
