"""A made-up run, on which name patterns and templates are tried before a real file depends on them."""

import copy
from collections import deque
from collections.abc import Mapping
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from typing import Any

from streamapp.core.ids import uuid7
from streamapp.formats.xml.chunk import HOLDER, Chunk, Span
from streamapp.pipeline.model import Violation
from streamapp.pipeline.pipeline import Pipeline
from streamapp.pipeline.run import File, Run
from streamapp.pipeline.shape import Shape
from streamapp.runtime.checks import Outcome
from streamapp.runtime.evaluate import tally
from streamapp.runtime.locations import Location
from streamapp.runtime.render.renderer import Renderer
from streamapp.runtime.results import RunResults
from streamapp.runtime.rows import ChunkResult, GroupRow, RecordRow, Summary, violations_json
from streamapp.runtime.scratch import ScratchStore

_TIME = datetime(2000, 1, 1, tzinfo=UTC)
_VALUES = {str: "1", int: 1, Decimal: Decimal(1), bool: True, date: _TIME.date(), datetime: _TIME}


def made_up_run(pipeline: str, settings: Mapping[str, Any], sender: str = "sender") -> Run:
    now = datetime.now(UTC)
    return Run(uuid7(), pipeline, File(uuid7(), "a.xml", 1, now), sender, now, settings)


def made_up(pipeline: Pipeline, shape: Shape) -> Any:
    """An object with a value in every field, inside groups of the same sort."""
    made: Any = object.__new__(shape.cls)
    for field in shape.fields:
        if field.is_rest:
            value: Any = {"path": ["1"]}
        elif field.is_part:
            value = made_up(pipeline, shape.parts[field.name])
        else:
            value = next(iter(field.type)) if issubclass(field.type, Enum) else _VALUES[field.type]
        setattr(made, field.name, [value] if field.is_list else value)
    for link in shape.links:
        outer = pipeline.groups[link.type.__name__]
        setattr(made, link.name, None if outer is shape else made_up(pipeline, outer))
    made.__location__ = Location(1, 1, 0, 0, (), False)
    return made


def dry_render(renderer: Renderer, pipeline: Pipeline, run: Run) -> None:
    """Renders one accepted and one rejected record of each class. Made-up values would pass no schema."""
    output = copy.copy(renderer.output)
    output.xsd = output.where = None  # a condition might leave nothing to render
    with closing(ScratchStore()) as store:
        store.add(*_made_up_chunk(pipeline))
        with closing(RunResults(pipeline, run, store)) as results:
            results.update_counts()
            accepted = results.counts().accepted
            outcome = Outcome(results.count, accepted.count, accepted.sums, {}, [], None)
            unchecked = Renderer(renderer.name, output, pipeline)
            for document in unchecked.documents(results, None if output.per == "chunk" else outcome):
                deque(document.content, maxlen=0)


def _made_up_chunk(pipeline: Pipeline) -> tuple[Chunk, ChunkResult]:
    shapes = sorted(pipeline.groups.values(), key=lambda shape: _depth(pipeline, shape))
    innermost, count = len(shapes), 2 * len(pipeline.records)
    groups = [
        GroupRow(number, number - 1, 1, count, shape.name, shape.write([made_up(pipeline, shape)])[0], None)
        for number, shape in enumerate(shapes, 1)
    ]
    records, rows = [], list[RecordRow]()
    for shape in pipeline.records.values():
        for found in ([], [Violation("made-up", "A made-up violation.")]):
            records.append(record := made_up(pipeline, shape))
            stored = (shape.write([record])[0], violations_json(found))
            rows.append(RecordRow(len(records), innermost, shape.name, 0, bool(found), *stored))
    spans = [Span(kind, innermost, 2) for kind in pipeline.records]
    summary = Summary(tally(pipeline.records, spans, records, [not row.rejected for row in rows]), {})
    chunk = Chunk(1, 1, f'<file {HOLDER}="">{"<record/>" * count}</file>'.encode(), spans, [], [])
    return chunk, ChunkResult(1, count, summary, rows, groups[::-1], [], [])


def _depth(pipeline: Pipeline, shape: Shape) -> int:
    outer = (pipeline.groups[link.type.__name__] for link in shape.links)
    return 1 + max((_depth(pipeline, other) for other in outer if other is not shape), default=0)
