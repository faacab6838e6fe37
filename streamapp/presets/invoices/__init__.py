"""Electronic invoices under EN 16931: UBL invoices and credit notes, and CII."""

from pathlib import Path

from streamapp import Output, Pipeline
from streamapp.presets.invoices.model import NAMESPACES, Invoice
from streamapp.presets.invoices.rules import Rules, total_vat

__all__ = ["Invoice", "pipeline"]


def pipeline(
    ubl_rules: Path | None = None, cii_rules: Path | None = None, huge_text: bool = False
) -> Pipeline:
    """`ubl_rules` and `cii_rules` name the official XSLT. `huge_text` admits attachments over 10 MB."""
    return Pipeline(
        "invoices",
        records=[Invoice],
        steps={"VALIDATED": [Rules(ubl_rules, cii_rules)], "CALCULATED": [total_vat]},
        outputs={"result": Output("result.xml.j2")},
        namespaces=NAMESPACES,
        huge_text=huge_text,
    )
