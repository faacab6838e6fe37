"""The job `check`: once all chunks are in, runs the checks and fixes the run's outcome."""

from collections.abc import Iterable, Iterator
from contextlib import AsyncExitStack, closing
from itertools import chain

from streamapp.outbox.work import Work
from streamapp.pipeline.evaluate import evaluate
from streamapp.pipeline.judge import Outcome, judge
from streamapp.pipeline.ledger import Ledger
from streamapp.pipeline.rows import Verdict
from streamapp.store import sql
from streamapp.store.database import Connection
from streamapp.store.locks import held
from streamapp.store.results import StoredRun, add_page, held_hash
from streamapp.store.runs import RunRow
from streamapp.threads import in_thread
from streamapp.xml.chunk import Chunk


async def check(work: Work) -> None:
    row, pipeline, db = await work.run(), work.served.loaded.pipeline, work.engine.db
    if row.unreadable:
        await _keep_only_remains(work, row)
    spanning = [check for check in pipeline.file_checks if check.spans_files]
    async with AsyncExitStack() as resources:
        if spanning:
            await resources.enter_async_context(held(db, f"keys of {row.pipeline}"))

        def decide() -> tuple[Ledger, Outcome]:
            ledger = resources.enter_context(closing(Ledger(pipeline, work.as_run(row), StoredRun(db, row))))
            outcome = judge(ledger, row.root, [row.unreadable] if row.unreadable else [])
            if spanning:
                ledger.scratch.execute("CREATE TABLE to_hold (hash)")
                keys = (key for check in spanning for key in check.held_keys(ledger))
                for key in keys:
                    ledger.scratch.execute("INSERT INTO to_hold VALUES (?)", (held_hash(row.pipeline, *key),))
            return ledger, outcome

        ledger, outcome = await in_thread(decide)
        async with work.finish() as connection:
            if spanning and not row.plan.compares:
                await connection.execute(sql.results.release_keys, row.file_id)
                hashes = ((hash, row.file_id) for (hash,) in ledger.scratch.execute("SELECT * FROM to_hold"))
                await connection.copy_records_to_table("held_keys", records=hashes)
            await store_outcome(connection, row, outcome, ledger.verdicts(), ledger.overruled())


async def store_outcome(
    connection: Connection,
    row: RunRow,
    outcome: Outcome,
    verdicts: Iterator[Verdict],
    overruled: Iterable[tuple[int, list[tuple[int, int]]]],
) -> None:
    if first := next(verdicts, None):
        numbered = ((row.id, number, *verdict) for number, verdict in enumerate(chain([first], verdicts)))
        await connection.copy_records_to_table("verdicts", records=numbered)
        cuts = ((page, *zip(*ranges, strict=True)) for page, ranges in overruled)
        await connection.executemany(sql.results.overrule, cuts)
    counts = (outcome.records, outcome.accepted, outcome.reasons, outcome.rejection)
    await connection.execute(sql.runs.note_outcome, row.id, *counts, outcome)


async def _keep_only_remains(work: Work, row: RunRow) -> None:
    """No record of an unreadable file counts, whatever was stored before the fault showed."""
    remains = Chunk.unpack(await work.engine.db.value(sql.results.chunk, row.id, 0))
    arrival = await in_thread(evaluate, work.served.loaded.pipeline, work.as_run(row), remains)
    async with work.progress() as connection:
        await connection.execute(sql.results.discard, row.id)
        await add_page(connection, row.id, 0, arrival, failed=False)
