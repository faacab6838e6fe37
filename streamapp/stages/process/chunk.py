"""The job `process`: takes a chunk, or a part of one, through the steps and stores its records.

At a fork it leaves the records to the branches. A job with `fork` in its detail merges their answers.
"""

import copy
from collections.abc import Iterator
from contextlib import closing

from streamapp.core import heap
from streamapp.formats.xml.chunk import Chunk
from streamapp.jobs.job import job_kind
from streamapp.jobs.work import Work
from streamapp.pipeline.forks import Fork
from streamapp.pipeline.model import Record, Violation
from streamapp.pipeline.pipeline import Pipeline
from streamapp.pipeline.steps import Step
from streamapp.runtime.evaluate import Evaluation, joined
from streamapp.runtime.flow import provisional_documents
from streamapp.runtime.merge import Answer, Checkpoint
from streamapp.runtime.render.fallbacks import Fallbacks
from streamapp.runtime.render.renderer import drafts_of
from streamapp.runtime.rows import ChunkResult
from streamapp.stages.deliver.documents import DocumentSpool
from streamapp.stages.deliver.send import DeliverDetail
from streamapp.stages.process.fork import ProcessDetail, leave_fork, open_fork
from streamapp.stages.process.inline import InlineResult, finish_inline
from streamapp.stages.process.parts import in_parts_if_slow
from streamapp.store import sql
from streamapp.store.database import Connection
from streamapp.store.pipelined import for_each
from streamapp.store.results import add_page, add_rows, new_page_ids
from streamapp.store.runs import RunRow

_Result = ChunkResult | tuple[Fork, list[str], bytes]  # or what opens a fork


@job_kind(ProcessDetail, role="process", topic="chunks")
async def process(work: Work[ProcessDetail]) -> None:
    detail, db = work.job.detail, work.engine.db
    row = RunRow.of(await work.row_together(sql.runs.get_each, work.job.run_id))
    packed = work.payload or await _stored_chunk(work)
    async with in_parts_if_slow(work):
        with closing(DocumentSpool(work, row)) as documents:
            processing = _Processing(work, row, documents)
            if detail.fork is not None and not detail.give_up:
                await processing.fetch_answers()
            result = await work.compute(processing.compute, packed)
            for path, count in processing.fallbacks.counts.items():
                await db.execute(sql.fallbacks.add, row.pipeline, path, count)
            await work.finish_together(_store, (processing, result))


async def _stored_chunk(work: Work[ProcessDetail]) -> bytes:
    if work.job.detail.small:
        row = await work.row_together(sql.results.first_chunks, work.job.run_id)
    else:
        row = await work.row(sql.results.chunk, work.job.run_id, work.job.detail.chunk)
    return bytes(row["data"])


async def _store(connection: Connection, results: list[tuple["_Processing", _Result]]) -> None:
    pages = iter(await new_page_ids(connection, len(results)))
    await for_each(connection, results, lambda own, each: each[0].store(own, each[1], next(pages)))


class _Processing:
    def __init__(self, work: Work[ProcessDetail], row: RunRow, documents: DocumentSpool) -> None:
        self._work, self._row, self._run, self._detail = work, row, work.as_run(row), work.job.detail
        self._documents = documents
        self._forked: tuple[bytes, list[Answer]] | None = None
        self._inline: InlineResult | None = None
        self._drafts: dict[str, bytes] = {}
        self.fallbacks = Fallbacks()

    async def fetch_answers(self) -> None:
        db, detail = self._work.engine.db, self._detail
        answers = await db.fetch(sql.forks.answers, detail.fork, detail.first, detail.last)
        self._forked = await db.value(sql.forks.checkpoint, detail.fork), [Answer(*row) for row in answers]

    def compute(self, packed: bytes) -> _Result:
        chunk, loaded, run, detail = Chunk.unpack(packed), self._work.served.loaded, self._run, self._detail
        heap.make_room(len(detail.positions))
        pipeline = _without_steps(loaded.pipeline) if detail.give_up else loaded.pipeline
        if self._forked:
            checkpoint, answers = self._forked
            evaluation = joined(
                pipeline, run, chunk, Checkpoint.unpack(checkpoint), answers, detail.positions
            )
        else:
            evaluation = Evaluation(pipeline, run, chunk, detail.first, detail.last)
        if fork := evaluation.advance():
            return fork, evaluation.needed(fork), evaluation.checkpoint().pack()
        result = evaluation.chunk_result()
        if result.records and not detail.give_up:
            for renderer, document in provisional_documents(loaded, run, chunk, result):
                self._documents.add(renderer, document, result.first)
            self._inline = finish_inline(
                self._work, self._row, chunk, result, self._documents, self.fallbacks
            )
            if not self._inline:
                self._drafts = drafts_of(loaded.renderers.values(), pipeline, run, result, self.fallbacks)
        return result

    async def store(self, connection: Connection, result: _Result, page: int) -> None:
        row, detail = self._row, self._detail
        if detail.fork is not None:
            await leave_fork(self._work, connection)
        if not isinstance(result, ChunkResult):
            await open_fork(self._work, connection, *result)
            return
        await add_page(connection, page, row.id, detail.chunk, result, failed=detail.give_up)
        if self._inline:
            await self._inline.store(connection, page)
            return
        await add_rows(connection, "drafts", [(row.id, page, *draft) for draft in self._drafts.items()])
        for delivery in await self._documents.store(connection):
            await self._work.follow_with(connection, DeliverDetail(delivery=delivery))
        accepted = sum(tally.accepted.count for tally in result.summary.tallies)
        rejected = 0 if detail.give_up else len(detail.positions) - accepted
        await connection.execute(sql.runs.add_counts, row.id, accepted, rejected, result.summary.reasons)


def _without_steps(pipeline: Pipeline) -> Pipeline:
    """For a dead record that the run goes on without: it is read, counted and named in the receipt."""

    def not_processed(_: Record) -> Iterator[Violation]:
        yield Violation("technical-failure", "The record could not be processed, for a technical reason.")

    bare = copy.copy(pipeline)
    bare.steps = {"FAILED": [Step(not_processed)]}
    return bare
