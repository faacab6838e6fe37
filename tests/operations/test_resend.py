"""`resend`: the same bytes, and no more of them than was asked for."""

import pytest

from streamapp.errors import UsageError
from streamapp.operations.actors import at_terminal
from streamapp.operations.resend import resend
from tests.operations.support import DOUBLE_FEE, SETTLE, findings, listing, run, serve, with_engine
from tests.service import items


@pytest.mark.slow_with("--kafka")
def test_outputs_of_the_service_are_sent_again_with_it_and_without(project, transport):
    items.set_up(project, settings=SETTLE)
    service = serve(project, transport)
    project.write("inbox/a.xml", items.lot(30, "a"))
    file = project.wait_for("a.xml")
    result, receipt = ((project / f"out/a.{name}.xml").read_bytes() for name in ("result", "receipt"))

    def again(name):
        return with_engine(project, lambda engine: resend(engine, file["id"], name, at_terminal()))

    (line,) = project.json("resend", "a.xml", "result")
    assert (line["state"], line["address"]) == ("DELIVERED", str(project / "out/a.result.2.xml"))
    assert (project / "out/a.result.2.xml").read_bytes() == result
    with pytest.raises(UsageError, match="Name one of: receipt, result"):
        again("invoice")

    assert service.stop() == 0
    project.query(
        "UPDATE deliveries SET state = 'UNKNOWN' FROM outputs o WHERE o.id = output_id AND name = 'receipt'"
    )
    (project / "out/a.receipt.xml").unlink()
    items.set_up(project, DOUBLE_FEE)
    assert [line["output"] for line in project.json("resend", file["id"])] == ["receipt"]
    assert listing(project / "out") == ["a.receipt.xml", "a.result.2.xml", "a.result.xml"]
    assert (project / "out/a.receipt.xml").read_bytes() == receipt

    assert again(None) == 2
    with pytest.raises(UsageError, match="on its way already"):
        again(None)
    assert findings(project) == []


@pytest.mark.slow
def test_outputs_of_run_go_back_to_its_folder_and_a_name_must_be_unambiguous(project):
    items.set_up(project)
    project.write("monday/a.xml", items.lot(3, "monday"))
    project.write("tuesday/a.xml", items.lot(4, "tuesday"))
    run(project, "monday/a.xml", "tuesday/a.xml")
    monday = project.value("SELECT id FROM files ORDER BY id")
    before = {path: path.read_bytes() for path in (project / "done").iterdir()}
    (project / "done/a.result.xml").unlink()

    refusal = project.cli("resend", "a.xml", status=2).stderr
    assert "2 files are named a.xml" in refusal
    assert str(monday) in refusal
    with pytest.raises(UsageError, match="streamapp resend"):
        with_engine(project, lambda engine: resend(engine, monday, None, at_terminal()))
    assert len(project.json("resend", monday)) == 2
    assert {path: path.read_bytes() for path in (project / "done").iterdir()} == before
