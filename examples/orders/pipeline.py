"""Prices purchases and rentals, with each customer's terms taken from a PostgreSQL table."""

from collections.abc import Iterator
from datetime import date
from decimal import ROUND_HALF_UP, Decimal
from typing import Annotated

from streamapp import At, Key, Lookup, Pipeline, Record, Sum, Violation


class Order(Record):
    id: Annotated[str, At("@id"), Key]
    customer: Annotated[str, At("Customer"), Key]
    article: Annotated[str, At("Article")]
    discount: Decimal | None = None  # in percent; stays None for an unknown customer
    blocked: bool = False
    total: Annotated[Decimal, Sum] = Decimal(0)


class Purchase(Order, path="Purchase"):
    quantity: Annotated[int, At("Quantity")]
    unit_price: Annotated[Decimal, At("UnitPrice")]


class Rental(Order, path="Rental"):
    first_day: Annotated[date, At("From")]
    last_day: Annotated[date, At("To")]
    daily_rate: Annotated[Decimal, At("DailyRate")]


terms = Lookup("erp", "SELECT id, discount, blocked FROM customers WHERE id = ANY($1)", key="customer")


def good_customer(order: Order) -> Iterator[Violation]:
    if order.discount is None:
        yield Violation("unknown-customer", f"There is no customer {order.customer}.", field="customer")
    if order.blocked:
        yield Violation("blocked-customer", f"The customer {order.customer} is blocked.", field="customer")


def some_quantity(purchase: Purchase) -> Iterator[Violation]:
    if purchase.quantity < 1:
        yield Violation("quantity", "The quantity must be at least 1.", field="quantity")


def days_in_order(rental: Rental) -> Iterator[Violation]:
    if rental.last_day < rental.first_day:
        yield Violation("period", "The rental ends before it begins.", field="last_day")


def price_purchase(purchase: Purchase) -> None:
    purchase.total = discounted(purchase, purchase.quantity * purchase.unit_price)


def price_rental(rental: Rental) -> None:
    """Every seventh day is free."""
    days = (rental.last_day - rental.first_day).days + 1
    rental.total = discounted(rental, (days - days // 7) * rental.daily_rate)


def discounted(order: Order, amount: Decimal) -> Decimal:
    return (amount * (100 - order.discount) / 100).quantize(Decimal("0.01"), ROUND_HALF_UP)


pipeline = Pipeline(
    "orders",
    records=[Purchase, Rental],
    steps={
        "ENRICHED": [terms],
        "VALIDATED": [good_customer, some_quantity, days_in_order],
        "CALCULATED": [price_purchase, price_rental],
    },
)
