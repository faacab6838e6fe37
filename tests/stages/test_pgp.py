"""Encrypted and signed files, from a partner's `gpg` through the service and back."""

import io
import json
import zipfile
from urllib.request import Request, urlopen

import pytest
from lxml import etree

from tests.pgp import everyone
from tests.servers import openssh_server
from tests.service import items
from tests.service.project import until
from tests.stages.support import Topics, configure, connection, files_of, names_in, own_project

PGP = {"key_file": "own.asc", "partner_keys": "keys/{sender}/*.asc", "encrypt": ["receipt"]}
FOLDERS = {"source": "in/{sender}/*", "outputs": {"result": "results/", "receipt": "out/{sender}/"}}
TOKEN = "token-of-an-operator"


@pytest.fixture(scope="module")
def world():
    with everyone() as world:
        yield world


@pytest.fixture
def project(project, world):
    project.write("items.py", items.PIPELINE % "")
    project.write("own.asc", world.private("bank"))
    for name in ("acme", "other", "old"):
        project.write(f"keys/{name}/key.asc", world.public(name))
    project.set(
        jobs__tick=0.1, jobs__attempts=1, web__tokens__t__token=TOKEN, web__tokens__t__role="operator"
    )
    return project


def start(project, transport, connections=None, **settings):
    configure(project, connections, items=FOLDERS | {"settle": 0, "interval": 0.1, "pgp": PGP} | settings)
    (project / "in").mkdir()
    return project.start("serve", transport, "--workers", 1)


def call(project, path, body=None):
    url = f"http://127.0.0.1:{project.environment['STREAMAPP_WEB__PORT']}/api/{path}"
    with urlopen(Request(url, body, {"Authorization": f"Bearer {TOKEN}"})) as answer:
        return answer.read()


def read(world, path):
    receipt = etree.fromstring(world.gpg("--decrypt", content=path.read_bytes()))
    assert 'Good signature from "<bank@' in world.log
    return receipt


@pytest.mark.slow_with("--no-kafka")
def test_a_file_comes_through_openssh_and_its_receipt_goes_back(project, transport, world):
    with openssh_server(site := project / "site") as sftp:
        for folder in ("in", "out"):
            (site / folder).mkdir()
        base = f"bank:{sftp.base}"
        outputs = {"result": "results/", "receipt": base + "/out/{sender}/"}
        start(project, transport, {"bank": connection(sftp)}, source=base + "/in/{sender}/*", outputs=outputs)
        project.write("site/in/acme/may.xml.gpg", message := world.message(items.lot(20)))
        file = project.wait_for("may.xml")
        sent = (receipt := site / "out/acme/may.receipt.xml.pgp").read_bytes()
        assert read(world, receipt).xpath("record/@key") == ["lot-10", "lot-20"]
        assert "encrypted with" in world.log
        assert (project / "results/may.result.xml").read_text().count("<Item") == 18
        receipt.unlink()
        project.cli("resend", "may.xml", "receipt")
        assert receipt.read_bytes() == sent

        project.write("site/in/acme/again.xml.asc", world.message(items.lot(20), "--armor"))
        project.wait_for("again.xml", "DUPLICATE")
    assert json.loads(call(project, f"files/{file['id']}"))["signer"] == world.fingerprint("acme")
    assert call(project, f"files/{file['id']}/original") == message
    assert call(project, f"files/{file['id']}/input") == items.lot(20).encode()
    assert world.fingerprint("acme") in project.cli("trace", "lot-1").stdout
    project.cli("verify")
    project.query("UPDATE files SET original = original || '{\"size\": 1}'")
    assert "PGP message" in project.cli("verify", status=1).stdout
    project.cli("purge", "--xml", "0s")
    assert project.value("SELECT count(*) FROM blobs") == 0


def test_a_refused_file_gets_a_receipt_and_is_no_earlier_copy(project, world):
    start(project, "--no-kafka")
    lot, good = items.lot(3), world.message(items.lot(3))
    cases = {
        "acme/plain": (lot, "pgp-not-encrypted"),
        "acme/twice": (lot, "pgp-not-encrypted"),
        "acme/unsigned": (world.message(lot, by=None), "pgp-not-signed"),
        "acme/foreign": (world.message(lot, by="other"), "pgp-unknown-signer"),
        "acme/astray": (world.message(lot, to="other"), "pgp-wrong-recipient"),
        "acme/damaged": (good[:-9], "pgp-damaged"),
        "old/expired": (world.message(lot, by="old"), "pgp-expired-key"),
    }
    for name, (content, _) in cases.items():
        project.write(f"in/{name}.xml.pgp", content)
    for name, (_, rule) in cases.items():
        project.wait_for(f"{name.partition('/')[2]}.xml", "REJECTED")
        assert read(world, project / f"out/{name}.receipt.xml.pgp").xpath("//@rule") == [rule]
    project.cli("replay", "plain.xml", "--deliver", status=3)
    assert (project.value("SELECT sum(records) FROM run_status"), names_in(project / "results")) == (0, [])

    project.write("in/acme/good.xml.pgp", good)
    assert project.wait_for("good.xml")["accepted"] == 3
    project.write("in/acme/later.xml", lot)
    project.wait_for("later.xml", "REJECTED")

    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in (
            ("repeat.xml", lot),
            ("a.xml", items.lot(1, "a")),
            ("b.xml", items.lot(1, "b")),
        ):
            archive.writestr(name, content)
    call(project, "files?sender=acme&name=all.zip.pgp", message := world.message(packed.getvalue()))
    assert call(project, f"files/{project.wait_for('b.xml')['id']}/original") == message
    project.wait_for("repeat.xml", "DUPLICATE")


