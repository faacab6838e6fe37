"""`dev` with no configuration: an inbox in, files out, and a record's story."""

from pathlib import Path

from tests.system.project import until

SAMPLE = Path(__file__).parents[2] / "examples" / "payments.xml"


def test_a_file_in_the_inbox_comes_out_and_can_be_traced(project, transport):
    dev = project.start("dev", "sepa", transport, "--workers", 1)
    until((project / "inbox").is_dir)
    project.write("inbox/march.xml", SAMPLE.read_bytes())

    file = project.wait_for("march.xml")
    project.wait_until_idle()
    assert (file["accepted"], file["rejected"]) == (7, 3)
    assert sorted(path.name for path in (project / "out").iterdir()) == [
        "march.receipt.xml",
        "march.result.xml",
    ]
    assert (project / "processed/march.xml").read_bytes() == SAMPLE.read_bytes()
    assert not list((project / "inbox").iterdir())

    (story,) = project.json("trace", "INV-1003")
    states = [change["new_state"] for change in story["history"]]
    assert states == ["RECEIVED", "PERSISTED", "VALIDATED", "CALCULATED", "RENDERED", "COMPLETED"]
    assert (story["file_id"], story["fields"]["fee"]) == (str(file["id"]), "0.48")
    assert dev.stop() == 0
