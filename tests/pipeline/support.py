"""Takes XML through a pipeline object in memory."""

import asyncio
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from uuid import UUID

from streamapp.core.threads import in_thread
from streamapp.formats.xml.chunk import Chunk
from streamapp.formats.xml.split import CHUNK_BYTES, Splitter
from streamapp.pipeline.run import File, Run
from streamapp.runtime.checks import Outcome, run_checks
from streamapp.runtime.evaluate import evaluate
from streamapp.runtime.locations import location_of
from streamapp.runtime.render.renderer import drafts_of
from streamapp.runtime.results import RunResults
from streamapp.runtime.scratch import ScratchStore

NOW = datetime(2026, 1, 2, tzinfo=UTC)
RUN = Run(UUID(int=1), "test", File(UUID(int=2), "in.xml", 0, NOW), "acme", NOW, {"limit": 5})


@dataclass
class Result:
    outcome: Outcome
    records: list
    groups: list
    rows: list
    key_hashes: list
    documents: dict

    def values(self, name):
        return [getattr(record, name) for record in self.records]

    @property
    def violations(self):
        return [violation for record in self.records for violation in location_of(record).violations]

    @property
    def rules(self):
        return [[violation.rule for violation in location_of(record).violations] for record in self.records]

    @property
    def rejected(self):
        return [location_of(record).first for record in self.records if location_of(record).rejected]


def process(pipeline, xml, chunk_bytes=CHUNK_BYTES, *, part_size=None, renderers=()):
    """Records and groups come back as checks and templates get them: restored from their rows."""
    data = xml.encode() if isinstance(xml, str) else xml
    return asyncio.run(in_thread(lambda: _process(pipeline, data, chunk_bytes, part_size, renderers)))


def _process(pipeline, data, chunk_bytes, part_size, renderers):
    splitter, rows, hashes = Splitter(pipeline.layout, chunk_bytes), [], []
    with closing(ScratchStore(lambda: iter([data]))) as store:
        for chunk in splitter.split([data]):
            for part in _parts(chunk, part_size):
                chunk_result = evaluate(pipeline, RUN, Chunk.unpack(chunk.pack()), part)
                store.add(chunk, chunk_result, drafts_of(renderers, pipeline, RUN, chunk_result))
                rows += chunk_result.records
                hashes += chunk_result.key_hashes
        with closing(RunResults(pipeline, RUN, store)) as results:
            outcome = run_checks(results, splitter.root)
            documents = {
                renderer.name: [b"".join(each.content) for each in renderer.documents(results, outcome)]
                for renderer in renderers
                if renderer.is_due(outcome)
            }
            records, groups = list(results.records()), list(results.groups())
    return Result(outcome, records, groups, rows, sorted(hashes), documents)


def _parts(chunk, size):
    starts = range(chunk.first, chunk.last + 1, size) if size else ()
    return [(start, min(start + size - 1, chunk.last)) for start in starts] or [None]
