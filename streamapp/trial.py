"""Takes a file through a pipeline with no server: the code of a real run, with nothing stored."""

import asyncio
import os
from collections.abc import Iterator, Mapping
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from streamapp import names
from streamapp.ids import uuid7
from streamapp.loader import Loaded, load
from streamapp.pipeline.evaluate import evaluate
from streamapp.pipeline.judge import Outcome, judge
from streamapp.pipeline.ledger import Ledger
from streamapp.pipeline.model import Violation
from streamapp.pipeline.run import File, Run
from streamapp.pipeline.scratch import ScratchStore
from streamapp.render.provisional import provisional_ledger
from streamapp.render.renderer import Renderer
from streamapp.report import Report
from streamapp.threads import in_thread
from streamapp.xml.parser import BadFileError
from streamapp.xml.split import CHUNK_BYTES, Splitter


def try_file(
    pipeline: str | Path,
    file: str | Path,
    *,
    out: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Report:
    """What `streamapp try` does for one file, for a pipeline's own tests."""
    trial = Trial(load(str(pipeline), settings), Path(file), Path(out) if out else None)
    return asyncio.run(in_thread(trial.run))


class Trial:
    def __init__(
        self,
        loaded: Loaded,
        path: Path,
        out: Path | None,
        *,
        stem: str | None = None,
        chunk_bytes: int = CHUNK_BYTES,
        connections: Mapping[str, str] | None = None,
    ) -> None:
        self._loaded, self._path, self._out, self._chunk_bytes = loaded, path, out, chunk_bytes
        now = datetime.now(UTC)
        file = File(uuid7(), names.shown(path.name), path.stat().st_size, now)
        self._run = Run(uuid7(), loaded.pipeline.name, file, "", now, loaded.settings, connections or {})
        self._stem = names.literal(names.safe(stem or file.stem))
        self._written: dict[str, str] = {}

    def run(self) -> Report:
        """Blocks, and must be called under `in_thread`."""
        pipeline = self._loaded.pipeline
        with closing(ScratchStore(self._read)) as store:
            splitter, unreadable = Splitter(pipeline.layout, self._chunk_bytes), []
            try:
                for chunk in splitter.split(self._read()):
                    arrival = evaluate(pipeline, self._run, chunk)
                    store.add(chunk, arrival)
                    for renderer in self._loaded.renderers.values():
                        if renderer.output.per == "chunk" and arrival.records:
                            with provisional_ledger(pipeline, self._run, chunk, arrival) as ledger:
                                self._write(renderer, ledger, None, arrival.first)
            except BadFileError as error:
                unreadable = [Violation(error.rule, str(error))]
                store.clear()
                remains = splitter.remains()
                store.add(remains, evaluate(pipeline, self._run, remains))
            with closing(Ledger(pipeline, self._run, store)) as ledger:
                outcome = judge(ledger, splitter.root, unreadable)
                for renderer in self._loaded.renderers.values():
                    if renderer.is_due(outcome):
                        self._write(renderer, ledger, outcome)
        report = Report.of(self._run.file.name, outcome)
        report.outputs = self._written
        return report

    def _read(self) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            yield from iter(partial(file.read, 2**20), b"")

    def _write(self, renderer: Renderer, ledger: Ledger, outcome: Outcome | None, position: int = 0) -> None:
        """Without a folder the documents are still rendered, so that a broken template shows."""
        for record, content in renderer.documents(ledger, outcome):
            if self._out is None:
                for _ in content:
                    pass
                continue
            pattern = names.in_folder(
                names.literal(str(self._out)), self._stem, renderer.name, renderer.output
            )
            values = names.output_values(self._run, renderer.name, record=record, position=position)
            path = Path(names.fill(pattern, values))
            _replace(path, content)
            self._written[renderer.name] = str(path if renderer.output.per == "file" else path.parent)


def _replace(path: Path, content: Iterator[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid7()}.tmp")
    try:
        with temporary.open("wb") as file:
            file.writelines(content)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
