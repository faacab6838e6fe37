"""`keep` and `purge`."""

import asyncio

import pytest
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from streamapp.core import faults
from streamapp.core.config import Duration, Keep
from streamapp.errors import UsageError
from streamapp.jobs.messages import record_unreadable
from streamapp.operations import retention
from streamapp.operations.actors import at_terminal
from streamapp.operations.replay import replay
from streamapp.operations.resend import resend
from streamapp.operations.stories import story_of
from streamapp.store.migrate import migrate
from tests.operations.support import BREAKABLE, SETTLE, findings, hurry, run, serve, with_engine
from tests.service import items
from tests.service.project import until

KEEP = 'keep = { xml = "90d", records = "1y" }\n'


def age(project, name, days):
    back = f"interval '{days} days'"
    project.query(f"UPDATE files SET received_at = received_at - {back} WHERE name = $1", name)
    project.query(f"UPDATE runs SET ended_at = ended_at - {back} WHERE file_name = $1", name)


def tables_in_use(project):
    tables = project.query("SELECT tablename FROM pg_tables WHERE schemaname = 'streamapp'")
    return {name for row in tables if project.query(f"SELECT FROM {(name := row['tablename'])} LIMIT 1")}


def test_xml_goes_first_then_records_and_never_an_open_run(project):
    items.set_up(project, BREAKABLE, KEEP)
    hurry(project)
    days = {"young.xml": 89, "middle.xml": 91, "old.xml": 400, "open.xml": 400}
    for name in days:
        project.write(name, items.lot(40, name))
    project.write("broken/open.xml", "")
    run(project, *days, status=1)
    for name in days:
        age(project, name, days[name])
    middle = project.wait_for("middle.xml")

    counts = [{"pipeline": "items", "xml": 2, "records": 1}]
    assert project.json("purge", "--dry-run") == counts
    assert project.json("purge") == counts
    states = {row["name"]: row["state"] for row in project.query("SELECT * FROM file_status")}
    assert states == dict(zip(days, ["COMPLETED", "COMPLETED", "PURGED", "FAILED"], strict=True))
    with_chunks = project.query("SELECT DISTINCT file_name FROM runs JOIN chunks ON run_id = runs.id")
    assert {row["file_name"] for row in with_chunks} == {"young.xml", "open.xml"}
    assert project.value("SELECT count(DISTINCT id) FROM blobs") == 4  # two files, a result and a receipt
    assert project.value("SELECT count(*) FROM items.item") == 80
    story = with_engine(project, lambda engine: story_of(engine.db, middle["run_id"], 3))
    assert (story.state, story.xml) == ("COMPLETED", None)
    with pytest.raises(UsageError, match="purged"):
        with_engine(
            project, lambda engine: replay(engine, middle["id"], at_terminal(), deliver=False, compare=False)
        )
    with pytest.raises(UsageError, match="purged"):
        with_engine(project, lambda engine: resend(engine, middle["id"], None, at_terminal()))
    assert findings(project) == []

    run(project, "middle.xml", "old.xml")  # known content brings its XML back, and is young again
    assert project.json("purge") == [{"pipeline": "items", "xml": 0, "records": 0}]
    assert project.value("SELECT count(*) FROM files") == 4
    assert findings(project) == []


@pytest.mark.slow
def test_a_purge_that_dies_between_batches_is_finished_by_the_next(project, monkeypatch):
    items.set_up(project, 'checks.append(Unique("amount", per="pipeline"))')
    hurry(project)
    for name in "abc":
        project.write(f"in/{name}.xml", items.lot(70, name))
    run(project, "in")
    assert {"verdicts", "groups", "chunks", "deliveries", "blobs"} <= tables_in_use(project)
    for size in ("_FILES_AT_ONCE", "_CHUNKS_AT_ONCE", "_ROWS_AT_ONCE"):
        monkeypatch.setattr(retention, size, 2)
    keeps = {"items": Keep(xml=Duration(0), records=Duration(0))}

    def die(point):
        raise ConnectionError(point)

    with monkeypatch.context() as patch:
        patch.setattr(faults, "hooks", [die])
        with pytest.raises(ConnectionError):
            with_engine(project, lambda engine: retention.purge(engine.db, keeps))
    assert project.value("SELECT count(*) FROM record_status") == 0
    assert findings(project) == []

    with_engine(project, lambda engine: retention.purge(engine.db, {}))
    assert tables_in_use(project) - {"workers"} == {
        "activity",
        "migrations",
        "files",
        "held_keys",
        "key_names",
        "shapes",
        "tombstones",
    }


def test_the_service_purges_and_notifies_kafka_also_of_a_purge_without_a_broker(kafka_project):
    project = kafka_project
    items.set_up(project, settings=SETTLE + KEEP)
    project.set(jobs__tick="20ms", kafka__retention="2d")
    for name in "ab":
        project.write(f"{name}.xml", items.lot(5, name))
    run(project, "a.xml", "b.xml")
    run_ids = {str(row["id"]) for row in project.query("SELECT id FROM runs")}
    age(project, "a.xml", 400)
    broker_url = project.environment.pop("STREAMAPP_BROKER_URL")
    assert project.json("purge", "items", "--records", "30d") == [
        {"pipeline": "items", "xml": 0, "records": 1}
    ]
    project.set(broker_url=broker_url)

    async def create_topic(engine):
        broker = engine.connections.broker
        await broker.create(
            {broker.topic("files"): (1, {"retention.ms": "999999999", "segment.ms": "777777"})}
        )

    async def settings_of_topic(engine):
        broker = engine.connections.broker
        async with broker.admin() as admin:
            (answer,) = await admin.describe_configs(
                [ConfigResource(ConfigResourceType.TOPIC, broker.topic("files"))]
            )
        return {key: value for key, value, *_ in answer.resources[0][-1]}

    async def await_tombstones(engine):
        broker, missing = engine.connections.broker, set(run_ids)
        async with broker.consumer(broker.topic("events"), auto_offset_reset="earliest") as consumer:
            while missing:
                if (message := await asyncio.wait_for(consumer.getone(), 60)).value is None:
                    missing.discard(message.key.decode())

    with_engine(project, create_topic)
    serve(project, "--kafka")
    age(project, "b.xml", 400)
    project.wait_for("b.xml", "PURGED")
    with_engine(project, await_tombstones)
    until(lambda: with_engine(project, settings_of_topic)["retention.ms"] == "172800000")
    assert with_engine(project, settings_of_topic)["segment.ms"] == "777777"
    until(lambda: not project.query("SELECT FROM tombstones WHERE due_at <= now()"))

    project.query("UPDATE files SET only_run = false")  # as if a source had brought them
    project.write("inbox/repeat.xml", items.lot(5, "a"))
    project.wait_for("repeat.xml", "DUPLICATE")


def test_the_dead_letter_of_an_unreadable_message_goes_after_30_days(project):
    items.set_up(project)

    async def left_after_purges(engine):
        db, left = engine.db, []
        await migrate(db)
        for days in (29, 31):
            await record_unreadable(db, f"offset {days}", ValueError("no format"))
            back = f"interval '{days} days'"
            await db.execute(f"UPDATE failures SET failed_at = now() - {back} WHERE error ~ '{days}'")
        for dry_run in (True, False):
            await retention.purge(db, {}, dry_run=dry_run)
            left.append([error for (error,) in await db.fetch("SELECT error FROM failures ORDER BY id")])
        return left

    young, old = (f"The message at offset {days} cannot be read: no format." for days in (29, 31))
    assert with_engine(project, left_after_purges) == [[young, old], [young]]
