"""The checks that run once the whole file is in, and the outcome that they lead to."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from fnmatch import fnmatchcase
from itertools import chain

import msgspec

from streamapp.formats.file_types import HTML_PAGE
from streamapp.formats.xml.parser import local_name, namespace_of
from streamapp.formats.xml.route import PathStep, parse_path
from streamapp.pipeline.fields import READING_RULES
from streamapp.pipeline.model import Group, UnreadFieldError, Violation, rejects
from streamapp.pipeline.run import Totals
from streamapp.pipeline.steps import Check
from streamapp.runtime.groups import stored_on
from streamapp.runtime.holds import Holds
from streamapp.runtime.locations import location_of
from streamapp.runtime.rejected_by import rejected_by
from streamapp.runtime.results import RunResults
from streamapp.runtime.rows import Verdict, violations_from, violations_json
from streamapp.runtime.unread import unread_warnings

_MAX_FILE_VIOLATIONS = 100  # this many are stored with their text, but all are counted


class Outcome(msgspec.Struct):
    records: int
    accepted: int
    sums: dict[str, Decimal]
    reasons: dict[str, int]
    violations: list[Violation]  # those on the file itself
    rejection: str | None  # why the file is rejected as a whole
    warnings: dict[str, int] = {}  # by rule, wherever they are
    held: int = 0
    is_release: bool = False
    withdrawn: Totals | None = None  # the rejected records that an earlier run had accepted
    revision: int = 0  # of the file's holds and batch entries, when the checks began
    rejected_by: dict[str, int] | None = None  # records by rule, whereas `reasons` counts violations

    @property
    def rejected(self) -> int:
        return self.records - self.accepted - self.held


def run_checks(
    results: RunResults,
    root: str,
    unreadable: Sequence[Violation] = (),
    table_steps: Callable[[], None] | None = None,
    holds: Holds | None = None,
) -> Outcome:
    """Adds all verdicts to `results`. `unreadable` is what stopped the split, if anything did."""
    on_file, holds = list(unreadable), holds or Holds(results)
    if not on_file and not results.count and not _may_be_empty(results, root):
        on_file.append(_no_records(results, root))
    if not on_file:
        is_release = results.run.is_release  # its file has passed, and it sees only a part of that
        on_file += _check_groups(results, [] if is_release else results.pipeline.checks)
        for check in results.pipeline.file_checks:
            if check.runs_in_release or not is_release:
                results.add(_verdicts(check.apply(results), on_file))
        on_file += _all_or_nothing(results)
    if table_steps and not _rejection(results, on_file):
        table_steps()
        on_file += _all_or_nothing(results)
    cause = _rejection(results, on_file)
    results.rejected_whole = cause is not None
    holds.settle()
    results.update_counts()
    reasons, warnings = Counter(results.reasons), Counter(results.warnings)
    unread = unread_warnings(results.in_rest, results.skipped)
    in_verdicts = (v for verdict in results.verdicts() for v in violations_from(verdict.violation))
    for violation in chain(on_file, unread, in_verdicts):
        (warnings if violation.warning else reasons)[violation.rule] += 1
    counts = results.counts()
    accepted, held = counts.accepted, counts.held.count if counts.held else 0
    on_file = [msgspec.structs.replace(v, field_of="file") if v.field else v for v in on_file]
    return Outcome(
        records=counts.all.count,
        accepted=accepted.count,
        sums=accepted.sums,
        reasons=dict(sorted(reasons.items())),
        violations=violations_from(violations_json(on_file[:_MAX_FILE_VIOLATIONS] + unread)),
        rejection=f"{cause.rule}: {cause.message}" if cause else None,
        warnings=dict(sorted(warnings.items())),
        held=held,
        is_release=results.run.is_release,
        withdrawn=holds.withdrawn if holds.withdrawn.count else None,
        rejected_by=rejected_by(results, on_file, counts.all.count - accepted.count - held),
    )


def _rejection(results: RunResults, on_file: Sequence[Violation]) -> Violation | None:
    return next((v for v in on_file if not v.warning), None) or _rejection_by_groups(results)


def _may_be_empty(results: RunResults, root: str) -> bool:
    """A file of the wrong format has no records either, so an empty one must match the pipeline's paths."""
    layout = results.pipeline.layout
    if not results.pipeline.allow_empty:
        return False
    if next(results.groups(), None) is not None:
        return True
    starts = {
        parse_path(p)[0] for paths in (*layout.records.values(), *layout.groups.values()) for p in paths
    }
    in_namespace = any(fnmatchcase(namespace_of(root), wanted) for wanted in layout.namespaces or ["*"])
    return in_namespace and PathStep(local_name(root), any_depth=False) in starts


