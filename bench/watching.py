"""How long a poll of known files takes, and how soon the first chunk output of a large file appears."""

import argparse
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any

from bench.inputs import payments
from bench.rig import Rig, Service, open_rig
from streamapp.config import Config, read_config
from streamapp.engine import load_pipelines, open_engine
from streamapp.ingest.watch import Watcher
from streamapp.store.migrate import migrate
from streamapp.threads import run_loop
from tests.partners.support import configure, connection
from tests.servers import openssh_server, s3_server
from tests.system.project import Project, until

_POLLS = 3
_EARLY = """
from streamapp import Output, Pipeline
from streamapp.presets import sepa

pipeline = Pipeline(
    "early",
    records=[sepa.Payment],
    steps={"VALIDATED": [sepa.valid_payment], "CALCULATED": [sepa.price]},
    checks=[sepa.declared_count, sepa.declared_sum],
    outputs={"result": Output(per="chunk")},
)
"""


@contextmanager
def _place(kind: str, project: Project, count: int) -> Iterator[tuple[dict[str, Any], str]]:
    """The connections and the source of a place with that many files."""
    names, folder = [f"{number:06}.xml" for number in range(count)], project / "in"
    if kind == "S3":
        with s3_server() as bucket, ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda name: bucket.put(f"in/{name}", b"<a/>"), names))
            yield {"there": connection(bucket)}, "there:/in/*.xml"
        return
    folder.mkdir()
    for name in names:
        (folder / name).write_text("<a/>")
    if kind == "folder":
        yield {}, "in/*.xml"
        return
    with openssh_server(folder) as server:
        yield {"there": connection(server)}, f"there:{server.base}/*.xml"


async def _polls(config: Config, source: str, count: int) -> str:
    """A file is downloaded by its job `receive` and by nothing else, so those jobs are what is counted."""
    async with open_engine(config, load_pipelines(config)) as engine:
        await migrate(engine.db)
        served, seconds = engine.served("known"), []
        await Watcher(engine, served, source).poll()
        assert len(await engine.db.fetch("DELETE FROM jobs RETURNING id")) == count
        restarted = Watcher(engine, served, source)
        for _ in range(1 + _POLLS):
            started = time.perf_counter()
            await restarted.poll()
            seconds.append(time.perf_counter() - started)
        downloads = await engine.db.value("SELECT count(*) FROM jobs")
    later = sorted(seconds[1:])[_POLLS // 2]
    return f"{seconds[0]:.2f} s after a restart, then {later:.2f} s; {downloads} downloads"


def poll_known_files(rig: Rig, kind: str, count: int) -> str:
    with rig.project() as project, _place(kind, project, count) as (connections, source):
        configure(project, connections, known={"use": "sepa", "source": source, "settle": 0})
        return run_loop(_polls(read_config(project / "streamapp.toml", project.environment), source, count))


def first_chunk_output(rig: Rig, transport: str, file: os.PathLike[str]) -> str:
    """From the run's start, which comes before its split is claimed."""
    with rig.project() as project:
        project.write("early.py", _EARLY)
        configure(project, early={"use": "early.py", "source": "inbox/*.xml", "outputs": {"result": "out/"}})
        (project / "inbox").mkdir()
        with closing(Service(rig, project, project.start("serve", transport))) as service:
            service.wait_until_started()
            dropped = time.time()
            os.link(file, project / "inbox/large.xml")
            outputs = until(lambda: list(project.folder.glob("out/large.result/[0-9]*.xml")), 600)
            appeared = min(path.stat().st_ctime for path in outputs)
            (run,) = project.query("SELECT started_at, records FROM runs")
    return (
        f"{appeared - run['started_at'].timestamp():.2f} s after the start of the split, "
        f"{appeared - dropped:.2f} s after the file's arrival; {run['records']:,} payments were read by then"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--payments", type=int, default=1_000_000)
    sizes = parser.parse_args()
    with open_rig() as rig:
        file = payments(rig.folder / "large.xml", sizes.payments).path
        for transport in ("--no-kafka", "--kafka"):
            result = first_chunk_output(rig, transport, file)
            print(f"First output of {sizes.payments:,} payments, {transport}: {result}", flush=True)
        for kind in ("folder", "SFTP", "S3"):
            result = poll_known_files(rig, kind, sizes.files)
            print(f"Poll of {sizes.files:,} known files, {kind}: {result}", flush=True)
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[1]:.1f}")


if __name__ == "__main__":
    main()
