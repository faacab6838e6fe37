"""One chunk's records as a template reads them, before the rest of the file is in."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from streamapp.pipeline.groups import group_rows, read_groups
from streamapp.pipeline.ledger import Ledger
from streamapp.pipeline.pipeline import Pipeline
from streamapp.pipeline.rows import Arrival
from streamapp.pipeline.run import Run
from streamapp.pipeline.scratch import ScratchStore
from streamapp.xml.chunk import Chunk


@contextmanager
def provisional_ledger(pipeline: Pipeline, run: Run, chunk: Chunk, arrival: Arrival) -> Iterator[Ledger]:
    """Its groups are the headers. Each ends with the chunk at the latest, and none has a verdict yet."""
    lasts = {context.number: context.last for context in chunk.closed}
    headers = group_rows(pipeline, read_groups(pipeline, chunk.headers))
    groups = [
        row._replace(last=lasts.get(row.number, chunk.last), violations=None) for row in reversed(headers)
    ]
    with closing(ScratchStore()) as store:
        store.add(chunk, arrival._replace(groups=groups))
        with closing(Ledger(pipeline, run, store)) as ledger:
            ledger.settle()
            yield ledger
