"""What became of one file, as `run` and `try` report it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from decimal import Decimal
from typing import Any

from streamapp.core.logs import presentable
from streamapp.errors import UsageError, described
from streamapp.pipeline.model import Violation
from streamapp.runtime.checks import Outcome
from streamapp.runtime.locations import location_of
from streamapp.runtime.results import RunResults


@dataclass(frozen=True)
class CheckedRecord:
    position: int
    record: Any
    accepted: bool
    violations: Sequence[Violation]
    group_violations: Sequence[Violation]  # of the groups around it, from the inside out
    held: bool = False


@dataclass
class Report:
    file: str
    state: str
    records: int = 0
    accepted: int = 0
    rejected: int = 0
    sums: Mapping[str, Decimal] = field(default_factory=dict)
    reasons: Mapping[str, int] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    error: str | None = None  # why it is REJECTED or FAILED
    warnings: Mapping[str, int] = field(default_factory=dict, kw_only=True)
    file_warnings: list[str] = field(default_factory=list, kw_only=True)  # their messages
    held: int = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        self._results: RunResults | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_results": None}  # temporary files cannot be copied

    def checked_records(self) -> Iterator[CheckedRecord]:
        """Each record as the steps and checks have left it, in file order."""
        if (results := self._results) is None:
            raise UsageError("This report has no records.", hint="Use the one from try_file, and no copy.")
        for record in results.records():
            location, of_groups = location_of(record), list[Violation]()
            number = location.number
            while number:
                group = location_of(results.group(number))
                of_groups += group.violations
                number = group.parent
            own = list(location.violations)
            is_accepted = not (location.rejected or location.held)
            yield CheckedRecord(location.first, record, is_accepted, own, of_groups, location.held)

    @classmethod
    def of(cls, file: str, outcome: Outcome) -> "Report":
        state = "REJECTED" if outcome.rejection else "COMPLETED"
        counts = (outcome.records, outcome.accepted, outcome.rejected)
        report = cls(
            file, state, *counts, outcome.sums, outcome.reasons, error=outcome.rejection, held=outcome.held
        )
        report.warnings = dict(sorted(outcome.warnings.items()))
        report.file_warnings = [violation.message for violation in outcome.violations if violation.warning]
        return report

    @classmethod
    def failed(cls, file: str, error: Exception) -> "Report":
        return cls(file, "FAILED", error=presentable(described(error)))

    def as_json(self) -> dict[str, Any]:
        line = {each.name: getattr(self, each.name) for each in fields(self)}
        line |= {"sums": {name: format(value, "f") for name, value in self.sums.items()}}
        line["file_warnings"] = self.file_warnings or None
        return {key: value for key, value in line.items() if value is not None}
