"""SEPA credit transfers (pain.001) and direct debits (pain.008), answered with a pain.002."""

from streamapp import Output, Pipeline, Receipt

from .model import DirectDebit, Payment
from .rules import price, valid_block, valid_mandate, valid_message, valid_payment


def pipeline() -> Pipeline:
    return Pipeline(
        "sepa",
        records=[Payment, DirectDebit],
        steps={"VALIDATED": [valid_payment, valid_mandate], "CALCULATED": [price]},
        checks=[valid_block, valid_message],
        outputs={"result": Output("result.xml.j2"), "receipt": Receipt("receipt.xml.j2")},
    )
