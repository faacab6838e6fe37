"""A check that a key occurs once: in a group, in a file, or among the files that came before."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any, Literal

from streamapp.errors import UsageError
from streamapp.pipeline.model import Group, Record, Violation
from streamapp.pipeline.pipeline import FileCheck, Pipeline
from streamapp.pipeline.run import EXACT
from streamapp.pipeline.values import as_text
from streamapp.runtime.locations import location_of
from streamapp.runtime.positions import Positions
from streamapp.runtime.results import RunResults

_ASKED_AT_ONCE = 5000
_MAX_KEY = 200  # a longer key is kept as its start and its hash


class Unique(FileCheck):
    """Rejects a record, or with `of=` a group, whose `field` repeats. Several names make a compound key.

    `per` is where the key must not repeat: in a class of groups, in the "file", or in all files of a
    "sender" or of the "pipeline", optionally those of the last `days`. Within a file the lowest position
    wins. Of an earlier file only what was delivered counts, so a corrected file passes.
    A missing value, or one listed in `ignore`, never repeats.

    Keys across files are held under a name such as "Payment.id": the class `of`, and the fields. After
    renaming either, give the old name as `name`. One without a dot stands for the class alone.
    """

    runs_in_release = True

    def __init__(
        self,
        field: str | Sequence[str],
        *,
        of: type[Record] | type[Group] = Record,
        per: Literal["file", "sender", "pipeline"] | type[Group] = "file",
        days: int | None = None,
        ignore: str | Iterable[object] = (),
        rule: str = "duplicate",
        name: str | None = None,
    ) -> None:
        self._names = [field] if isinstance(field, str) else list(field)
        self._of, self.per, self.days, self._rule = of, per, days, rule
        if name is not None and not (isinstance(name, str) and re.fullmatch(r"[\w-]+(\.\w+)*", name)):
            raise UsageError(f"Unique: name={name!r} cannot be used.", hint='Write it as in "Payment.id".')
        self.name = name if name and "." in name else ".".join([name or of.__name__, *self._names])
        self._ignored = {"", *map(_text, [ignore] if isinstance(ignore, str) else ignore)}
        self._on_groups = issubclass(of, Group)
        self.spans_files = per in ("sender", "pipeline")
        if not (self.spans_files or per == "file" or (isinstance(per, type) and issubclass(per, Group))):
            hint = "Use 'file', 'sender', 'pipeline' or a Group class. A list of fields makes a compound key."
            raise UsageError(f"Unique: per={per!r} is unknown.", hint=hint)
        if days is not None and not (self.spans_files and days > 0):
            raise UsageError("Unique: days= needs a number above zero, and per='sender' or per='pipeline'.")

    def prepare(self, pipeline: Pipeline) -> None:
        self._classes = {
            shape.cls
            for shape in (pipeline.groups if self._on_groups else pipeline.records).values()
            if issubclass(shape.cls, self._of)
            and {field.name for field in shape.fields if field.scalar and not field.is_list} >= {*self._names}
        }
        if not (self._classes and self._names):
            raise UsageError(
                f"Unique: no {self._of.__name__} of this pipeline has the field {' and '.join(self._names)}.",
                hint="Name fields that hold one plain value. For a group's field, add of=ItsClass.",
            )
        per = self.per
        if isinstance(per, type) and not any(issubclass(s.cls, per) for s in pipeline.groups.values()):
            raise UsageError(f"Unique: {per.__name__} is never read.", hint="Link the group from a record.")

    def apply(self, results: RunResults) -> Iterator[tuple[int | Group | None, Violation]]:
        scratch = results.scratch
        scratch.executescript("DROP TABLE IF EXISTS keys; CREATE TABLE keys (within, key, item, position)")
        scratch.executemany("INSERT INTO keys VALUES (?, ?, ?, ?)", self._rows(results))
        scratch.execute("CREATE INDEX keys_in_order ON keys (within, key, item, position)")
        rows = scratch.execute("SELECT * FROM keys ORDER BY within, key, item")
        named, winner, first = " and ".join(self._names), None, 0
        kind = f"the {self._of.__name__} at record" if self._on_groups else "record"
        while few := rows.fetchmany(_ASKED_AT_ONCE):
            held = {}
            if self.spans_files:
                held = results.stored.holders(
                    self._scope(results), list({key for _, key, _, _ in few}), self.days
                )
            for within, key, item, position in few:
                if key in held:
                    problem = f"was accepted before, in {held[key]}"
                elif (within, key) == winner:
                    problem = f"repeats that of {kind} {first}"
                else:
                    winner, first = (within, key), position
                    continue
                violation = Violation(self._rule, f"The {named} {key} {problem}.", self._names[0])
                yield (results.group(item) if self._on_groups else item), violation

    def held_keys(self, results: RunResults) -> Iterator[tuple[str, str]]:
        """Those of the accepted records, and of the records that wait for a decision."""
        kept: Iterable[Any] = results.records("accepted")
        if self._on_groups:
            kept = (group for group in results.groups() if _keeps_any(results, group))
        elif results.counts().held:
            kept = chain(kept, results.records("held"))
        scope = self._scope(results)
        return ((scope, key) for _, key in self._keyed(kept))

    def freed_keys(self, results: RunResults, kept: Positions) -> Iterator[tuple[str, str]]:
        """For a release: those of what it rejects, unless a record at a `kept` position has them."""
        rejected: Iterable[Any] = results.records("rejected")
        if self._on_groups:
            rejected = (group for group in results.groups() if not _keeps_any(results, group))
        freed = (
            item for item in rejected if not kept.between(location_of(item).first, location_of(item).last)
        )
        scope = self._scope(results)
        return ((scope, key) for _, key in self._keyed(freed))

    def _scope(self, results: RunResults) -> str:
        sender = results.run.sender if self.per == "sender" else None
        return json.dumps([results.run.pipeline, sender, *self.name.split(".")])

    def _rows(self, results: RunResults) -> Iterator[tuple[int, str, int, int]]:
        for item, key in self._keyed(results.groups() if self._on_groups else results.records()):
            at = location_of(item)
            if self._on_groups:
                yield self._within(results, at.parent), key, at.number, at.first
            else:
                yield self._within(results, at.number), key, at.first, at.first

    def _within(self, results: RunResults, number: int) -> int:
        """The nearest group of the class `per`, from group `number` outward, or 0 for the file."""
        if isinstance(self.per, str):
            return 0
        while number and not isinstance(results.group(number), self.per):
            number = location_of(results.group(number)).parent
        return number

    def _keyed(self, items: Iterable[Any]) -> Iterator[tuple[Any, str]]:
        for item in items:
            if type(item) not in self._classes:
                continue
            texts = [_text(getattr(item, name)) for name in self._names]
            if self._ignored.isdisjoint(texts):
                key = texts[0] if len(texts) == 1 else json.dumps(texts, ensure_ascii=False)
                if len(key) > _MAX_KEY:
                    key = f"{key[:60]}... ({hashlib.sha256(key.encode()).hexdigest()})"
                yield item, key


def _keeps_any(results: RunResults, group: Group) -> bool:
    counts = results.counts(location_of(group).number)
    return bool(counts.accepted.count or counts.held)


def _text(value: object) -> str:
    """Equal numbers give equal texts, however many zeros they end in."""
    if type(value) is str:
        return value
    return as_text(value.normalize(EXACT) if isinstance(value, Decimal) else value)
