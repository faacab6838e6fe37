"""Runs the states that use tables: after the checks, on each accepted record in the order of the file.

A record's changes to rows count only if the record is accepted in the end. Otherwise they are undone.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial, reduce
from operator import attrgetter
from typing import Any, NamedTuple

from streamapp.errors import OutageError, StreamappError, described
from streamapp.pipeline.model import Violation, rejects
from streamapp.pipeline.run import Run
from streamapp.pipeline.shape import Shape
from streamapp.pipeline.steps import Step
from streamapp.pipeline.tables import MAX_KEY_BYTES, RowParameter, is_file_key, keys_of
from streamapp.pipeline.values import as_text
from streamapp.runtime.holds import Holds
from streamapp.runtime.locations import location_of
from streamapp.runtime.results import RunResults
from streamapp.runtime.revisions import Drafter, Rejections, RevisedPages
from streamapp.runtime.rows import Page
from streamapp.runtime.table_rows import Changes, Slot, TableAccess, Workspace

_IsHeld = Callable[[Any, list[Violation]], bool]  # given a record and what the steps with tables have found


class _StepError(StreamappError):
    pass


class _Lookup:
    """Finds the row for one parameter of a step, for the records of one class."""

    def __init__(self, parameter: RowParameter, shape: Shape, run: Run) -> None:
        self.parameter, self.name, self.optional = parameter, parameter.name, parameter.optional
        self._of_file = {path: attrgetter(path)(run) for path in parameter.by if is_file_key(path, shape)}
        self._paths = [path for path in parameter.by if path not in self._of_file]
        # Like `attrgetter`, it gives one value bare, and several as a tuple.
        self.key: Callable[[Any], Any] = attrgetter(*self._paths) if self._paths else lambda _: ()
        self.slots: dict[Any, Slot | Violation] = {}

    def fetch(self, workspace: Workspace, records: Sequence[Any]) -> None:
        try:
            keys = set(map(self.key, records))
        except AttributeError:  # an optional group or part on the way is None
            self.key = self._careful_key
            keys = set(map(self.key, records))
        whole = {}
        for key in keys:
            values = (key,) if len(self._paths) == 1 else key
            if self._of_file:
                by_path = self._of_file | dict(zip(self._paths, values, strict=True))
                values = [by_path[path] for path in self.parameter.by]
            if None in values or "" in values:
                self.slots[key] = self._missing(values)
            else:
                whole[key] = values
        texts = dict(zip(whole, keys_of(whole.values()), strict=True))
        for key in [key for key, text in texts.items() if len(text.encode()) > MAX_KEY_BYTES]:
            message = f"The {' and '.join(self.parameter.by)} is over the limit of {MAX_KEY_BYTES:,} bytes."
            self.slots[key] = Violation("limit", message, self.parameter.by[0])
            del texts[key]
        slots = workspace.slots(self.parameter.table, set(texts.values()))
        self.slots.update(zip(texts, map(slots.__getitem__, texts.values()), strict=True))

    def _careful_key(self, record: Any) -> Any:
        values = [reduce(lambda at, name: getattr(at, name, None), p.split("."), record) for p in self._paths]
        return values[0] if len(values) == 1 else tuple(values)

    def _missing(self, values: Sequence[Any]) -> Violation:
        path = next(
            path for path, value in zip(self.parameter.by, values, strict=True) if value in (None, "")
        )
        message = f"{path} is missing or empty, and the table {self.parameter.table.name} needs it."
        return Violation("missing", message, path)


class _Call(NamedTuple):
    step: Step
    lookups: list[_Lookup]


class _Session:
    """Takes records through the steps against one set of rows."""

    def __init__(self, results: RunResults, workspace: Workspace) -> None:
        self._results, self.workspace, pipeline = results, workspace, results.pipeline
        self._states = {
            shape.cls: [
                [
                    _Call(step, [_Lookup(parameter, shape, results.run) for parameter in step.row_parameters])
                    for step in steps
                    if issubclass(shape.cls, step.subjects)
                ]
                for steps in pipeline.table_states.values()
            ]
            for shape in pipeline.records.values()
        }
        self._keeps_undo_log = pipeline.on_reject == "group"
        self._undo_log: list[tuple[int, Slot, dict[str, Any], bool, int]] = []
        self._position = self._flushed_at = 0
        self._records: Sequence[Any] = ()

    def _lookups(self) -> Iterator[tuple[type, _Lookup]]:
        for cls, states in self._states.items():
            yield from ((cls, lookup) for calls in states for call in calls for lookup in call.lookups)

    def begin_page(self, records: Sequence[Any]) -> None:
        self._records = records
        self.workspace.forget_slots()
        for cls, lookup in self._lookups():
            lookup.slots.clear()
            lookup.fetch(self.workspace, [record for record in records if type(record) is cls])

    def apply(self, record: Any, is_held: _IsHeld, may_be_held: bool) -> tuple[list[Violation], int | None]:
        """The record's violations, and the index of the state that rejects it, if one does."""
        found: list[Violation] = []
        touched: list[Slot] = []
        for state, calls in enumerate(self._states[type(record)]):
            for step, lookups in calls:
                rows = {}
                for lookup in lookups:
                    if (slot := lookup.slots.get(lookup.key(record))) is None:  # a step has set the key
                        lookup.fetch(self.workspace, [record])
                        slot = lookup.slots[lookup.key(record)]
                    if not isinstance(slot, Slot):
                        found.append(slot)
                        break
                    touched.append(slot)
                    is_absent = lookup.optional and not slot.exists and vars(slot.row) == slot.values
                    rows[lookup.name] = None if is_absent else slot.row
                else:
                    try:
                        found += step.apply_with_rows(record, rows, self._results.run, self._results.element)
                    except OutageError:
                        raise
                    except Exception as error:
                        for slot in touched:
                            slot.reset()
                        raise self._failure(step, record, error) from error
            if found and rejects(found):
                for slot in touched:
                    slot.reset()
                return found, state
        if (found or may_be_held) and is_held(record, found):
            for slot in touched:
                slot.reset()
            return found, None
        self._position = record.__location__.first
        for slot in touched:
            if (values := slot.row.__dict__) != slot.values:
                if self._keeps_undo_log:
                    self._undo_log.append((self._position, slot, slot.values, slot.exists, slot.changed_by))
                slot.values = slot.table.copy_values(values)
                slot.exists, slot.changed_by = True, self._position
        return found, None

    def _failure(self, step: Step, record: Any, error: Exception) -> _StepError:
        keys = self._results.pipeline.records[type(record).__name__].keys
        key = f" ({as_text(getattr(record, keys[0].name, None))[:100]})" if keys else ""
        position = location_of(record).first
        return _StepError(f"The step {step.name} fails on record {position}{key}: {described(error)}")

    def flush(self) -> None:
        self.workspace.flush(self._position)
        self._flushed_at = self._position
        self._undo_log.clear()

    def undo_from(self, first: int) -> None:
        if self._flushed_at >= first:
            self.workspace.drop_from(first)
            self._undo_log.clear()
            self._position = self._flushed_at = first - 1
            self.begin_page(self._records)
        while self._undo_log:
            position, slot, values, exists, changed_by = self._undo_log[-1]
            if position < first:
                break
            self._undo_log.pop()
            slot.values, slot.exists, slot.changed_by = values, exists, changed_by
            slot.reset()


