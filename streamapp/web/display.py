"""Renders a template."""

import re
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
from aiohttp import web
from markupsafe import Markup

from streamapp.core.config import listed
from streamapp.core.text import BIDI_CONTROLS, counted
from streamapp.operations.tables.rows import TableRow
from streamapp.pipeline.tables import key_of
from streamapp.web import words
from streamapp.web.calls import Call
from streamapp.web.files import Run

THEME_SCRIPT = 'document.documentElement.style.colorScheme = localStorage.theme ?? "";'
# Between tags only: a link or a form must send back the value as it is.
_REORDERED_TEXT = re.compile(f">[^<>{BIDI_CONTROLS}]*+[{BIDI_CONTROLS}][^<]*")
_SPELLED_OUT = {ord(control): ascii(control)[1:-1] for control in BIDI_CONTROLS}


def render(call: Call, template: str, *, status: int = 200, **context: Any) -> web.Response:
    shared: dict[str, Any] = {
        "me": call.caller,
        "url": call.request.rel_url,
        "pipelines": call.engine.pipelines,
    }
    shared |= {"dead": 0, "open_holds": 0, "has_logins": call.has_logins}
    text = _templates().get_template(f"{template}.html").render(shared | context, status=status)
    text = _REORDERED_TEXT.sub(lambda found: found[0].translate(_SPELLED_OUT), text)
    body = text.encode(errors="backslashreplace")
    return web.Response(body=body, status=status, content_type="text/html", charset="utf-8")


def row_link(row: TableRow) -> str:
    query = {"key": key_of(row.key)} | ({"sender": row.sender} if row.sender else {})
    return f"/tables/{row.table}/row?{urlencode(query)}"


def _time(moment: datetime | None, style: str = "seconds") -> Markup:
    """In UTC. The page's script respells it as the reader has chosen."""
    if moment is None:
        return Markup()
    exact = moment.astimezone(UTC).isoformat(timespec="milliseconds")
    shown = exact[: 23 if style == "exact" else 19].replace("T", " ")
    return Markup('<time datetime="{}" data-style="{}">{}</time>').format(exact, style, shown)


def _percent(part: float, whole: float) -> str:
    return f"{min(100, max(0, 100 * part / whole)) if whole else 0:.2f}%"


def _done(run: Run) -> float:
    """The share of the file whose records are processed."""
    if run.processed_at:
        return 1
    return (
        run.bytes_read
        / (run.size or 1)
        * (run.accepted + run.rejected + run.held + run.failed)
        / (run.records or 1)
    )


@cache
def _templates() -> jinja2.Environment:
    folder = Path(__file__).parent
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "shown": words.as_shown,
        "in_one_line": words.in_one_line,
        "counted": counted,
        "number": words.number,
        "amount": words.amount,
        "dedented": words.dedented,
        "size": words.size,
        "duration": words.duration,
        "share": words.share,
        "listed": listed,
        "row_link": row_link,
        "time": _time,
        "of": _percent,
        "done": _done,
    }
    # The login page carries these, because nothing else is served before the login.
    environment.globals["base_styles"] = Markup((folder / "static" / "base.css").read_text("utf-8"))
    environment.globals["theme_script"] = Markup(THEME_SCRIPT)
    return environment
