"""The records that a template loops over."""

from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property
from itertools import chain
from typing import Any

from streamapp.errors import UsageError
from streamapp.pipeline.model import Group
from streamapp.pipeline.run import EXACT, Totals
from streamapp.runtime.locations import location_of
from streamapp.runtime.results import RunResults, Which


class Sums(dict[str, Decimal]):
    """In a template, `sums.items` is the sum of a field of that name, if there is one, and not the method."""

    def __init__(self, sums: dict[str, Decimal]) -> None:
        super().__init__(sums)
        vars(self).update(sums)


class Stream:
    """Records in input order, with `count` and `sums` known before the first is read."""

    def __init__(self, results: RunResults, which: Which, group: Group | None = None) -> None:
        self._results, self.which, self._group = results, which, group

    def __iter__(self) -> Iterator[Any]:
        if self.which != "flagged" and not self.count:
            return iter(())
        return self._results.records(self.which, *self.positions)

    @property
    def positions(self) -> tuple[int, int]:
        """The lowest and highest position that its records can have."""
        location = location_of(self._group) if self._group else None
        return (location.first, location.last) if location else (1, self._results.count)

    def __len__(self) -> int:
        return self.count

    @property
    def count(self) -> int:
        return self._totals.count

    @property
    def sums(self) -> dict[str, Decimal]:
        return Sums(self._totals.sums)

    def within(self, group: Group) -> "Stream":
        return Stream(self._results, self.which, group)

    def by(self, kind: str) -> Iterator[tuple[Any, "Stream"]]:
        """Each group of the class `kind` that has any of these records, with those records."""
        for group in groups(self._results, kind, self._group):
            if records := self.within(group):
                yield group, records

    def sections(self) -> Iterator[tuple[Any, "Stream", Any]]:
        """Cuts the stream wherever a group starts or ends.

        Each section comes between the group that opens before it and the one that closes after it, or None.
        """
        (start, last), opened, around = self.positions, None, list[Group]()
        shown = (g for g in self._results.groups(None, self._group) if self._shows(g))
        for group in chain(shown, [None]):
            while around and not (group and location_of(group).parent == location_of(around[-1]).number):
                end = location_of(around[-1]).last
                yield opened, _Section(self._results, self.which, start, end), around.pop()
                opened, start = None, end + 1
            end = location_of(group).first - 1 if group else last
            if opened or start <= end:
                yield opened, _Section(self._results, self.which, start, end), None
            opened, start = group, end + 1
            around += [group] if group else []

    def _shows(self, group: Group) -> bool:
        return self.which != "accepted" or not location_of(group).rejected

    @cached_property
    def _totals(self) -> Totals:
        if self.which == "flagged":
            return Totals(self._results.count_flagged(*self.positions))
        counts = self._results.counts(location_of(self._group).number if self._group else 0)
        if self.which in ("all", "accepted"):
            return counts.all if self.which == "all" else counts.accepted
        others = Totals(0, dict.fromkeys(counts.all.sums, Decimal(0)))
        others.add(counts.held or Totals())
        if self.which == "held":
            return others
        others.add(counts.accepted)
        sums = {name: EXACT.subtract(total, others.sums[name]) for name, total in counts.all.sums.items()}
        return Totals(counts.all.count - others.count, sums)


class _Section(Stream):
    """No totals are stored for it, so asking for them reads its records."""

    def __init__(self, results: RunResults, which: Which, first: int, last: int) -> None:
        super().__init__(results, which)
        self._first, self._last = first, last

    def __iter__(self) -> Iterator[Any]:
        return self._results.records(self.which, *self.positions)

    @property
    def positions(self) -> tuple[int, int]:
        return self._first, self._last

    @cached_property
    def _totals(self) -> Totals:
        pipeline = self._results.pipeline
        totals = Totals(0, dict.fromkeys(pipeline.sums, Decimal(0)))
        for record in self:
            values = {name: getattr(record, name) for name in pipeline.records[type(record).__name__].sums}
            totals.add(Totals(1, {name: value for name, value in values.items() if value is not None}))
        return totals

    def within(self, group: Group) -> Stream:
        location = location_of(group)
        return _Section(
            self._results, self.which, max(self._first, location.first), min(self._last, location.last)
        )


def groups(results: RunResults, kind: str | None = None, within: Group | None = None) -> Iterator[Any]:
    if kind is not None and kind not in results.pipeline.groups:
        known = ", ".join(results.pipeline.groups) or "none"
        raise UsageError(
            f"A template asks for the group {kind!r}.", hint=f"The pipeline's groups are: {known}."
        )
    return results.groups(kind, within)
