"""Jinja2 templates, with escaping forced on and nothing undefined."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import jinja2.meta
from markupsafe import Markup

from streamapp.errors import UsageError
from streamapp.pipeline.ledger import Ledger, place_of
from streamapp.pipeline.values import as_text
from streamapp.render.streams import Stream, groups
from streamapp.render.text import printed
from streamapp.xml.chunk import record_xml


class JinjaTemplate:
    def __init__(self, path: Path) -> None:
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(path.parent, encoding="utf-8-sig"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            finalize=printed,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            auto_reload=False,
        )
        environment.filters.update(_FILTERS)
        self.files = [path]
        try:
            for file in self.files:  # grows as includes are found; loading them now pins their text
                name = file.relative_to(path.parent).as_posix()
                environment.get_template(name)
                tree = environment.parse(file.read_text("utf-8-sig"))
                included = {
                    path.parent / name for name in jinja2.meta.find_referenced_templates(tree) if name
                }
                self.files += sorted(included - set(self.files))
        except jinja2.TemplateSyntaxError as error:
            raise UsageError(f"{error.filename}, line {error.lineno}: {error.message}") from None
        except jinja2.TemplateNotFound as error:
            raise UsageError(f"{path} includes {error.name}, which does not exist.") from None
        except UnicodeDecodeError:
            raise UsageError(f"{file} is not UTF-8.", hint="Save templates as UTF-8.") from None
        self._template = environment.get_template(path.name)

    def render(self, ledger: Ledger, variables: Mapping[str, Any]) -> Iterator[str]:
        return self._template.generate(
            variables,
            _ledger=ledger,
            run=ledger.run,
            file=ledger.run.file,
            records=Stream(ledger, "all"),
            accepted=Stream(ledger, "accepted"),
            rejected=Stream(ledger, "rejected"),
            flagged=Stream(ledger, "flagged"),
            groups=partial(groups, ledger),
        )


@jinja2.pass_context
def _xml(context: jinja2.runtime.Context, record: object) -> Markup:
    return Markup(record_xml(context["_ledger"].element(place_of(record).first)))


@jinja2.pass_context
def _keys(context: jinja2.runtime.Context, item: object) -> list[str]:
    pipeline, kind = context["_ledger"].pipeline, type(item).__name__
    values = [getattr(item, field.name) for field in (pipeline.records | pipeline.groups)[kind].keys]
    flat = [one for value in values for one in (value if isinstance(value, list) else [value])]
    return [as_text(value) for value in flat if value is not None]


_FILTERS: dict[str, Any] = {
    "position": lambda item: place_of(item).first,
    "violations": lambda item: place_of(item).violations,
    "is_rejected": lambda item: place_of(item).rejected,
    "kind": lambda item: type(item).__name__,
    "keys": _keys,
    "xml": _xml,
}