def _no_records(results: RunResults, root: str) -> Violation:
    layout = results.pipeline.layout
    wanted = " or ".join(path for paths in layout.records.values() for path in paths)
    if layout.namespaces:
        wanted += f" in the namespace {' or '.join(layout.namespaces)}"
    found = f"the namespace {namespace_of(root)}" if namespace_of(root) else "no namespace"
    message = f"The file has no {wanted}. Its root is {local_name(root)}, in {found}."
    is_page = local_name(root).lower() == "html"
    return Violation("no-records", f"{message} It is {HTML_PAGE}." if is_page else message)


def _check_groups(results: RunResults, checks: Sequence[Check]) -> list[Violation]:
    """Verdicts are added only at the end, so that no check's totals depend on another check."""
    on_file = []
    for_class = {
        shape.cls: [c for c in checks if c.on_groups and issubclass(shape.cls, c.subjects)]
        for shape in results.pipeline.groups.values()
    }
    incomplete = _incomplete_sums(results) if checks else {}
    with results.guarding_unread_fields():
        for number, counts in results.count_groups():
            totals = counts.all
            if number in incomplete:
                totals = msgspec.structs.replace(totals, incomplete=frozenset(incomplete[number]))
            if number == 0:
                on_file = [v for c in checks if not c.on_groups for v in c.apply(None, totals, results.run)]
                continue
            group = results.group(number)
            found = []
            for check in for_class[type(group)]:
                try:  # noqa: SIM105
                    found += check.apply(group, totals, results.run)
                except UnreadFieldError:
                    pass  # that field rejects the group already
            if found := [*location_of(group).violations, *found]:
                results.scratch.execute("INSERT INTO pending VALUES (?, ?, ?, ?)", _verdict(group, found))
    results.add(map(Verdict._make, results.scratch.execute("SELECT * FROM pending")))
    return on_file


def _incomplete_sums(results: RunResults) -> dict[int, set[str]]:
    """For each group (0 is the file), the `Sum` fields that could not be read in one of its records."""
    rules = {
        (field.name, rule)
        for shape in results.pipeline.records.values()
        for field in shape.fields
        if field.is_sum and field.at
        for rule in ([field.at.rule] if field.at.rule else READING_RULES)
    }
    found: dict[int, set[str]] = defaultdict(set)
    if not any(rule in results.reasons for _, rule in rules):  # so that most files need no record restored
        return found
    for record in results.records("flagged"):
        location = location_of(record)
        for violation in location.violations:
            name, number = violation.field or "", location.number
            if (name, violation.rule) in rules and getattr(record, name, 0) is None:
                while name not in found[number]:
                    found[number].add(name)
                    number = number and location_of(results.group(number)).parent
    return found


def _verdicts(
    found: Iterator[tuple[int | Group | None, Violation]], on_file: list[Violation]
) -> Iterator[Verdict]:
    for subject, violation in found:
        if subject is None:
            on_file.append(violation)
        else:
            yield _verdict(subject, [violation])


def _verdict(subject: int | Group, violations: list[Violation]) -> Verdict:
    if isinstance(subject, int):
        return Verdict(subject, subject, 0, violations_json(violations) or "[]")
    location = location_of(subject)
    return Verdict(location.first, location.last, location.number, stored_on(subject, violations) or "[]")


def _all_or_nothing(results: RunResults) -> list[Violation]:
    scope = results.pipeline.on_reject
    if scope == "record":
        return []

    def violations() -> Iterator[tuple[Group | None, Violation]]:
        for number, counts in results.count_groups():
            if scope == "file" and number:
                continue
            rejected = counts.all.count - counts.accepted.count if scope == "file" else counts.rejected_here
            group = results.group(number) if number else None
            if rejected and not (group and location_of(group).rejected):
                what = type(group).__name__ if group else "file"
                message = f"The {what} is all or nothing, and {rejected} of its records cannot be accepted."
                yield group, Violation("all-or-nothing", message)

    on_file: list[Violation] = []
    results.add(_verdicts(violations(), on_file))
    return on_file


def _rejection_by_groups(results: RunResults) -> Violation | None:
    """A file is rejected as a whole when every record lies in a rejected outermost group."""
    if results.run.is_release:
        return None
    if not results.count:  # a group whose records are missing must not pass as a valid empty file
        return next(
            (v for group in results.groups() for v in location_of(group).violations if not v.warning), None
        )
    covered, cause = 0, None
    for (number,) in results.scratch.execute("SELECT number FROM groups WHERE parent = 0 AND last >= first"):
        location = location_of(results.group(number))
        if not rejects(location.violations):
            return None
        covered += location.last - location.first + 1
        cause = cause or next(violation for violation in location.violations if not violation.warning)
    return cause if covered == results.count else None
