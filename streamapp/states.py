"""The states of records and runs, and the transitions between them."""

from collections.abc import Sequence
from enum import StrEnum
from itertools import pairwise


class Stage(StrEnum):
    """Where a run is. A run with a dead letter keeps its stage and shows as FAILED."""

    PROCESSING = "PROCESSING"
    CHECKING = "CHECKING"
    RENDERING = "RENDERING"
    DELIVERING = "DELIVERING"
    COMPLETED = "COMPLETED"
    REJECTED = "REJECTED"
    SUPERSEDED = "SUPERSEDED"  # its rules were replaced in mid-run, and a new run took over


FAILED = "FAILED"
RUN_TRANSITIONS: dict[Stage, tuple[Stage, ...]] = {
    Stage.PROCESSING: (Stage.CHECKING, Stage.SUPERSEDED),
    Stage.CHECKING: (Stage.RENDERING, Stage.SUPERSEDED),
    Stage.RENDERING: (Stage.DELIVERING, Stage.SUPERSEDED),
    Stage.DELIVERING: (Stage.COMPLETED, Stage.REJECTED),
}
ENDED = tuple(stage for stage in Stage if stage not in RUN_TRANSITIONS)

BEFORE_STEPS = ("RECEIVED", "PERSISTED")
AFTER_STEPS = ("RENDERED", "COMPLETED")
RESERVED = (*BEFORE_STEPS, *AFTER_STEPS, "REJECTED", FAILED)


def record_transitions(step_states: Sequence[str]) -> set[tuple[str, str]]:
    """Every (old, new) that a record's history may hold, in a pipeline with these states of its own."""
    path = [*BEFORE_STEPS, *step_states, *AFTER_STEPS]
    return {
        *pairwise(path),
        *((state, "REJECTED") for state in ("PERSISTED", *step_states)),
        *((state, FAILED) for state in path[:-1]),
        *((FAILED, state) for state in path[:-1]),
    }
