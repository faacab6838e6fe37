import subprocess
import sys

import pytest

from streamapp.xml.context import Needs
from streamapp.xml.xpath import FieldPath
from tests.xml.support import refusal, texts

LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))


@pytest.mark.parametrize("huge_text", [False, True])
@pytest.mark.parametrize(
    ("entities", "content"),
    [
        (f'<!ENTITY e0 "ha">{LAUGHS}', "&e12;"),
        (f'<!ENTITY e0 "ha">{LAUGHS}', '<a b="&e12;"/>'),
        (f'<!ENTITY e "{"x" * 50_000}">', "<a>&e;</a>" * 5000),
        (f'<!ATTLIST a b CDATA "{"x" * 50_000}">', "<a/>" * 5000),
        ('<!ENTITY a "&b;"><!ENTITY b "&a;">', "&a;"),
    ],
    ids=["nested", "in an attribute", "repeated", "default", "loop"],
)
def test_entity_expansion_is_limited(entities, content, huge_text):
    found = refusal(f"<!DOCTYPE r [{entities}]><r><item>{content}</item></r>", huge_text=huge_text)
    assert found.startswith("limit: ")
    assert "entities" in found


def nested(depth, inner):
    return "<a>" * depth + inner + "</a>" * depth


@pytest.mark.parametrize("size", [50, 2**19])
def test_nesting_is_limited(size):
    assert texts(nested(255, "<item>1</item>"), size) == ["1"]
    assert "256 levels" in refusal(nested(300, "<item>1</item>"), size)
    assert "256 levels" in refusal(nested(300, "<item>1</item>"), size, huge_text=True)
    assert "256 levels" in refusal(f"<item>{nested(5000, '')}</item>", size)


@pytest.mark.parametrize("form", ["{}", "<![CDATA[{}]]>"])
def test_a_huge_value_needs_a_setting(form):
    xml = f"<r><item>{form.format('x' * 10_100_000)}</item></r>"
    assert "10,000,000 bytes in one value unless the pipeline sets huge_text=True" in refusal(xml)
    assert list(map(len, texts(xml, huge_text=True))) == [10_100_000]


@pytest.mark.parametrize("size", [2**14, 2**19, 2**23])
def test_record_size_is_limited(size):
    def file(kilobytes):
        return f"<r><item/><item>{f'<a>{1:01017}</a>' * kilobytes}</item><item/></r>"

    assert len(texts(file(1000), size, max_record_mb=1)) == 3
    assert refusal(file(1100), size, max_record_mb=1) == (
        "limit: Record 2 is over the limit of 1 MB (max_record_mb)."
    )


def test_what_a_group_keeps_is_limited():
    xml = f"<g>{f'<note>{1:010000}</note>' * 2000}<item/></g>"
    assert "16 MB" in refusal(xml, groups={"G": ["g"]}, needs={"G": Needs([FieldPath("note")])})


MEASURE = """
import re, sys
from streamapp.xml.context import Needs
from streamapp.xml.split import Layout, Splitter
from streamapp.xml.xpath import FieldPath

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024

def pieces():
    yield b"<r><g><id>1</id>"
    for number in range(60):
        if number == 15:
            print(peak())
        yield sys.argv[1].encode() * 4000
    yield b"<item/></g></r>"

splitter = Splitter(Layout({"Item": ["item"]}, {"G": ["g"]}, {"G": Needs([FieldPath("id")])}))
for chunk in splitter.split(pieces()):
    pass
print(peak(), splitter.records)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("unit", "records"),
    [
        ('<item xmlns:a="urn:a" xmlns:b="urn:b" xmlns:c="urn:c"><a:x/><b:x/></item>', 240_001),
        ("<item/><other><x>some text</x><x/></other>", 240_001),
        ("<other><x>some text</x><!-- c --></other><?p i?>", 1),
    ],
    ids=["own prefixes", "among siblings", "no records"],
)
def test_memory_stays_flat(unit, records):
    output = subprocess.check_output([sys.executable, "-c", MEASURE, unit], timeout=120)
    early_mb, late_mb, counted = map(int, output.split())
    assert counted == records
    assert late_mb < 100
    assert late_mb - early_mb < 3
