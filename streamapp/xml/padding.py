"""Removes what exports and transfers leave around a document, and XML forbids there."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

_FILLER = b"\0\x1a \t\r\n"  # block padding, the end-of-file mark of DOS, and blank lines between them
_MAX_PADDING = 2**20
_HEAD_BYTES = 2**12
# .NET declares UTF-16 in strings, which are then saved as UTF-8. Real UTF-16 cannot match these bytes.
_MISLABELLED = re.compile(rb"""\A((?:\xef\xbb\xbf)?<\?xml[^>]*encoding=["'])(?i:utf-16)(?=["'])""")


def without_padding(pieces: Iterable[bytes]) -> Iterator[bytes]:
    pieces, head = iter(pieces), b""
    for piece in pieces:
        head += piece
        if len(head) >= _HEAD_BYTES:
            break
    width = 4 if b"\0\0" in head[:4] else 2 if b"\0" in head[:4] else 1
    held, given = b"", 0
    for piece in chain([_MISLABELLED.sub(rb"\1UTF-8", _declaration_first(head))], pieces):
        held += piece
        end = max(len(held.rstrip(_FILLER)), len(held) - _MAX_PADDING)
        yield held[:end]
        held, given = held[end:], given + end
    yield held[: -given % width]  # the rest of the last character


def _blank_then_declaration(encoding: str) -> re.Pattern[bytes]:
    def any_of(*texts: str) -> bytes:
        return b"(?:%b)" % b"|".join(re.escape(text.encode(encoding)) for text in texts)

    parts = any_of("\ufeff"), any_of(*" \t\r\n"), any_of("<?xml"), any_of("?>")
    return re.compile(rb"(%b?)(%b+)(%b.*?%b)" % parts, re.DOTALL)


_LATE_DECLARATIONS = [_blank_then_declaration(name) for name in ("utf-8", "utf-16-le", "utf-16-be")]


def _declaration_first(head: bytes) -> bytes:
    """Moves leading blank lines behind the declaration, so that line numbers stay true."""
    for pattern in _LATE_DECLARATIONS:
        if match := pattern.match(head):
            return match[1] + match[3] + match[2] + head[match.end() :]
    return head
