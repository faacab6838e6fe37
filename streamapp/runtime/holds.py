"""Decides which of a run's records are held, from what its steps ask and from the file's earlier holds."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import msgspec

from streamapp.pipeline.holds import Hold
from streamapp.pipeline.model import Violation
from streamapp.pipeline.run import Totals
from streamapp.pipeline.values import as_text
from streamapp.runtime.locations import location_of
from streamapp.runtime.positions import Positions
from streamapp.runtime.results import RunResults
from streamapp.runtime.rows import EarlierHold, Page, Verdict, violations_from, violations_json

_MOST_REASONS = 20  # of different messages on one hold; each rule is kept
_MAX_KEY = 200
_SCRATCH = """
CREATE TABLE earlier_holds (page, first, last, state, violations);
CREATE INDEX earlier_holds_in ON earlier_holds (page);
CREATE TABLE asked_holds (first, last, position, violations);
CREATE TABLE new_holds (hold);
"""
_REFUSALS = ("DECLINED", "EXPIRED", "CANCELLED", "WITHDRAWN")


class NewHold(NamedTuple):
    """One decision that people must make: on a record, or under `on_reject` on its group or file."""

    ranges: list[tuple[int, int]]  # each without its end
    position: int  # of the first record that a step has held
    key: str
    totals: Totals
    reasons: list[Hold]

    @property
    def positions(self) -> Positions:
        return Positions(range(*own) for own in self.ranges)


class Holds:
    def __init__(self, results: RunResults) -> None:
        self._results, self.pages = results, set(results.pages_with_holds)
        self._earlier_in = lru_cache(maxsize=2)(self._fetch_earlier)
        self.holds_whole_file = False
        self.withdrawn = Totals()
        for earlier in results.stored.holds():
            for page in results.pages_between(earlier.first, earlier.last):
                own = earlier._replace(
                    first=max(page.first, earlier.first), last=min(page.last, earlier.last)
                )
                self._scratch.execute("INSERT INTO earlier_holds VALUES (?, ?, ?, ?, ?)", (page.id, *own))
                self.pages.add(page.id)

    @cached_property
    def _scratch(self) -> Any:
        for statement in _SCRATCH.split(";"):
            self._results.scratch.execute(statement)
        return self._results.scratch

    @cached_property
    def _delivered(self) -> Positions:
        return self._results.stored.delivered()

    def _fetch_earlier(self, page: int) -> dict[int, list[EarlierHold]]:
        query = "SELECT first, last, state, violations FROM earlier_holds WHERE page = ?"
        found: dict[int, list[EarlierHold]] = {}
        for earlier in map(EarlierHold._make, self._scratch.execute(query, (page,))):
            for position in range(earlier.first, earlier.last + 1):
                found.setdefault(position, []).append(earlier)
        return found

    def is_kept_back(self, page: Page, position: int) -> bool:
        """Whether an earlier hold keeps the record from changing a table."""
        earlier = self._earlier_in(page.id).get(position, ())
        return any(hold.state not in ("APPROVED", "WITHDRAWN") for hold in earlier)

    def is_refused(self, page: Page, position: int) -> bool:
        earlier = self._earlier_in(page.id).get(position, ()) if page.id in self.pages else ()
        return any(hold.state in _REFUSALS for hold in earlier)

    def asked(self, page: Page, position: int, violations: Sequence[Violation]) -> list[Hold]:
        """Those of the record's violations that hold it anew."""
        holds = [violation for violation in violations if isinstance(violation, Hold)]
        if not holds:
            return []
        self._results.pipeline.allow_holds()
        self.pages.add(page.id)
        earlier = self._earlier_in(page.id).get(position, ())
        if position in self._delivered or any(hold.state != "APPROVED" for hold in earlier):
            return []
        approved = {violation.rule for hold in earlier for violation in violations_from(hold.violations)}
        return [hold for hold in holds if hold.rule not in approved]

    def settle(self) -> None:
        """Once nothing else can reject a record: rejects what was refused, and holds what is to wait."""
        if not self.pages:
            return
        results = self._results
        for page in results.pages_between(1, results.count):
            if page.id in self.pages:
                self._settle_page(page)
        for (first, last), asked in groupby(self._outermost(), key=lambda row: row[0]):
            self._hold_anew(first, last, ((position, found) for _, position, found in asked))
        results.hold(own for hold in self.new() for own in hold.positions.ranges)

    def _settle_page(self, page: Page) -> None:
        results, earlier_at = self._results, self._earlier_in(page.id)
        refused, still_held = [], []
        for record in results.records("all" if earlier_at else "flagged", page.first, page.last):
            location = location_of(record)
            position, earlier = location.first, earlier_at.get(location.first, ())
            if refusal := next((hold for hold in earlier if hold.state in _REFUSALS), None):
                refused.append(Verdict(position, position, 0, refusal.violations))
                if refusal.state == "WITHDRAWN":
                    self.withdrawn.add(self._totals_of(record))
            elif location.rejected or results.rejected_whole:
                continue
            elif any(hold.state == "OPEN" for hold in earlier):
                still_held.append(position)
            elif asked := self.asked(page, position, location.violations):
                row = (*self._unit(record), position, violations_json(asked))
                self._scratch.execute("INSERT INTO asked_holds VALUES (?, ?, ?, ?)", row)
        results.add(refused)
        results.hold(Positions.of(still_held).ranges)

    def _unit(self, record: Any) -> tuple[int, int]:
        """The first and last position of what is held and decided together with the record."""
        location, scope = location_of(record), self._results.pipeline.on_reject
        if scope == "group" and location.number:
            location = location_of(self._results.group(location.number))
        elif scope != "record":
            self.holds_whole_file = True
            return 1, self._results.count
        return location.first, location.last

    def _outermost(self) -> Iterator[tuple[tuple[int, int], int, str]]:
        """A group within a held group is a part of that one's hold."""
        outer = (0, 0)
        query = "SELECT * FROM asked_holds ORDER BY first, last DESC, position"
        for first, last, position, violations in self._scratch.execute(query):
            outer = (first, last) if first > outer[1] else outer
            yield outer, position, violations

    def _hold_anew(self, first: int, last: int, asked: Iterator[tuple[int, str]]) -> None:
        results, totals, shown = self._results, Totals(), last
        reasons: dict[Hold, None] = {}
        terms = set()
        for position, violations in asked:
            shown = min(shown, position)
            for hold in violations_from(violations):
                assert isinstance(hold, Hold)
                if len(reasons) < _MOST_REASONS or (hold.rule, hold.approvals, hold.expires) not in terms:
                    reasons[hold] = None
                terms.add((hold.rule, hold.approvals, hold.expires))

        def members() -> Iterator[int]:
            for record in results.records("accepted", first, last):
                if (position := location_of(record).first) not in self._delivered:
                    totals.add(self._totals_of(record))
                    yield position

        ranges = [(own.start, own.stop) for own in Positions.of(members()).ranges]
        record = next(results.records("all", shown, shown))
        keys = results.pipeline.records[type(record).__name__].keys
        key = as_text(getattr(record, keys[0].name))[:_MAX_KEY] if keys else ""
        packed = msgspec.json.encode(NewHold(ranges, shown, key, totals, list(reasons)))
        self._scratch.execute("INSERT INTO new_holds VALUES (?)", (packed,))

    def _totals_of(self, record: Any) -> Totals:
        names = self._results.pipeline.records[type(record).__name__].sums
        return Totals(1, {name: Decimal(getattr(record, name) or 0) for name in names})

    def new(self) -> Iterator[NewHold]:
        """The holds that begin if the run delivers, in the order of the file."""
        for (packed,) in self._scratch.execute("SELECT hold FROM new_holds") if self.pages else ():
            yield msgspec.json.decode(packed, type=NewHold)
