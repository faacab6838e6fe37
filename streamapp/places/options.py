"""Checks the URL and the options of a place or a channel, without repeating a secret that they may hold."""

from collections.abc import Mapping
from typing import Annotated, Self
from urllib.parse import SplitResult, urlsplit

import msgspec

from streamapp.errors import UsageError

Seconds = Annotated[float, msgspec.Meta(gt=0, le=86_400)]


class Options(msgspec.Struct, frozen=True):
    """The base of each kind's options."""

    @classmethod
    def parse(cls, given: Mapping[str, object], place: str) -> Self:
        known = cls.__struct_fields__
        if unknown := sorted(set(given) - set(known)):
            raise UsageError(
                f"{place} has no option {', '.join(unknown)}.",
                hint=f"Its options are {', '.join(known)}." if known else "It takes none.",
            )
        try:
            # Not strict, because environment variables hold numbers and booleans as text.
            return msgspec.convert(dict(given), cls, strict=False)
        except msgspec.ValidationError as error:
            raise UsageError(f"{place} has a wrong option: {error}.".replace("`$.", "`")) from None

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"


def split_url(url: str, form: str, what: str = "a place") -> SplitResult:
    """The parts of a URL that names a server as a whole. `form` shows a person what is expected."""
    try:
        parts = urlsplit(url)
        _ = parts.port  # parsed on access
    except ValueError:
        raise UsageError(f"The URL of {what} cannot be read.", hint=f"Write it as {form}.") from None
    if parts.password is not None:
        raise UsageError(
            f"The URL of {what} holds a password.", hint=f"Write it as {form}, and give secrets as options."
        )
    if parts.path.strip("/") or parts.query or parts.fragment:
        raise UsageError(
            f"The URL of {what} holds a path or a query.",
            hint=f"Write it as {form}, with nothing after it.",
        )
    return parts
