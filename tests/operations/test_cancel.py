"""A file that cannot go on gets today's address, or is cancelled."""

import pytest

from streamapp.dev.servers.server import free_port
from tests.operations.support import BREAKABLE, SETTLE, findings, hurry, listing, run, serve, stages
from tests.service import items
from tests.service.project import until


def send_results_to(project, address):
    configuration = items.CONFIGURATION.replace('result = "out/"', f'result = "{address}"')
    partner = f'[connections.gone]\nurl = "sftp://nobody@127.0.0.1:{free_port()}"\npassword = "x"\n'
    project.write("known_hosts", "")
    project.write("streamapp.toml", f'{configuration}{SETTLE}{partner}known_hosts = "known_hosts"\n')


@pytest.mark.slow_with("gone:/in/")
@pytest.mark.slow_with("--kafka")
@pytest.mark.parametrize("wrong", ["blocked/", "gone:/in/"])
def test_retry_uses_the_corrected_address(project, transport, wrong):
    items.set_up(project)
    hurry(project)
    project.write("blocked", "a file where the folder should be")
    send_results_to(project, wrong)
    service = serve(project, transport)
    project.write("inbox/a.xml", items.lot(12))
    until(lambda: project.value("SELECT count(*) FROM jobs WHERE kind = 'deliver' AND error IS NOT NULL"))
    until(lambda: (project / "out/a.receipt.xml").exists())
    service.stop()

    send_results_to(project, "right/")
    serve(project, transport)
    project.cli("retry")
    project.wait_for("a.xml")
    assert items.in_result(project / "right/a.result.xml") == items.accepted(12)
    assert listing(project / "out") == ["a.receipt.xml"]
    assert findings(project) == []


@pytest.mark.slow
def test_retry_does_not_send_to_the_new_address_of_a_delivery_that_has_arrived(project):
    items.set_up(project)
    hurry(project)
    project.write("blocked", "")
    project.write("streamapp.toml", items.CONFIGURATION.replace('t = "out/",', 't = ["bank/", "blocked/"],'))
    service = serve(project)
    project.write("inbox/a.xml", items.lot(3))
    until(lambda: project.value("SELECT array_agg(state) FROM jobs") == ["DEAD"])
    service.stop()

    project.write("streamapp.toml", items.CONFIGURATION.replace('t = "out/",', 't = ["bank2/", "books/"],'))
    project.cli("retry", "--workers", 1)
    assert sorted(path.parent.name for path in project.folder.glob("*/a.result.xml")) == ["bank", "books"]


@pytest.mark.slow
def test_retry_fills_the_corrected_address_from_each_record(project):
    items.set_up(project, 'outputs = {"result": Output(per="record")}')
    hurry(project)
    project.write("blocked", "")
    send_results_to(project, "blocked/{record.id}.xml")
    service = serve(project)
    project.write("inbox/a.xml", items.lot(3))
    until(lambda: project.value("SELECT count(*) FROM jobs WHERE state = 'DEAD'") == 3)
    service.stop()

    send_results_to(project, "right/{record.lot.name}/{record.id}.xml")
    project.cli("retry", "--workers", 1)
    assert listing(project / "right/lot") == ["lot-1.xml", "lot-2.xml", "lot-3.xml"]


@pytest.mark.slow_with("--kafka")
def test_a_cancelled_file_may_come_again(project, transport):
    items.set_up(project, BREAKABLE, SETTLE)
    hurry(project)
    project.write("broken/lot", "")
    serve(project, transport)
    project.write("inbox/a.xml", items.lot(30))
    project.wait_for("a.xml", "FAILED")

    assert project.json("cancel", "a.xml")[0]["runs"] == 1
    project.wait_for("a.xml", "CANCELLED")
    until(lambda: project.value("SELECT count(*) FROM jobs") == 0)
    assert "nothing to cancel" in project.cli("cancel", "a.xml", status=2).stderr
    assert "no dead letter" in project.cli("retry").stderr

    (project / "broken/lot").unlink()
    project.write("inbox/a.xml", items.lot(30))
    project.wait_for("a.xml")
    assert listing(project / "out") == ["a.receipt.xml", "a.result.xml"]
    assert project.value("SELECT count(*) FROM items.item") == 30
    assert findings(project) == []

    project.wait_until_idle()
    assert project.json("purge", "--records", "0s")[0]["records"] == 2
    assert {row["state"] for row in project.query("SELECT state FROM file_status")} == {"CANCELLED", "PURGED"}


@pytest.mark.slow
def test_cancelling_a_failed_replay_leaves_the_file_delivered(project):
    items.set_up(project, BREAKABLE, SETTLE)
    hurry(project)
    serve(project)
    project.write("inbox/a.xml", items.lot(30))
    project.wait_for("a.xml")
    project.write("broken/lot", "")
    project.cli("replay", "a.xml", "--deliver", status=1)

    assert "The new run of a.xml is CANCELLED" in project.cli("cancel", "a.xml").stdout
    assert stages(project, "a.xml") == ["COMPLETED", "CANCELLED"]
    project.wait_for("a.xml")
    project.write("inbox/b.xml", items.lot(30))
    project.wait_for("b.xml", "DUPLICATE")


@pytest.mark.slow
def test_a_command_that_waits_for_a_cancelled_file_says_so(project):
    waits = "def wait(item: Item):\n    raise OutageError('Away.')\n\nsteps['WAITED'] = [wait]"
    items.set_up(project, waits)
    project.write("a.xml", items.lot(3))
    command = project.start("run", "items", "a.xml", "--out", "done", "--workers", 1)
    until(lambda: project.value("SELECT count(*) FROM jobs WHERE outages > 0"))
    project.cli("cancel", "a.xml")
    assert command.process.wait(60) == 1
    assert "a.xml: CANCELLED" in command.output

    items.set_up(project)
    assert run(project, "a.xml")[0]["accepted"] == 3
