"""The job `process`: takes a chunk, or a part of one, through the steps and stores its records."""

import copy
from collections.abc import Iterator
from contextlib import closing

from streamapp.deliver.documents import Documents
from streamapp.outbox.work import LostClaimError, Work
from streamapp.pipeline.evaluate import evaluate
from streamapp.pipeline.model import Record, Violation
from streamapp.pipeline.pipeline import Pipeline
from streamapp.pipeline.rows import Arrival
from streamapp.pipeline.steps import Step
from streamapp.render.provisional import provisional_ledger
from streamapp.store import sql
from streamapp.store.results import add_page
from streamapp.threads import in_thread
from streamapp.xml.chunk import Chunk


async def process(work: Work) -> None:
    row, detail, loaded = await work.run(), work.job.detail, work.served.loaded
    packed = work.payload or await work.engine.db.value(sql.results.chunk, row.id, detail["chunk"])
    if packed is None:
        raise LostClaimError
    run, given_up = work.as_run(row), "give_up" in detail

    def compute() -> Arrival:
        chunk = Chunk.unpack(packed)
        pipeline = _without_steps(loaded.pipeline) if given_up else loaded.pipeline
        arrival = evaluate(pipeline, run, chunk, (detail["first"], detail["last"]))
        for renderer in loaded.renderers.values():
            if renderer.output.per == "chunk" and arrival.last >= arrival.first and not given_up:
                with provisional_ledger(pipeline, run, chunk, arrival) as ledger:
                    for document in renderer.documents(ledger, None):
                        documents.add(renderer, document, arrival.first)
        return arrival

    with closing(Documents(work, row)) as documents:
        arrival = await in_thread(compute)
        async with work.finish() as connection:
            await add_page(connection, row.id, detail["chunk"], arrival, failed=given_up)
            for delivery in await documents.store(connection):
                await work.follow_with(connection, "deliver", row.pipeline, {"delivery": delivery})
            accepted = sum(tally.accepted.count for tally in arrival.summary.tallies)
            rejected = 0 if given_up else arrival.last - arrival.first + 1 - accepted
            await connection.execute(
                sql.runs.note_arrival, row.id, accepted, rejected, arrival.summary.reasons
            )


def _without_steps(pipeline: Pipeline) -> Pipeline:
    """For a dead record that the run goes on without: it is read, counted and named in the receipt."""

    def not_processed(_: Record) -> Iterator[Violation]:
        yield Violation("technical-failure", "The record could not be processed, for a technical reason.")

    bare = copy.copy(pipeline)
    bare.steps = {"FAILED": [Step(not_processed)]}
    return bare
