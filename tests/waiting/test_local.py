"""Holds and batches with no server: what is refused, and what `try` makes of them."""

import json
from datetime import date
from decimal import Decimal
from typing import Annotated

import pytest

from streamapp import At, Group, Hold, Key, Output, Pipeline, Record, Records, Sum, UsageError, try_file
from tests.service.project import Project
from tests.waiting.bank import batches_in, block, pay, set_up


class Block(Group, path="block"):
    id: Annotated[str, At("@id")]
    due: Annotated[date | None, At("@due")]


class Pay(Record, path="pay"):
    block: Block | None
    id: Annotated[str, At("@id"), Key]
    amount: Annotated[Decimal, At("@amount"), Sum]


def large(pay: Pay):
    if pay.amount >= 100:
        yield Hold("large", "Look.")


def by_helper(pay: Pay):
    return large(pay)


@pytest.fixture
def attempt(tmp_path):
    def attempt(**options):
        content = block("x", pay("a"), block("y", pay("b", 100), pay("c", 2)), pay("d", 3))
        (tmp_path / "a.xml").write_text(f"<file>{content}</file>")
        pipeline = Pipeline("p", records=[Pay], **{"steps": {"SEEN": [large]}} | options)
        return try_file(pipeline, tmp_path / "a.xml", out=tmp_path)

    return attempt


def test_a_held_record_is_neither_accepted_nor_rejected_in_any_output(attempt, tmp_path):
    (tmp_path / "t.j2").write_text(
        "<r>{% for s in (accepted, rejected, held) %}{{ s.count }}:{{ s.sums.amount }}:"
        "{{ s|join('', 'id') }} {% endfor %}"
        "{% for b, own in held.by('Block') %}{{ b.id }}{{ own.count }}{% endfor %}</r>"
    )
    outputs = {only: Records(only=only) for only in ("accepted", "rejected", "all")}
    report = attempt(outputs=outputs | {"t": Output(tmp_path / "t.j2")})

    assert (report.accepted, report.rejected, report.held, report.warnings) == (3, 0, 1, {})
    assert [(r.accepted, r.held) for r in report.checked_records()][:2] == [(True, False), (False, True)]
    assert (tmp_path / "a.t.xml").read_text() == "<r>3:6:acd 0:0: 1:100:b x1y1</r>"
    lines = {
        name: list(map(json.loads, (tmp_path / f"a.{name}.jsonl").open())) for name in ("accepted", "all")
    }
    assert [line["id"] for line in lines["accepted"]] == ["a", "c", "d"]
    assert [line["state"] for line in lines["all"]] == ["COMPLETED", "HELD", "COMPLETED", "COMPLETED"]
    assert "rejected" not in report.outputs


def test_every_kind_of_output_can_be_a_batch(attempt, tmp_path):
    (tmp_path / "t.j2").write_text("<r>{% for pay in accepted %}{{ pay|xml }}{% endfor %}</r>")
    attempt(
        outputs={
            "plain": Output(per="batch"),
            "copy": Output(tmp_path / "t.j2", per="batch", where=lambda pay: pay.id != "a"),
            "lines": Records(per="batch", max_records=2),
        }
    )
    plain = (tmp_path / "plain-000001.xml").read_text()
    assert (plain.count("<Block>"), plain.count("<Pay "), '<sum name="amount">6<' in plain) == (2, 3, True)
    assert batches_in(tmp_path)["copy-000001"] == ["c", "d"]
    (line,) = map(json.loads, (tmp_path / "lines-000002.jsonl").open())
    assert (line["file_name"], line["position"], line["block"]["id"]) == ("a.xml", 4, "x")


def test_under_try_the_files_of_one_command_make_one_batch(tmp_path):
    set_up(project := Project(tmp_path, {}))
    project.write("a.xml", f"<file>{pay('a1')}{block('x', pay('a2'), due='2999-01-01')}{pay('a3')}</file>")
    project.write("b.xml", f"<file>{pay('big', 200)}{pay('b1')}{pay('b2')}</file>")
    reports = project.json("try", "bank", "a.xml", "b.xml", "--out", "out")
    assert [(r["file"], r["held"]) for r in reports[1:3]] == [("b.xml", 1), ("clearing-000001", 0)]
    found = batches_in(tmp_path / "out")
    assert (found["clearing-000001"], found["clearing-000002"]) == (["a1", "a2", "a3", "b1"], ["b2"])


def on_block(block: Block):
    yield Hold("large", "Look.")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (lambda: {"steps": {"HELD": [large]}}, "the state HELD"),
        (lambda: {"steps": {"HELD": [by_helper]}}, "the state HELD"),
        (lambda: {"outputs": {"early": Output(per="chunk")}}, "beside a Hold"),
        (lambda: {"checks": [on_block]}, "cannot hold records"),
        (lambda: {"outputs": {"o": Output(not_before="block.due")}}, "per='batch'"),
        (lambda: {"outputs": {"o": Output(per="batch", not_before="id")}}, "cannot wait for id"),
        (lambda: {"outputs": {"o": Output(per="batch", empty=True)}}, "no record gives no batch"),
        (lambda: {"outputs": {"o": Records(per="batch", only="all")}}, "only accepted records wait"),
        (lambda: Hold("r", "m", approvals=0), "from 1 to 10"),
        (lambda: Hold("r", "m", expires="2"), "no duration"),
        (lambda: Hold("r", "m", expires=2), "no duration"),
        (lambda: Hold("r", "m", expires="999999y"), "no duration"),
    ],
)
def test_what_does_not_fit_is_refused_with_its_cause(attempt, options, cause):
    with pytest.raises(UsageError, match=cause):
        attempt(**options())


def test_a_state_named_held_stays_legal_without_a_hold(attempt):
    assert attempt(steps={"HELD": []}).accepted == 4


@pytest.mark.parametrize("inner", [0, 70], ids=["flat", "nested"])
def test_a_long_page_gives_each_batch_its_records_and_each_block_its_sum(inner, tmp_path):
    pays = [pay(f"p{n}", n) for n in range(12_000)]
    content = block("x", *pays[:1500], block("y", *pays[1500 : 1500 + inner]), *pays[1500 + inner : 2600])
    (tmp_path / "a.xml").write_text(f"<file>{content}{block('z', *pays[2600:])}</file>")
    (tmp_path / "t.j2").write_text(
        "<r>{{ accepted.sums.amount }}|{% for b, own in accepted.by('Block') %}{{ own.sums.amount }} "
        "{% endfor %}|{% for p in accepted %}{{ p.amount }} {% endfor %}</r>"
    )
    output = Output(tmp_path / "t.j2", per="batch", max_records=11_100)
    try_file(Pipeline("p", records=[Pay], outputs={"b": output}), tmp_path / "a.xml", out=tmp_path)

    blocks = [range(2600), range(1500, 1500 + inner), range(2600, 11_100)], [range(11_100, 12_000)]
    for number, amounts in enumerate([range(11_100), range(11_100, 12_000)]):
        parts = (tmp_path / f"b-00000{number + 1}.xml").read_text()[3:-4].split("|")
        expected = [[sum(amounts)], [sum(own) for own in blocks[number] if own], list(amounts)]
        assert [list(map(int, part.split())) for part in parts] == expected
