"""The same content, the second time."""

from uuid import UUID

import pytest
from lxml import etree

from streamapp.core.ids import uuid7
from tests.operations.support import DOUBLE_FEE, SETTLE, findings, hurry, listing, run, serve
from tests.service import items
from tests.service.project import until

# Gives ids and times of tomorrow to what is stored, as if the clock had stepped back a day since.
CLOCK_WAS_AHEAD = """
import time
real = time.time_ns
time.time_ns = lambda: real() + 86_400 * 10**9 * __import__("os").path.exists("ahead")
"""


@pytest.mark.slow_with(False, "acme/a.xml")
@pytest.mark.slow_with(True, "a.xml")
@pytest.mark.parametrize("compared", [False, True])
@pytest.mark.parametrize(("source", "path"), [("inbox/*", "a.xml"), ("inbox/{sender}/*", "acme/a.xml")])
def test_a_file_that_run_has_had_is_one_file_and_delivered_once(project, compared, source, path):
    items.set_up(project, settings=SETTLE)
    project.write("streamapp.toml", (project / "streamapp.toml").read_text().replace("inbox/*", source))
    project.write("a.xml", items.lot(12))
    run(project, "a.xml")
    if compared:
        project.cli("replay", "a.xml", "--diff", "--workers", 1)
    serve(project)
    project.write(f"inbox/{path}", items.lot(12))
    until(lambda: (project / "processed/a.xml").exists() and (project / "out/a.result.xml").exists())
    project.wait_until_idle()
    assert project.query("SELECT sender, state FROM file_status") == [
        {"sender": path.rpartition("/")[0], "state": "COMPLETED"}
    ]
    assert project.value("SELECT count(*) FROM items.item") == 12

    project.write(f"inbox/{path}", items.lot(12))
    project.wait_for("a.xml", "DUPLICATE")
    assert listing(project / "out") == ["a.receipt.xml", "a.result.xml"]
    run(project, "a.xml")
    assert project.value("SELECT count(*) FROM items.item_delivered") == 11
    assert findings(project) == []


@pytest.mark.slow_with("--no-kafka", "skip")
@pytest.mark.slow_with("--kafka", "process")
@pytest.mark.slow_with("--kafka", "reject")
@pytest.mark.parametrize(
    ("duplicates", "state", "outputs"),
    [
        ("skip", "DUPLICATE", []),
        ("reject", "REJECTED", ["receipt"]),
        ("process", "COMPLETED", ["receipt", "result"]),
    ],
)
def test_a_then_b_then_a(project, transport, duplicates, state, outputs):
    items.set_up(project, settings=f'{SETTLE}duplicates = "{duplicates}"\n')
    serve(project, transport)
    for name, lot, expected in (("1", "a", "COMPLETED"), ("2", "b", "COMPLETED"), ("3", "a", state)):
        project.write(f"inbox/{name}.xml", items.lot(12, lot))
        project.wait_for(f"{name}.xml", expected)
    assert [name.split(".")[1] for name in listing(project / "out") if name.startswith("3")] == outputs
    if duplicates == "reject":
        receipt = etree.tostring(etree.parse(project / "out/3.receipt.xml"), encoding="unicode")
        assert "duplicate-file" in receipt
        assert "The same content came before, as 1.xml." in receipt
    assert findings(project) == []


def test_a_later_run_is_current_after_the_clock_has_stepped_back(project):
    items.set_up(project, CLOCK_WAS_AHEAD)
    hurry(project)
    project.write("a.xml", items.lot(3))
    project.write("ahead", "")
    run(project, "a.xml")
    (project / "ahead").unlink()

    items.set_up(project, DOUBLE_FEE)
    project.cli("replay", "a.xml", "--workers", 1)
    assert str(project.value("SELECT fee FROM items.item WHERE position = 1")) == "0.0250"
    assert findings(project) == []

    # What format 1 was left with: the later run has the lower id and the earlier times.
    first, second = (row["id"] for row in project.query("SELECT id FROM runs ORDER BY id"))
    older = UUID(int=first.int - 1)
    project.query("UPDATE pages SET run_id = $1 WHERE run_id = $2", older, second)
    times = "started_at = started_at - interval '1 day', ended_at = ended_at - interval '1 day'"
    project.query(f"UPDATE runs SET id = $1, {times} WHERE id = $2", older, second)
    project.query("UPDATE files SET current_run = $1", first)
    assert "when the clock had stepped back" in str(findings(project)[0])


def test_an_id_sorts_behind_one_from_the_future():
    future = UUID(int=uuid7().int + (1000 << 80))
    assert uuid7() < future < uuid7(after=future)
    assert uuid7(after=future).version == 7


# Small files reach a worker in any order.
SECOND_LOT_WAITS = """
import os, time
lots = []

def wait(item: Item):
    lots.append(item.lot.name)
    while item.lot.name != lots[0] and os.path.exists("wait"):
        time.sleep(0.02)

steps["WAITED"] = [wait]
"""


@pytest.mark.slow
def test_a_purge_during_a_replay_is_named(project):
    items.set_up(project, SECOND_LOT_WAITS)
    for name in "ab":
        project.write(f"{name}.xml", items.lot(3, name))
    run(project, "a.xml", "b.xml")
    project.write("wait", "")
    command = project.start("replay", "a.xml", "b.xml", "--diff", "--workers", 1)
    until(lambda: project.value("SELECT count(*) FROM runs WHERE ended_at IS NOT NULL") == 3)
    second = project.value("SELECT file_name FROM runs WHERE ended_at IS NULL")
    (first,) = {"a.xml", "b.xml"} - {second}
    assert project.json("purge", "--records", "0s")[0]["records"] == 1
    (project / "wait").unlink()

    assert command.process.wait(60) == 1
    assert f"{first}: PURGED" in command.output
    assert f"{second}: no record changes" in command.output
    assert "Traceback" not in command.output
