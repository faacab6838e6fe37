"""The job `process`: takes a chunk, or a part of one, through the steps and stores its records.

At a fork it stops and leaves the records to the branches. A job with `fork` in its detail is their join.
"""

import copy
from collections.abc import Iterator
from contextlib import closing

from streamapp.deliver.documents import Documents
from streamapp.outbox.work import LostClaimError, Work
from streamapp.pipeline.evaluate import Evaluation, joined
from streamapp.pipeline.forks import Fork
from streamapp.pipeline.merge import Answer, Checkpoint
from streamapp.pipeline.model import Record, Violation
from streamapp.pipeline.pipeline import Pipeline
from streamapp.pipeline.rows import Arrival
from streamapp.pipeline.steps import Step
from streamapp.process.fork import leave_fork, open_fork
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
    first, last, joins = detail["first"], detail["last"], "fork" in detail
    if joins and not given_up:
        checkpoint = await work.engine.db.value(sql.forks.checkpoint, detail["fork"])
        answers = [
            Answer(*a) for a in await work.engine.db.fetch(sql.forks.answers, detail["fork"], first, last)
        ]

    def compute() -> Arrival | tuple[Fork, list[str], bytes]:
        chunk = Chunk.unpack(packed)
        pipeline = _without_steps(loaded.pipeline) if given_up else loaded.pipeline
        if joins and not given_up:
            evaluation = joined(
                pipeline, run, chunk, Checkpoint.unpack(checkpoint), answers, range(first, last + 1)
            )
        else:
            evaluation = Evaluation(pipeline, run, chunk, first, last)
        if fork := evaluation.advance():
            return fork, evaluation.needed(fork), evaluation.checkpoint().pack()
        arrival = evaluation.arrival()
        for renderer in loaded.renderers.values():
            if renderer.output.per == "chunk" and arrival.last >= arrival.first and not given_up:
                with provisional_ledger(pipeline, run, chunk, arrival) as ledger:
                    for document in renderer.documents(ledger, None):
                        documents.add(renderer, document, arrival.first)
        return arrival

    with closing(Documents(work, row)) as documents:
        arrival = await in_thread(compute)
        async with work.finish() as connection:
            if joins:
                await leave_fork(work, connection)
            if not isinstance(arrival, Arrival):
                await open_fork(work, connection, *arrival)
                return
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