class TableSteps:
    """One run's pass through the states that use tables. `changes` are what it would do to them."""

    def __init__(self, results: RunResults, holds: Holds, access: TableAccess, drafter: Drafter) -> None:
        self._results, self._holds, self._resources = results, holds, ExitStack()
        self._by_group = results.pipeline.on_reject == "group"
        self.pages = self._resources.enter_context(closing(RevisedPages(results, drafter)))
        self._main, *counted = self._sessions = [
            _Session(
                results, self._resources.enter_context(closing(Workspace(rows, undoes_groups=self._by_group)))
            )
            for rows in (access.rows, *(each.rows for each in access.counted))
        ]
        ranges = [
            (r, session)
            for each, session in zip(access.counted, counted, strict=True)
            for r in each.positions
        ]
        self._ranges = sorted(ranges, key=lambda pair: pair[0].start)
        self._starts = [positions.start for positions, _ in self._ranges]
        self._open_groups: list[int] = []  # the outermost first
        self._spoilt_groups: set[int] = set()

    def close(self) -> None:
        self._resources.close()

    def run(self) -> None:
        results = self._results
        for page in results.pages_between(1, results.count):
            if len(results.overruled_in(page)) <= page.last - page.first:
                self._run_page(page)
        if self._open_groups:
            self._enter(0, None)
        results.revise(self.pages, self.pages.reasons)
        results.warnings += self.pages.warnings

    def changes(self) -> Iterator[Changes]:
        return self._main.workspace.changes()

    def _run_page(self, page: Page) -> None:
        rows, records = self._results.read_page(page)
        accepted = [record for record in records if not record.__location__.rejected]
        sessions = list(map(self._session_of, accepted)) if self._ranges else [self._main] * len(accepted)
        for session in self._sessions:
            session.begin_page(
                [record for record, own in zip(accepted, sessions, strict=True) if own is session]
            )
        are_unchanged = self.pages.snapshot(records)
        rejections: Rejections = {}
        group = self._open_groups[-1] if self._open_groups else 0
        is_held, may_be_held = partial(self._is_held, page), page.id in self._holds.pages
        for record, session in zip(accepted, sessions, strict=True):
            if self._by_group and record.__location__.number != group:
                self._enter(group := record.__location__.number, page)
            try:
                found, state = session.apply(record, is_held, may_be_held)
            except _StepError:
                if not self._holds.is_refused(page, record.__location__.first):
                    raise
                continue  # it is rejected anyway, and must not hold up its receipt
            if found:
                rejections[record.__location__.first] = list(dict.fromkeys(found)), state
                if state is not None:
                    self._spoilt_groups.add(group)
        if self._by_group:
            self._leave(lambda number: location_of(self._results.group(number)).last <= page.last)
        for session in self._sessions:
            session.flush()
        if accepted:
            self.pages.add(page, rows, records, rejections, are_unchanged)

    def _is_held(self, page: Page, record: Any, found: list[Violation]) -> bool:
        location = location_of(record)
        if self._holds.asked(page, location.first, [*location.violations, *found]):
            self._spoilt_groups.add(location.number)
            return True
        return page.id in self._holds.pages and self._holds.is_kept_back(page, location.first)

    def _session_of(self, record: Any) -> _Session:
        position = record.__location__.first
        positions, session = self._ranges[bisect_right(self._starts, position) - 1]
        return session if position in positions else self._main

    def _enter(self, group: int, page: Page | None) -> None:
        """Leaves the groups that do not hold `group`, and enters those that do."""
        outward = []
        while group:
            outward.append(group)
            group = location_of(self._results.group(group)).parent
        self._leave(lambda number: number not in outward)
        for number in reversed(outward[: len(outward) - len(self._open_groups)]):
            self._open_groups.append(number)
            if page and location_of(self._results.group(number)).last > page.last:
                for session in self._sessions:  # so that what came before it is saved apart
                    session.flush()

    def _leave(self, is_over: Callable[[int], bool]) -> None:
        """With on_reject="group", one rejected or held record undoes the changes of its whole group."""
        while self._open_groups and is_over(self._open_groups[-1]):
            if (number := self._open_groups.pop()) in self._spoilt_groups:
                self._spoilt_groups.remove(number)
                for session in self._sessions:
                    session.undo_from(location_of(self._results.group(number)).first)
