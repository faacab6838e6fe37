"""Workers write their chunks' parts of an output ahead, and losing those parts changes nothing."""

import pytest

from tests.system import items

TEMPLATE = """<result>{% for item in accepted %}
<Item><id>{{ item.id }}</id><amount>{{ item.amount }}</amount><fee>{{ item.fee }}</fee></Item>
{% endfor %}</result>"""
HELD = """
import os

def gate(lot: Lot) -> None:
    assert os.path.exists("open")

checks.append(gate)
outputs = {"result": Output("result.xml.j2"), "receipt": Receipt()}
"""


@pytest.mark.parametrize("lost", ["false", "page % 2 = 0"])
def test_drafts_wait_for_the_render_and_are_then_dropped(project, lost):
    items.set_up(project, HELD)
    project.write("result.xml.j2", TEMPLATE)
    project.write("a.xml", items.lot(300))
    project.set(jobs__chunk_bytes=2000, jobs__attempts=1)
    project.cli("run", "items", "a.xml", "--out", "out", "--workers", 1, status=1)
    assert project.value("SELECT count(*) FROM drafts") == project.value("SELECT count(*) FROM pages") > 3

    project.query(f"DELETE FROM drafts WHERE {lost}")
    project.write("open", "")
    project.cli("retry")
    assert items.in_result(project / "out/a.result.xml") == items.accepted(300)
    assert project.value("SELECT count(*) FROM drafts") == 0
