"""Checks a supplier's catalogue, and turns it into a shop's feed with XSLT."""

from collections.abc import Iterator
from decimal import ROUND_HALF_UP, Decimal
from typing import Annotated

from streamapp import At, Group, Key, Output, Pipeline, Record, Violation


class Catalogue(Group, path="/catalogue"):
    vat_percent: Annotated[Decimal, At("@vat")]


class Product(Record, path="product"):
    catalogue: Catalogue
    sku: Annotated[str, At("@sku"), Key]
    name: Annotated[str, At("name[@lang='en']", "name[1]")]
    net_price: Annotated[Decimal, At("price")]
    shop_price: Decimal | None = None


def has_a_price(product: Product) -> Iterator[Violation]:
    if product.net_price <= 0:
        yield Violation("price", "The price must be above zero.", field="net_price")


def add_vat(product: Product) -> None:
    gross = product.net_price * (100 + product.catalogue.vat_percent) / 100
    product.shop_price = gross.quantize(Decimal("0.01"), ROUND_HALF_UP)


pipeline = Pipeline(
    "catalogue",
    records=[Product],
    steps={"VALIDATED": [has_a_price], "CALCULATED": [add_vat]},
    outputs={"result": Output("feed.xsl", root="feed")},
)
