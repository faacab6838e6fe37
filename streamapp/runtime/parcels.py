"""A parcel: some accepted records of one page, with their groups, as they wait for a batch.

It names its classes and fields, so that it can be read after the pipeline's code has changed.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal, localcontext
from itertools import chain, groupby
from operator import attrgetter

import cramjam
import msgspec

from streamapp.errors import StreamappError
from streamapp.pipeline.pipeline import Pipeline
from streamapp.pipeline.run import EXACT, Totals
from streamapp.runtime.outlines import Outline
from streamapp.runtime.positions import Positions
from streamapp.runtime.results import RunResults
from streamapp.runtime.row_columns import columns_at
from streamapp.runtime.rows import GroupRow, RecordRow


class MisfitError(Exception):
    """Today's classes cannot read the waiting record at `position`."""

    def __init__(self, position: int, cause: StreamappError) -> None:
        self.position, self.cause = position, cause


class Parcel(msgspec.Struct):
    outlines: dict[str, Outline]
    rows: list[RecordRow]
    groups: dict[int, GroupRow]
    tallies: list[Totals] = []  # of each of the `spans`, once they are counted

    @classmethod
    def of(cls, results: RunResults, rows: list[RecordRow]) -> "Parcel":
        groups: dict[int, GroupRow] = {}
        for number in {row.group for row in rows}:
            while number and number not in groups:
                groups[number] = results.group_row(number)
                number = groups[number].parent
        shapes = results.pipeline.records | results.pipeline.groups
        kinds = {row.kind for row in rows} | {group.kind for group in groups.values()}
        return cls({kind: Outline.of(shapes[kind]) for kind in kinds}, rows, groups)

    @classmethod
    def merged(cls, parcels: Sequence["Parcel"]) -> "Parcel":
        """Parcels of one page, as one in the order of the file."""
        if len(parcels) == 1:
            return parcels[0]
        rows = sorted(chain.from_iterable(parcel.rows for parcel in parcels), key=attrgetter("position"))
        by_group = defaultdict[int, Totals](Totals)
        for own, totals in chain.from_iterable(parcel.spans() for parcel in parcels):
            by_group[own[0].group].add(totals)
        tallies = [by_group[group] for group, _ in groupby(rows, key=attrgetter("group"))]
        return cls(
            {kind: outline for parcel in parcels for kind, outline in parcel.outlines.items()},
            rows,
            {number: group for parcel in parcels for number, group in parcel.groups.items()},
            tallies if len(tallies) == len(by_group) else [],  # or a group goes on after an inner one
        )

    def pack(self) -> bytes:
        self.spans()  # so that whoever unpacks it need not count
        return bytes(cramjam.zstd.compress(msgspec.msgpack.encode(self), level=1))

    @staticmethod
    def unpack(packed: bytes) -> "Parcel":
        return msgspec.msgpack.decode(memoryview(cramjam.zstd.decompress(packed)), type=Parcel)

    def only(self, positions: Positions) -> "Parcel":
        return self.with_rows([row for row in self.rows if row.position in positions])

    def with_rows(self, rows: list[RecordRow]) -> "Parcel":
        groups = {group.number: group for own in {row.group for row in rows} for group in self.around(own)}
        return Parcel(self.outlines, rows, groups)

    def around(self, number: int) -> Iterator[GroupRow]:
        """The group with this number, and those around it."""
        while number:
            yield self.groups[number]
            number = self.groups[number].parent

    def spans(self) -> list[tuple[list[RecordRow], Totals]]:
        """Consecutive records of one group, with their totals."""
        spans = [list(alike) for _, alike in groupby(self.rows, key=attrgetter("group"))]
        self.tallies = self.tallies or list(map(self._count, spans))
        return list(zip(spans, self.tallies, strict=True))

    def totals(self) -> Totals:
        totals = Totals()
        for _, own in self.spans():
            totals.add(own)
        return totals

    def for_pipeline(self, pipeline: Pipeline) -> "Parcel":
        """With the rows as today's classes read them. Raises MisfitError."""
        today = pipeline.records | pipeline.groups
        if all(kind in today and Outline.of(today[kind]) == old for kind, old in self.outlines.items()):
            return self
        successors = {
            kind: old.successor(kind, pipeline.records if old.is_record else pipeline.groups)
            for kind, old in self.outlines.items()
        }

        def nearest(number: int) -> int:
            return next((group.number for group in self.around(number) if successors[group.kind]), 0)

        rows, groups = [], dict[int, GroupRow]()
        for row in self.rows:
            try:
                if (shape := successors[row.kind]) is None:
                    hint = "Bring back a class with that name or its path."
                    raise StreamappError(f"Its class {row.kind} is gone.", hint=hint)
                fields = self.outlines[row.kind].converted(row.fields, shape)
                for old in self.around(row.group):
                    if old.number not in groups and (outer := successors[old.kind]):
                        own = self.outlines[old.kind].converted(old.fields, outer)
                        groups[old.number] = old._replace(
                            kind=outer.name, fields=own, parent=nearest(old.parent)
                        )
            except StreamappError as error:
                raise MisfitError(row.position, error) from None
            rows.append(
                msgspec.structs.replace(row, kind=shape.name, fields=fields, group=nearest(row.group))
            )
        return Parcel({kind: Outline.of(shape) for kind, shape in today.items()}, rows, groups)

    def _count(self, rows: list[RecordRow]) -> Totals:
        totals = Totals()
        for kind, alike in groupby(rows, key=attrgetter("kind")):
            outline, own = self.outlines[kind], list(alike)
            columns = columns_at(own, {outline.fields.index(name): Decimal | None for name in outline.sums})
            with localcontext(EXACT):
                sums = [sum(filter(None, column), Decimal(0)) for column in columns.values()]
            totals.add(Totals(len(own), dict(zip(outline.sums, sums, strict=True))))
        return totals
