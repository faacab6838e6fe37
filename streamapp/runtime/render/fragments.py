"""A fast path: a draft that its worker has found well-formed goes into the document as it is stored.

It is then neither decoded, parsed nor compressed again.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

import cramjam
import msgspec
from lxml import etree

from streamapp.formats.xml.parser import treeless_parser

_BLOCK_CHARACTERS = 2**18
_CLOSED_MARKUP = re.compile(r"<!--[^-]*+(?:-[^-]++)*-->|<\?[^<]*?\?>|<!\[CDATA\[[^<]*?]]>")
_OPEN_MARKUP = re.compile(r"<(?:[!?]|\Z)")
_ELEMENTS_FIRST = re.compile(rb"\s*+<")


class Draft(msgspec.Struct, array_like=True):
    """The text that one loop of a template gives for consecutive records of a page."""

    frame: bytes  # of zstd
    lengths: list[int]  # in characters, for each record
    is_fragment: bool  # it is well-formed inside any element
    line_ends: int

    @staticmethod
    def of(texts: list[str]) -> "Draft":
        xml = "".join(texts).encode()
        frame = bytes(cramjam.zstd.compress(xml, level=1))
        return Draft(frame, list(map(len, texts)), _is_fragment(xml), xml.count(b"\n"))

    def __str__(self) -> str:
        return str(memoryview(cramjam.zstd.decompress(self.frame)), "utf-8")


class Fragment(bytes):
    """A piece of a document that needs no parsing, and whose compressed form is at hand."""

    frame: bytes
    stand_in: bytes  # well-formed wherever the fragment is, and with as many lines for later messages

    @staticmethod
    def of(draft: Draft) -> "Fragment":
        fragment = Fragment(cramjam.zstd.decompress(draft.frame))
        fragment.frame, fragment.stand_in = draft.frame, b"<a/>" + b"\n" * draft.line_ends
        return fragment


def _is_fragment(xml: bytes) -> bool:
    """With a prefix that is declared outside it, it is none."""
    if _ELEMENTS_FIRST.match(xml) and xml[-100:].rstrip().endswith(b">"):
        # Looking for one rare byte is many times faster than looking for two.
        if any(sign[1:] in xml and sign in xml for sign in (b"<!", b"<?")):
            return False
        with suppress(etree.XMLSyntaxError):
            etree.fromstring(b"<a>%b</a>" % xml, parser := treeless_parser())
            return not parser.error_log
    return False


def in_blocks(texts: Iterable[str | Draft]) -> Iterator[str | Draft]:
    """Joins short texts. A fragment stays a draft where a stand-in can be parsed in its place.

    That is not so for the first, which might be the root, nor after a DTD or what may be an open comment.
    """
    block: list[str] = []
    size, has_root, is_plain = 0, False, True

    def take() -> str:
        nonlocal size, is_plain
        text, size = "".join(block), 0
        block.clear()
        if is_plain and ("!" in text or "?" in text or text.endswith("<")):
            is_plain = not _OPEN_MARKUP.search(_CLOSED_MARKUP.sub(" ", text))
        return text

    for text in texts:
        if isinstance(text, Draft):
            if has_root and text.is_fragment:
                yield take()
                if is_plain:
                    yield text
                    continue
            has_root, text = has_root or text.is_fragment, str(text)
        block.append(text)
        size += len(text)
        if size >= _BLOCK_CHARACTERS:
            yield take()
    yield take()
