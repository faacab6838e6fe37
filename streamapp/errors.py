"""The errors that reach a person: each says what happened and what to do next."""

import traceback


class StreamappError(Exception):
    """A technical failure with a known cause. Commands print it without a traceback and exit with 1."""

    def __init__(self, message: str, *, hint: str = "") -> None:
        super().__init__(f"{message} {hint}".strip())


class UsageError(StreamappError):
    """A wrong call, setting or pipeline. Commands exit with 2."""


class OutageError(StreamappError):
    """Something we depend on cannot be reached. The job is tried again and uses up no attempt."""


def described(error: BaseException) -> str:
    """In one line. Our own errors need no class name."""
    if isinstance(error, StreamappError):
        return str(error)
    return " ".join(line.strip() for line in traceback.format_exception_only(error))
