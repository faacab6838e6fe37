"""Text from outside, made fit to store and to print."""

# These reorder the text that follows, so that an account or an amount could read as another one.
BIDI_CONTROLS = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"


def shown(name: str) -> str:
    """A name from a file system as text that can be stored: bytes that are not UTF-8 become \\xe4."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace").replace("\0", "\\x00")


def counted(count: int, one: str, several: str = "") -> str:
    return f"{count:,} {one if count == 1 else several or one + 's'}"
