"""Names of output files: patterns such as `{sender}/{file.stem}.{run.id}.xml`, and what may go into them."""

import hashlib
import re
import string
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from itertools import chain, count
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

from streamapp.pipeline.outputs import Output
from streamapp.pipeline.run import Run, stem_of
from streamapp.pipeline.values import as_text
from streamapp.runtime.locations import location_of

_MAX_VALUE_BYTES = 160  # leaves room for the rest of a name, which may have 255
_EMPTY = "\0"  # marks an empty value. No real value holds it, because `safe` encodes it
_NAMELESS = re.compile(f"(?<![^/]){_EMPTY}+(?![^/.])")


def fill(pattern: str, values: Mapping[str, Any]) -> str:
    """No value can add a folder or lead out of one: '/' becomes %2F.

    An empty one becomes '_' where it would take a folder away, or leave a name that starts with a dot.
    """
    return _NAMELESS.sub("_", _Names().vformat(pattern, (), values)).replace(_EMPTY, "")


def fill_in_part(pattern: str, values: Mapping[str, Any]) -> str:
    """For people: a field that `values` lacks stays as it is written."""
    kept = ""
    for text, field, spec, conversion in _Names().parse(pattern):
        written = (
            f"{{{field}{f'!{conversion}' if conversion else ''}{f':{spec}' if spec else ''}}}"
            if field
            else ""
        )
        kept += literal(text) + (written if (field or "").partition(".")[0] in values else literal(written))
    return fill(kept, values)


def uses_sender(pattern: str) -> bool:
    return any(field in ("sender", "run.sender") for _, field, _, _ in _Names().parse(pattern))


def output_values(
    run: Run,
    output: str,
    *,
    record: Any = None,
    position: int = 0,
    by: Any = None,
    number: int = 1,
    label: str = "",
) -> dict[str, Any]:
    """`position` is that of the first record of a chunk or a split document, or of the only record."""
    position = location_of(record).first if record else position
    about = {"run": run, "file": run.file, "sender": run.sender, "pipeline": run.pipeline}
    split = {"by": by, "number": number, "label": label}
    return about | {"output": output, "record": record, "position": position} | split


def in_folder(folder: str, stem: str, name: str, output: Output) -> str:
    """The pattern for an output that has only been given a folder. `folder` and `stem` are patterns too."""
    if output.per == "batch":
        return f"{folder.rstrip('/')}/{name}-{{number:06}}.{output.format}"
    document = "" if output.is_single else "/{label}" if output.per == "file" else "/{position}"
    return f"{folder.rstrip('/')}/{stem}.{name}{document}.{output.format}"


def batch_name(output: str, number: int) -> str:
    """Of the file that stands for one document of a batch."""
    return f"{output}-{number:06}"


def literal(text: str) -> str:
    """A pattern that gives exactly `text`."""
    return text.replace("{", "{{").replace("}", "}}")


def numbered(path: str) -> Iterator[str]:
    """a.xml, a.2.xml, a.3.xml and so on, for when a name is taken.

    A name that comes every day is not counted up for ever: after a few tries, the number is the time.
    """
    yield path
    wanted = PurePosixPath(path)
    for number in chain(range(2, 10), count(int(f"{datetime.now(UTC):%Y%m%d%H%M%S%f}"))):
        yield str(wanted.with_name(f"{wanted.stem}.{number}{wanted.suffix}"))


def safe(text: str) -> str:
    text = re.sub(r"[/\\\x00-\x1f\x7f]|^\.", lambda found: quote(found[0], safe="").replace(".", "%2E"), text)
    encoded = text.encode(errors="backslashreplace")
    if len(encoded) <= _MAX_VALUE_BYTES:
        return encoded.decode()
    start = encoded[: _MAX_VALUE_BYTES - 9].decode(errors="ignore")
    return f"{start}~{hashlib.sha256(encoded).hexdigest()[:8]}"


class Stems:
    """Gives each file of one command its own start of a name, so that no output replaces another's."""

    def __init__(self) -> None:
        self._taken: dict[str, int] = {}

    def claim(self, file_name: str) -> str:
        """A stem that no earlier file has got, escaped for use in a pattern."""
        stem = wanted = safe(stem_of(file_name))
        while stem.casefold() in self._taken:
            self._taken[wanted.casefold()] += 1
            stem = f"{wanted}.{self._taken[wanted.casefold()]}"
        self._taken[stem.casefold()] = 1
        return literal(stem)


class _Names(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if not format_spec or value is None:
            return safe(as_text(value)) or _EMPTY
        # The pattern's own format may make folders, as in {run.started_at:%Y/%m}.
        text = format(value, format_spec)
        return (text if hasattr(value, "strftime") else safe(text)) or _EMPTY
