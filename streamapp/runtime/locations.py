"""Where a restored record comes from: its run, and its place in the file."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from uuid import UUID

import msgspec

from streamapp.pipeline.model import Violation
from streamapp.pipeline.run import Run


class Location(msgspec.Struct, gc=False):
    """Where a restored record or group stands in its file. For a record, `first` is its position."""

    first: int
    last: int
    number: int  # the group's own number, or the record's innermost group
    parent: int
    violations: Sequence[Violation]
    rejected: bool
    held: bool = False


class Source(NamedTuple):
    """The run that has accepted a record."""

    file_id: UUID
    file_name: str
    sender: str
    run_id: UUID

    @classmethod
    def of(cls, run: Run) -> "Source":
        return cls(run.file.id, run.file.name, run.sender, run.id)


def location_of(item: Any) -> Location:
    """For a record or group that came from `RunResults`."""
    location: Location = item.__location__
    return location
