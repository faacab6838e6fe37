"""Screens each transfer against a sanctions list while its fee is looked up."""

import csv
from collections.abc import Iterator
from decimal import ROUND_HALF_UP, Decimal
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated

from streamapp import At, Key, Parallel, Pipeline, Record, Sum, Violation

FOLDER = Path(__file__).parent


class Transfer(Record, path="Transfer"):
    id: Annotated[str, At("@id"), Key]
    payee: Annotated[str, At("Payee")]
    country: Annotated[str, At("Country")]
    amount: Annotated[Decimal, At("Amount"), Sum]
    fee: Annotated[Decimal, Sum] = Decimal(0)
    total: Annotated[Decimal, Sum] = Decimal(0)


def positive(transfer: Transfer) -> Iterator[Violation]:
    if transfer.amount <= 0:
        yield Violation("amount", "The amount must be above zero.", field="amount")


def screen(transfers: list[Transfer]) -> Iterator[tuple[Transfer, Violation]]:
    """Compares each payee with every listed name, which makes it the heavy step."""
    listed = {
        name.casefold(): name for name in (FOLDER / "sanctions.txt").read_text("utf-8-sig").splitlines()
    }
    for transfer in transfers:
        for match in get_close_matches(transfer.payee.casefold(), listed, n=1, cutoff=0.85):
            yield transfer, Violation("sanctions", f"The payee resembles {listed[match]}.", field="payee")


def look_up_fee(transfers: list[Transfer]) -> Iterator[tuple[Transfer, Violation]]:
    with (FOLDER / "fees.csv").open(encoding="utf-8-sig", newline="") as file:
        percent = {row["country"]: Decimal(row["percent"]) for row in csv.DictReader(file)}
    for transfer in transfers:
        if transfer.country in percent:
            fee = transfer.amount * percent[transfer.country] / 100
            transfer.fee = fee.quantize(Decimal("0.01"), ROUND_HALF_UP)
        else:
            yield transfer, Violation("country", f"There is no fee for {transfer.country}.", field="country")


def add_up(transfer: Transfer) -> None:
    transfer.total = transfer.amount + transfer.fee


pipeline = Pipeline(
    "transfers",
    records=[Transfer],
    steps={
        "VALIDATED": [positive],
        "SCREENED": [Parallel({"screening": screen, "fees": look_up_fee}, join="all")],
        "CALCULATED": [add_up],
    },
)
