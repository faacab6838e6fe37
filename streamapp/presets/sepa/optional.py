"""The rules that banks differ on. A setting turns each of them on."""

import re
from collections.abc import Callable, Iterator
from datetime import timedelta

from streamapp import Element, Run, Violation

from .model import Block, Message, Payment

_NOT_LATIN = re.compile(r"[^a-zA-Z0-9/?:().,'+ -]")
_PADDING = " \t\r\n"


def latin_payment(payment: Payment, element: Element) -> Violation | None:
    """Looks at all of the payment's text, also what no field names, such as an address."""
    for inner in element.iter():
        if inner.text and not len(inner) and (found := _NOT_LATIN.search(inner.text.strip(_PADDING))):
            return _not_latin(str(inner.tag).rpartition("}")[2], found[0])
    return None


def latin_header(group: Message | Block) -> Iterator[Violation]:
    if isinstance(group, Message):
        texts = {"MsgId": group.id, "InitgPty/Nm": group.initiator}
    else:
        texts = {"PmtInfId": group.id, "Cdtr/Nm" if group.is_debit else "Dbtr/Nm": group.name}
    for name, text in texts.items():
        if found := _NOT_LATIN.search(text or ""):
            yield _not_latin(name, found[0])


def _not_latin(name: str, character: str) -> Violation:
    return Violation("RR10", f"{name} holds {character!r}, which is outside the SEPA character set.")


# Dates count from the day the file arrived, so that a replay gives the same answer.


def timely_message(message: Message, run: Run) -> Iterator[Violation]:
    latest = run.file.received_at.date() + timedelta(days=1)  # the sender's day may be ahead of UTC
    if message.created is None:
        yield Violation("DT02", "CreDtTm is missing.", "created")
    elif message.created.date() > latest:
        yield Violation("DT02", f"The creation date {message.created.date()} lies in the future.", "created")


def timely_block(days_ahead: int, days_back: int) -> Callable[[Block, Run], Iterator[Violation]]:
    def timely_block(block: Block, run: Run) -> Iterator[Violation]:
        name, today = "ReqdColltnDt" if block.is_debit else "ReqdExctnDt", run.file.received_at.date()
        if block.due is None:
            yield Violation("DT01", f"{name} is missing.", "due")
        elif (block.due - today).days > days_ahead:
            yield Violation(
                "CH03", f"{name} {block.due} is more than {days_ahead} days after {today}.", "due"
            )
        elif (today - block.due).days > days_back:
            yield Violation(
                "CH04", f"{name} {block.due} is more than {days_back} days before {today}.", "due"
            )

    return timely_block
