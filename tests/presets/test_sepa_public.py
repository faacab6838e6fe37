"""The preset against public files that others wrote, and their independently computed facts."""

import json
from decimal import Decimal

import pytest
from lxml import etree

from streamapp.formats.xml.schemas import Schemas
from streamapp.presets.sepa.model import Block, Message
from streamapp.runtime.loader import load
from streamapp.runtime.locations import location_of
from tests.pipeline.support import process
from tests.presets.sepa_files import answer, block, by_position, message, texts, transfer


@pytest.fixture(scope="module")
def folder(shared_data):
    return shared_data / "sepa"


@pytest.fixture(scope="module")
def samples(folder):
    facts = json.loads((folder / "facts.json").read_text())["samples"]
    return [(name, (folder / name).read_bytes(), fact) for name, fact in facts.items()]


def breaking(items, *rules):
    return [
        n for n, item in enumerate(items, 1) if any(v.rule in rules for v in location_of(item).violations)
    ]


def test_samples_agree_with_their_facts(samples):
    pipeline = load("sepa", {"charset": True, "unique_ids": True}).pipeline
    for name, content, fact in samples:
        result = process(pipeline, content)
        payments, blocks = result.records, [group for group in result.groups if isinstance(group, Block)]
        (header,) = [group for group in result.groups if isinstance(group, Message)]
        on_message = {violation.rule for violation in location_of(header).violations}
        repeats = [n for id, found in fact["duplicate_end_to_end_ids"].items() if id for n in found[1:]]
        numbered = list(enumerate(fact["blocks"], 1))
        no_account = {n for n, known in numbered if not known["iban"]}
        bad_ids = set(fact.get("bad_creditor_scheme_ids", ()))
        pairs = {
            "count": (len(payments), fact["transactions_found"]),
            "sum": (sum(result.values("amount")), Decimal(fact["sum_found"])),
            "id": (header.id, fact["message_id"]),
            "declared count": ("AM19" in on_message, fact["count_matches"] is False),
            "declared sum": ("AM16" in on_message, fact["sum_matches"] is False),
            "block counts": (
                breaking(blocks, "AM20"),
                [n for n, b in numbered if b["count_matches"] is False],
            ),
            "block sums": (breaking(blocks, "AM17"), [n for n, b in numbered if b["sum_matches"] is False]),
            "block ids": (
                {blocks[n - 1].id for n in breaking(blocks, "DU02")},
                set(fact["duplicate_block_ids"]),
            ),
            "block accounts": (
                set(breaking(blocks, "AC02", "AC03")),
                no_account | {bad["block"] for bad in fact["bad_block_ibans"]},
            ),
            "accounts": (
                breaking(payments, "AC02", "AC03"),
                sorted(fact["bad_iban_positions"] + fact["no_iban_positions"]),
            ),
            "amounts": (breaking(payments, "AM01", "AM02", "AM12"), fact["bad_amount_positions"]),
            "currencies": (len(breaking(payments, "AM03")), len(payments) - fact["currencies"].get("EUR", 0)),
            "repeats": (breaking(payments, "DU04"), sorted(repeats)),
            "characters": (breaking(payments, "RR10"), fact["outside_latin_set_positions"]),
            "creditor ids": (
                {items[n - 1].creditor_id for items in (blocks, payments) for n in breaking(items, "CH11")},
                bad_ids,
            ),
        }
        assert {what: pair for what, pair in pairs.items() if pair[0] != pair[1]} == {}, name


def test_receipts_are_valid_also_for_cut_off_samples_and_for_receipts(samples, folder, tmp_path):
    schemas, known = Schemas(folder / "xsd"), json.loads((folder / "status-reason-codes.json").read_text())
    unreadable = [content[: len(content) * 2 // 3] for _, content, _ in samples]
    unreadable += [path.read_bytes() for path in (folder / "receipts").iterdir()]
    for content in [content for _, content, _ in samples] + unreadable:
        report, receipt = answer(content, tmp_path)
        schemas.for_root(receipt.tag).assertValid(receipt)
        assert set(texts(receipt, "Rsn/Cd")) <= set(known)
        if content in unreadable:
            assert (report.state, texts(receipt, "Rsn/Cd")) == ("REJECTED", ["FF01"])
        elif report.state == "COMPLETED":
            assert len(by_position(receipt)) == report.rejected


def test_the_xsd_setting_agrees_with_validation_in_one_piece(samples, folder, tmp_path):
    for name, content, fact in samples:
        report, _ = answer(content, tmp_path, xsd=folder / "xsd")
        assert ("FF01" not in report.reasons) == (fact["xsd_valid"] is True), name


def test_receipts_are_valid_under_a_daily_limit(samples, folder, tmp_path):
    schemas, over = Schemas(folder / "xsd"), 0
    for _, content, _ in samples:
        report, receipt = answer(content, tmp_path, daily_limit="100")
        schemas.for_root(receipt.tag).assertValid(receipt)
        assert Decimal(report.sums.get("amount", 0)) <= 100
        assert texts(receipt, "Rsn/Cd").count("AM14") == report.reasons.get("AM14", 0)
        over += "AM14" in report.reasons
    assert over > 5


def test_a_payment_that_breaks_the_schema_is_rejected_alone(folder, tmp_path):
    content = message(block(transfer(), transfer(more="<Colour/>"), transfer()))
    report, receipt = answer(content, tmp_path, xsd=folder / "xsd")
    assert (report.accepted, by_position(receipt)) == (2, {2: ["FF01"]})
    assert etree.parse(report.outputs["result"]).getroot().get("count") == "2"
