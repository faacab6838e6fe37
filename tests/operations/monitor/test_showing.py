"""What `status` and `sql` print of stored text."""

import json

from streamapp.cli.output import say_table
from streamapp.cli.status import show_file
from streamapp.core.logs import presentable
from streamapp.operations.query import run_query
from tests.operations.monitor.support import ADD_RUN

ADD_DELIVERY = """
WITH output AS (
    INSERT INTO outputs VALUES (gen_random_uuid(), $1, 'result', 0, false, 0, '') RETURNING id, run_id
)
INSERT INTO deliveries (id, run_id, output_id, connection, wanted_path, path)
SELECT gen_random_uuid(), run_id, id, 'bank', $2, $2 FROM output
"""


async def test_data_is_printed_as_it_is_but_for_control_characters(engine, capsys):
    link = "http://h:8080?mail=a@b"
    await run_query(engine.db, f"SELECT '{link}' || chr(27) AS link", say_table)
    assert capsys.readouterr().out == f"link\n{link}\\x1b\n"

    await engine.db.value(ADD_RUN, link, "COMPLETED", 0)
    await show_file(engine.db, await engine.db.value("SELECT id::text FROM files"), as_json=False)
    assert capsys.readouterr().out.startswith(f"{link}: ")


def test_a_cell_cannot_reverse_its_line(capsys):
    say_table(["name", "iban"], [["שלום\u202e", "\u2067DE89 3704"]])
    assert capsys.readouterr().out.splitlines()[1] == "שלום\\u202e  \\u2067DE89 3704"


def test_an_error_loses_its_password():
    assert presentable("sftp://me:secret@bank/\x1b") == "sftp://me:***@bank/\\x1b"


async def test_an_address_that_is_not_utf_8_is_spelled_out(engine, capsys):
    run_id = await engine.db.value(ADD_RUN, "a.xml", "COMPLETED", 0)
    await engine.db.execute(ADD_DELIVERY, run_id, b"/out/M\xe4rz.xml")
    await engine.db.execute("""UPDATE runs SET plan = '{"compares": false}'""")
    await show_file(engine.db, "a.xml", as_json=True)
    assert json.loads(capsys.readouterr().out)["outputs"][0]["address"] == "bank:/out/M\\xe4rz.xml"
