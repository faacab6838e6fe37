"""Log lines, as text or JSON. Those written during a job carry its correlation id."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from streamapp.core.text import BIDI_CONTROLS

about: ContextVar[dict[str, str]] = ContextVar("about")

_PASSWORD = re.compile(r"(?<=://)([^/:@\s]*):[^/\s]*@")
_CONTROL = re.compile(rf"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff{BIDI_CONTROLS}]")
# These report each step of a reconnect or a repair. We report the outage or the damage itself, once.
_CHATTY = ("aiokafka", "faust", "mode", "asyncssh", "pypdf", "opentelemetry")


def configure(log_format: str, level: int) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if log_format == "json" else _Text())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("streamapp").setLevel(level)
    for name in _CHATTY:
        logging.getLogger(name).setLevel(logging.CRITICAL)


@contextmanager
def concerning(**ids: object) -> Iterator[None]:
    """For a line on one file, in code that works for several."""
    token = about.set(about.get({}) | {name: str(value) for name, value in ids.items()})
    try:
        yield
    finally:
        about.reset(token)


def printable(text: str) -> str:
    """Data for a terminal: control characters are spelled out, and nothing else changes."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def presentable(text: str) -> str:
    """An error or log line that is safe to store and to print: a URL also loses its password."""
    return printable(_PASSWORD.sub(r"\1:***@", text))


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created).strftime("%H:%M:%S")
        file = about.get({}).get("file_id")
        line = f"{time} {record.getMessage()}{f' (file {file})' if file else ''}".replace("\n", "\\n")
        return presentable(f"{line}\n{self.formatException(record.exc_info)}" if record.exc_info else line)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": presentable(record.getMessage()),
        }
        if record.exc_info:
            line["traceback"] = presentable(self.formatException(record.exc_info))
        return json.dumps(line | about.get({}))
