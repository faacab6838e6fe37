"""Takes XML through a pipeline object in memory."""

import asyncio
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from uuid import UUID

from streamapp.pipeline.evaluate import evaluate
from streamapp.pipeline.judge import Outcome, judge
from streamapp.pipeline.ledger import Ledger, place_of
from streamapp.pipeline.run import File, Run
from streamapp.pipeline.scratch import ScratchStore
from streamapp.render.renderer import drafts_of
from streamapp.threads import in_thread
from streamapp.xml.chunk import Chunk
from streamapp.xml.split import CHUNK_BYTES, Splitter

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
        return [violation for record in self.records for violation in place_of(record).violations]

    @property
    def rules(self):
        return [[violation.rule for violation in place_of(record).violations] for record in self.records]

    @property
    def rejected(self):
        return [place_of(record).first for record in self.records if place_of(record).rejected]


def process(pipeline, xml, chunk_bytes=CHUNK_BYTES, *, part_size=None, renderers=()):
    """Records and groups come back as checks and templates get them: restored from their rows."""
    data = xml.encode() if isinstance(xml, str) else xml
    return asyncio.run(in_thread(lambda: _process(pipeline, data, chunk_bytes, part_size, renderers)))


def _process(pipeline, data, chunk_bytes, part_size, renderers):
    splitter, rows, hashes = Splitter(pipeline.layout, chunk_bytes), [], []
    with closing(ScratchStore(lambda: iter([data]))) as store:
        for chunk in splitter.split([data]):
            for part in _parts(chunk, part_size):
                arrival = evaluate(pipeline, RUN, Chunk.unpack(chunk.pack()), part)
                store.add(chunk, arrival, drafts_of(renderers, pipeline, RUN, arrival))
                rows += arrival.records
                hashes += arrival.key_hashes
        with closing(Ledger(pipeline, RUN, store)) as ledger:
            outcome = judge(ledger, splitter.root)
            documents = {
                renderer.name: [b"".join(content) for _, content in renderer.documents(ledger, outcome)]
                for renderer in renderers
                if renderer.is_due(outcome)
            }
            records, groups = list(ledger.records()), list(ledger.groups())
    return Result(outcome, records, groups, rows, sorted(hashes), documents)


def _parts(chunk, size):
    starts = range(chunk.first, chunk.last + 1, size) if size else ()
    return [(start, min(start + size - 1, chunk.last)) for start in starts] or [None]
