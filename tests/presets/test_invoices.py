"""The preset on the project's own invoice, in both syntaxes."""

import re
from decimal import Decimal
from pathlib import Path

import pytest
from lxml import etree

from streamapp import try_file
from streamapp.presets import invoices

UBL = (Path(__file__).parents[2] / "examples" / "invoice.xml").read_text()
CII = Path(invoices.__file__).with_name("sample.xml").read_text()
CREDIT_NOTE = UBL.replace("InvoicedQuantity", "CreditedQuantity").replace("Invoice", "CreditNote")
each_syntax = pytest.mark.parametrize("xml", [UBL, CREDIT_NOTE, CII], ids=["ubl", "credit note", "cii"])


@pytest.fixture
def run(tmp_path):
    def run(xml, changes=None, **settings):
        """Each change replaces the first value that is spelled like its key."""
        for old, new in (changes or {}).items():
            assert f">{old}<" in xml
            xml = xml.replace(f">{old}<", f">{new}<", 1)
        (tmp_path / "in.xml").write_bytes(xml if isinstance(xml, bytes) else xml.encode())
        return try_file("invoices", tmp_path / "in.xml", out=tmp_path, settings=settings)

    return run


def warnings(report):
    return etree.parse(report.outputs["receipt"]).xpath("record/warning/@rule")


def values(report):
    return [(e.tag, e.text) for e in etree.parse(report.outputs["result"]).iterfind("Invoice//*")]


@each_syntax
def test_every_syntax_gives_the_same_values(run, xml):
    report = run(xml)
    assert (report.accepted, report.sums, warnings(report)) == (1, {"payable": Decimal("250.00")}, [])
    found = values(report)
    assert {("id", "2026/03/117"), ("due", "2026-04-01"), ("vat", "49.80")} <= set(found)
    assert {tag for tag, _ in set(found) ^ set(values(run(UBL)))} <= {"document"}


@each_syntax
@pytest.mark.parametrize(
    ("changes", "rules"),
    [
        ({"310.00": "310.01", "300.00": "300.01", "349.80": "349.81", "0.20": "0.19"}, ["BR-CO-10"]),
        ({"310.00": "310.01"}, ["BR-CO-10", "BR-CO-13"]),
        ({"20.00": "20.01"}, ["BR-CO-11"]),
        ({"10.00": "9.99"}, ["BR-CO-12"]),
        ({"300.00": "300.01", "349.80": "349.81", "0.20": "0.19"}, ["BR-CO-13"]),
        ({"45.60": "45.61"}, ["BR-CO-14"]),
        ({"349.80": "349.81", "0.20": "0.19"}, ["BR-CO-15"]),
        ({"100.00": "100.01"}, ["BR-CO-16"]),
        ({"240.00": "245.32"}, ["BR-CO-17"]),  # the rate gives 46.61
        ({"240.00": "245.21"}, []),  # 46.59
        ({"20.00": "19.995"}, []),
        ({"20.00": "20.005"}, ["BR-CO-11"]),
        ({"2026/03/117": " ", "100.00": "1"}, ["BR-02", "BR-CO-16"]),
        ({"349.80": ""}, ["BR-14", "BR-CO-15", "BR-CO-16"]),
        ({"100.00": "100,00"}, ["unreadable"]),
        ({"100.00": "9" * 900}, ["BR-CO-16"]),
    ],
)
def test_a_wrong_value_breaks_its_rule(run, xml, changes, rules):
    assert run(xml, changes).reasons == dict.fromkeys(rules, 1)


@each_syntax
def test_an_invoice_without_totals_is_rejected(run, xml):
    bare = re.sub(r"(?s)<(cac:LegalMonetaryTotal|\w+HeaderMonetarySummation)>.*</\1>", "", xml)
    assert run(bare).reasons == {"BR-CO-15": 1}


