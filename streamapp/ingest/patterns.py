"""Which files a source such as `/{sender}/in/*.xml` means."""

import posixpath
import re
import string
from collections.abc import Iterable
from typing import NamedTuple

from streamapp.errors import UsageError
from streamapp.places import Entry, Place

_UNFINISHED = re.compile(r"[.~].*|.*\.(tmp|temp|part|partial|filepart|crdownload|writing)", re.I | re.S)
_WILDCARDS = {"*": ".*", "?": ".", "{sender}": "(?P<sender>.+?)"}
_ID = "[0-9a-f-]{36}"


class Found(NamedTuple):
    entry: Entry
    sender: str


class Source:
    """`*`, `?` and `{sender}` match within one name, in either case. `**` matches any depth of folders.

    With a `marker`, a file counts only when `a.xml.done` or `a.done` lies beside it.
    `own` are the patterns of what streamapp itself writes to this place.
    """

    def __init__(self, pattern: str, marker: str | None = None, own: Iterable[str] = ()) -> None:
        pattern = posixpath.normpath(pattern + "*" if pattern.endswith("/") else pattern)
        self._steps = [_step(text, pattern) for text in pattern.lstrip("/").split("/")]
        if self._steps[-1] == "**":
            self._steps.append(_step("*", pattern))
        self._marker = marker
        self._own = re.compile("|".join(map(_written_by, own)) or "(?!)", re.DOTALL)

    async def find(self, place: Place) -> list[Found]:
        return await self._below(place, "/", self._steps, "")

    async def _below(
        self, place: Place, folder: str, steps: list[str | re.Pattern[str]], sender: str
    ) -> list[Found]:
        step, *rest = steps
        if rest and isinstance(step, str) and step != "**":
            return await self._below(place, posixpath.join(folder, step), rest, sender)
        listing = await place.list(folder)
        if not rest:
            return self._files(listing.files, step, sender)
        found = await self._below(place, folder, rest, sender) if step == "**" else []
        for inner in listing.folders:
            if (name := posixpath.basename(inner.rstrip("/"))).startswith("."):
                continue
            if isinstance(step, str):
                found += await self._below(place, inner, steps, sender)
            elif match := step.fullmatch(name):
                found += await self._below(place, inner, rest, match.groupdict().get("sender", sender))
        return found

    def _files(self, entries: list[Entry], step: str | re.Pattern[str], sender: str) -> list[Found]:
        wanted = re.compile(re.escape(step)) if isinstance(step, str) else step
        paths, marker, found = {entry.path for entry in entries}, self._marker, []
        for entry in entries:
            name = entry.path.rpartition("/")[2]
            match = wanted.fullmatch(name)
            if not match or _UNFINISHED.fullmatch(name) or self._own.fullmatch(entry.path):
                continue
            if not marker or (
                not name.endswith(marker) and paths.intersection(markers_of(entry.path, marker))
            ):
                found.append(Found(entry, match.groupdict().get("sender", sender)))
        return found


def markers_of(path: str, marker: str) -> tuple[str, str]:
    return path + marker, posixpath.splitext(path)[0] + marker


def _step(text: str, pattern: str) -> str | re.Pattern[str]:
    tokens = [token for token in re.split(r"(\{\{|\}\}|\{[^{}]*\}|[*?])", text) if token]
    fields = [token for token in tokens if token.startswith("{") and token != "{{"]
    if fields not in ([], ["{sender}"]):
        raise UsageError(
            f"The source {pattern} has {' and '.join(fields)}.", hint="It may name {sender}, once."
        )
    plain = [token[0] if token in ("{{", "}}") else token for token in tokens]
    if text == "**" or not _WILDCARDS.keys() & tokens:
        return "".join(plain)
    return re.compile("".join(_WILDCARDS.get(token) or re.escape(token) for token in plain), re.I | re.S)


def _written_by(pattern: str) -> str:
    parts = []
    for text, field, spec, _ in string.Formatter().parse(posixpath.normpath(pattern)):
        anything = _ID if (field or "").endswith(".id") else "[^/]*" + "/[^/]*" * (spec or "").count("/")
        parts.append(re.escape(text) + ("" if field is None else anything))
    if pattern.endswith("/"):
        return f"{''.join(parts)}/[^/]+"
    return re.sub(r"(\\\.\w+)$", r"(\\.\\d+)?\1", "".join(parts))  # a taken name gets a number