def test_a_missing_key_is_our_failure_and_a_new_one_needs_no_restart(project, world):
    (project / "own.asc").rename(project / "away.asc")
    (project / "keys/other/key.asc").unlink()
    start(project, "--no-kafka")

    def dead_letter():
        return until(lambda: project.value("SELECT error FROM jobs WHERE state = 'DEAD'"))

    project.write("in/other/a.xml.pgp", world.message(items.lot(3), by="other"))
    assert "own.asc cannot be read" in dead_letter()
    (project / "away.asc").rename(project / "own.asc")
    assert "no PGP key at keys/other/*.asc" in project.cli("check", status=2).stdout
    project.write("keys/other/new.asc", world.public("other"))
    project.cli("retry", "a.xml.pgp")
    assert project.wait_for("a.xml")["accepted"] == 3
    checked = project.cli("check").stdout
    assert (world.fingerprint("bank") in checked, world.fingerprint("other") in checked) == (True, True)


@pytest.mark.slow
def test_a_refusal_outlives_the_database(kafka_project, world, postgres_url, broker_url, tmp_path_factory):
    project, topics = kafka_project, Topics(broker_url)
    topics.create("in")
    service = start(project, "--kafka", source=f"kafka:{topics['in']}")
    topics.send("in", world.message(items.lot(2)), name="stranger.xml", sender="nobody")
    topics.send("in", items.lot(3), name="plain.xml", sender="acme")
    topics.send("in", world.message(items.lot(3)), name="good.xml.pgp", sender="acme")
    project.wait_for("good.xml")
    project.wait_until_idle()
    service.stop()
    expected = [("good.xml", "COMPLETED"), ("plain.xml", "REJECTED"), ("stranger.xml", "REJECTED")]
    assert files_of(project, "items") == expected
    with own_project(tmp_path_factory.mktemp("anew"), postgres_url) as anew:
        project.set(database_url=anew.environment["STREAMAPP_DATABASE_URL"])
        project.cli("replay", "--from-topic", status=3)
        assert files_of(anew, "items") == expected
        assert anew.value("SELECT signer FROM files WHERE name = 'good.xml'") == world.fingerprint("acme")


def test_a_batch_is_encrypted_to_its_own_recipient(project, world):
    project.write("items.py", items.PIPELINE % 'outputs = {"result": Output(per="batch")}')
    pgp = PGP | {"encrypt": ["result"], "recipient_keys": {"result": "keys/other/*"}, "armor": True}
    start(project, "--no-kafka", pgp=pgp, outputs={"result": "results/"})
    project.write("in/acme/a.xml.pgp", world.message(items.lot(3)))
    project.wait_for("a.xml")
    project.cli("cut", "items", "result")
    assert len(read(world, project / "results/result-000001.xml.asc").xpath("//Item")) == 3
    assert ("other@" in world.log, "acme@" in world.log) == (True, False)


def test_run_decrypts_and_try_says_what_the_file_is(project, world):
    configure(project, items={"pgp": PGP})
    project.write("a.xml.pgp", world.message(items.lot(3), by=None))
    project.cli("run", "items", "a.xml.pgp", "--out", "out")
    assert names_in(project / "out") == ["a.receipt.xml", "a.result.xml"]
    assert "a PGP message" in project.cli("try", "items", "a.xml.pgp", status=3).stdout


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"require": ["sealed"]}, 'require takes "encrypted" and "signed"'),
        ({"partner_keys": ""}, "partner_keys is needed"),
        ({"partner_keys": "keys/{sender}*.asc"}, "has a * beside a field"),
        ({"partner_keys": "keys/{name}.asc"}, "unknown field {name}"),
        ({"encrypt": ["recipe"]}, "has no output recipe"),
        ({"encrypt": ["result"]}, "is encrypted, so it cannot go to kafka:results"),
    ],
)
def test_wrong_settings_are_refused_at_the_start(project, broker_url, change, cause):
    configure(project, items={"pgp": PGP | change, "outputs": {"result": "kafka:results"}})
    project.set(broker_url=broker_url)
    assert cause in project.cli("serve", "--no-kafka", status=2).stderr