def test_vat_that_is_off_by_exactly_one_passes_only_in_cii(run):
    assert [run(xml, {"240.00": "245.26"}).reasons for xml in (UBL, CII)] == [{"BR-CO-17": 1}, {}]


def test_a_cii_gross_total_that_leaves_out_the_vat_is_a_warning(run):
    changes = {"349.80": "300.00", "100.00": "50.20"}
    report = run(CII, changes)
    assert (report.accepted, warnings(report)) == (1, ["BR-CO-15"])
    assert run(UBL, changes).reasons == {"BR-CO-15": 1}


def test_a_cii_total_in_another_currency_is_left_alone(run):
    other = '<TaxTotalAmount currencyID="SEK">550</TaxTotalAmount><RoundingAmount>'
    assert ("vat", "49.80") in values(run(CII.replace("<RoundingAmount>", other)))


@each_syntax
@pytest.mark.parametrize(("price", "expected"), [("125.01", []), ("125.02", ["line-amount"])])
def test_a_line_that_is_not_quantity_times_price_is_a_warning(run, xml, price, expected):
    report = run(xml, {"125.00": price})
    assert (report.accepted, warnings(report)) == (1, expected)


def test_the_receipt_gives_both_amounts(run):
    receipt = etree.parse(run(UBL, {"45.60": "45.61"}).outputs["receipt"])
    assert receipt.xpath("record[@key='2026/03/117']/violation/text()") == [
        "The VAT total is 49.80, but the VAT categories give 49.81."
    ]


def test_an_envelope_may_hold_many_invoices(run):
    ubl, cii = UBL.partition("?>")[2], CII.partition("?>")[2]
    report = run(f'<Envelope xmlns="urn:any">{ubl}{cii}{ubl.replace(">100.00<", ">1<")}</Envelope>')
    assert (report.records, report.accepted, report.sums) == (3, 2, {"payable": Decimal("500.00")})


@pytest.mark.parametrize(
    "saved",
    [
        UBL.replace("UTF-8", "UTF-16").encode("utf-16"),
        UBL.replace("UTF-8", "windows-1252").replace("\n", "\r\n").encode("cp1252"),
        UBL.replace("cbc", "b").replace("\n", " ").encode("utf-8-sig"),
        UBL.replace(">49.80<", ">\n 49<!-- VAT -->.80 <").replace(">EUR<", "> <![CDATA[EUR]]> <").encode(),
    ],
    ids=["utf-16", "windows", "one line", "padded"],
)
def test_other_ways_to_save_give_the_same_values(run, saved):
    assert values(run(saved)) == values(run(UBL))


def test_another_kind_of_document_is_rejected(run):
    report = run("<Invoice><ID>1</ID></Invoice>")
    assert (report.state, report.reasons) == ("REJECTED", {"no-records": 1})


def test_a_large_attachment_needs_its_setting(run):
    xml = UBL.replace("<cbc:IssueDate>", f"<cbc:Note>{'A' * 11_000_000}</cbc:Note><cbc:IssueDate>")
    assert "huge_text" in run(xml).error
    assert run(xml, huge_text="on").accepted == 1


def test_official_rules_are_added_for_their_syntax(run, tmp_path):
    (tmp_path / "cii.xsl").write_text(
        """<schematron-output xsl:version="2.0" xmlns="http://purl.oclc.org/dsdl/svrl"
             xmlns:xsl="http://www.w3.org/1999/XSL/Transform">
           <failed-assert id="BR-CO-16"/><failed-assert id="BR-27"/></schematron-output>"""
    )
    report = run(CII, {"100.00": "1", "45.60": "45.61"}, cii_rules=str(tmp_path / "cii.xsl"))
    assert report.reasons == {"BR-27": 1, "BR-CO-14": 1, "BR-CO-16": 1}
    report = run(UBL, cii_rules=str(tmp_path / "cii.xsl"))
    assert (report.accepted, warnings(report)) == (1, ["built-in-only"])
