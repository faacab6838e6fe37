"""What steps, checks and templates are told about the run and about sums."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from decimal import MAX_PREC, Context, Decimal
from pathlib import PurePosixPath
from typing import Any
from uuid import UUID

import msgspec

EXACT = Context(prec=MAX_PREC)  # the default context would round a sum at 28 digits


@dataclass(frozen=True)
class File:
    """One received input. Its id is the correlation id."""

    id: UUID
    name: str
    size: int
    received_at: datetime

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name.removesuffix(".gz")).stem


@dataclass(frozen=True)
class Run:
    """One pass of a file through one version of a pipeline."""

    id: UUID
    pipeline: str
    file: File
    sender: str
    started_at: datetime
    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    connections: Mapping[str, str] = field(default_factory=dict, repr=False)


class Totals(msgspec.Struct):
    """A number of records, and the sum of each `Sum` field over them."""

    count: int = 0
    sums: dict[str, Decimal] = {}

    def add(self, other: "Totals") -> None:
        self.count += other.count
        for name, value in other.sums.items():
            self.sums[name] = EXACT.add(self.sums.get(name, 0), value)
