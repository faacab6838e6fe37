"""Jinja2 templates, with escaping forced on and nothing undefined."""

import dataclasses
import traceback
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import jinja2.meta
from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.filters import make_attrgetter, sync_do_join
from markupsafe import Markup

from streamapp.errors import StreamappError, UsageError
from streamapp.formats.xml.chunk import record_xml
from streamapp.pipeline.holds import Hold
from streamapp.pipeline.values import as_text
from streamapp.runtime.locations import location_of
from streamapp.runtime.render.drafts import Drafts, Loop
from streamapp.runtime.render.fragments import Draft
from streamapp.runtime.render.loops import early_loops
from streamapp.runtime.render.numbers import formatted, percent, rounded
from streamapp.runtime.render.shares import Share
from streamapp.runtime.render.streams import Stream, Sums, groups
from streamapp.runtime.render.text import Written, escaped, legal
from streamapp.runtime.results import RunResults

# Jinja turns their input into text in Python's way, which gives None, True and 1E+3.
_TEXT_FILTERS = {"capitalize", "center", "e", "escape", "forceescape", "lower", "replace", "safe", "string"}
_TEXT_FILTERS |= {"indent", "striptags", "title", "trim", "truncate", "upper", "urlencode", "wordwrap"}
_ERRORS = (jinja2.TemplateError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class _XmlCode(CodeGenerator):
    """Compiles a template so that each value is formatted for XML with a single call."""

    def visit_Template(self, node: nodes.Template, frame: Frame | None = None) -> None:
        for applied in list(node.find_all(nodes.Filter)):
            if applied.node and applied.name in _TEXT_FILTERS:
                applied.node = _as_text_node(applied.node)
        for joined in list(node.find_all(nodes.Concat)):
            joined.nodes = list(map(_as_text_node, joined.nodes))
        node.set_environment(self.environment)
        self.writeline(f"from {escaped.__module__} import escaped")
        self.writeline(f"from {percent.__module__} import percent")
        super().visit_Template(node, frame)

    def visit_Mod(self, node: nodes.BinExpr, frame: Frame) -> None:
        self.write("percent(")
        for operand in (node.left, node.right):
            self.visit(operand, frame)
            self.write(",")
        self.write(")")

    def visit_Output(self, node: nodes.Output, frame: Frame) -> None:
        if frame.require_output_check:  # outside the blocks of a template that extends another
            super().visit_Output(node, frame)
            return
        match node.nodes:
            case [nodes.MarkSafe(expr=draft)]:  # only `Loop` makes this node
                self._write_draft(draft, frame)
                return
        self.start_write(frame, node)
        self.write("''.join((")
        for child in node.nodes:
            self.newline(child)
            if isinstance(child, nodes.TemplateData):
                self.write(f"{child.data!r},")
            else:
                self.write("escaped(")
                self.visit(child, frame)
                self.write("),")
        self.write("))")
        self.end_write(frame)

    def _write_draft(self, draft: nodes.Expr, frame: Frame) -> None:
        """It stays packed, unless the template goes on to work with its text, as a filter or a macro does."""
        self.start_write(frame, draft)
        self.write("(" if frame.buffer is None and frame.block is None else "str(")
        self.visit(draft, frame)
        self.write(")")
        self.end_write(frame)

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        """Takes Jinja's slower way, which also tries an item of that name, only if there is no attribute."""
        if not isinstance(node.node, nodes.Name):
            super().visit_Getattr(node, frame)
            return
        self.write("(found if (found := getattr(")
        self.visit(node.node, frame)
        self.write(f", {node.attr!r}, missing)) is not missing else ")
        super().visit_Getattr(node, frame)
        self.write(")")


def _as_text_node(value: nodes.Expr) -> nodes.Expr:
    return nodes.Filter(value, "_text", [], [], None, None, lineno=value.lineno)


class _Undefined(jinja2.StrictUndefined):
    """Lists the names that exist, where Jinja would show a class's internal module."""

    __slots__ = ()

    @property
    def _undefined_message(self) -> str:
        owner = self._undefined_obj
        if dataclasses.is_dataclass(owner):
            what, known = type(owner).__name__, [field.name for field in dataclasses.fields(owner)]
        elif isinstance(owner, Sums):
            what, known = "sums", list(owner)
        else:
            return super()._undefined_message
        return f"{what} has no attribute {self._undefined_name!r}. It has: {', '.join(known) or 'none'}"


class JinjaTemplate:
    def __init__(self, path: Path) -> None:
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(path.parent, encoding="utf-8-sig"),
            autoescape=True,
            undefined=_Undefined,
            finalize=lambda value: Markup(escaped(value)),
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            auto_reload=False,
        )
        environment.code_generator_class = _XmlCode
        environment.filters.update(_FILTERS)
        environment.tests["_written"] = lambda value: type(value) in (Written, Draft)
        self.files, trees = [path], {}
        try:
            for file in self.files:  # grows as includes are found; loading them now freezes their text
                name = file.relative_to(path.parent).as_posix()
                environment.get_template(name)
                trees[file] = tree = environment.parse(file.read_text("utf-8-sig"))
                included = {
                    path.parent / name for name in jinja2.meta.find_referenced_templates(tree) if name
                }
                self.files += sorted(included - set(self.files))
        except jinja2.TemplateSyntaxError as error:
            raise UsageError(f"{error.filename}, line {error.lineno}: {error.message}") from None
        except jinja2.TemplateNotFound as error:
            hint = "A template includes files from its own folder and below."
            raise UsageError(f"{path} includes {error.name}, which is not found.", hint=hint) from None
        except UnicodeDecodeError:
            raise UsageError(f"{file} is not UTF-8.", hint="Save templates as UTF-8.") from None
        self.loops = [Loop(environment, *found) for found in early_loops(trees[path])]
        self._template = environment.get_template(path.name)
        if self.loops:
            code = environment.compile(trees[path], path.name, self._template.filename)
            self._template = jinja2.Template.from_code(environment, code, self._template.globals)

    def render(self, results: RunResults, variables: Mapping[str, Any]) -> Iterator[str | Draft]:
        whole = results.whole if isinstance(results, Share) else results
        try:
            yield from self._template.generate(
                variables,
                _results=results,
                _drafts=Drafts(results, self.loops),
                run=results.run,
                file=results.run.file,
                records=Stream(whole, "all"),
                accepted=Stream(results, "accepted"),
                rejected=Stream(whole, "rejected"),
                held=Stream(whole, "held"),
                flagged=Stream(whole, "flagged"),
                groups=partial(groups, results),
            )
        except _ERRORS as error:
            own = {file.resolve() for file in self.files}
            frames = [
                f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename).resolve() in own
            ]
            where = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else self.files[0]
            raise StreamappError(f"{where}: {error}.", hint="Fix the template.") from error


@jinja2.pass_context
def _drafted(context: jinja2.runtime.Context, records: object, loop: str) -> object:
    return context["_drafts"].in_place_of(records, loop)


@jinja2.pass_context
def _xml(context: jinja2.runtime.Context, record: object) -> Markup:
    return Markup(record_xml(context["_results"].element(location_of(record).first)))


@jinja2.pass_context
def _keys(context: jinja2.runtime.Context, item: object) -> list[str]:
    pipeline, kind = context["_results"].pipeline, type(item).__name__
    values = [getattr(item, field.name) for field in (pipeline.records | pipeline.groups)[kind].keys]
    flat = [one for value in values for one in (value if isinstance(value, list) else [value])]
    return [as_text(value) for value in flat if value is not None]


def _text(value: object) -> str:
    return value if isinstance(value, Markup) else legal(as_text(value))


@jinja2.pass_eval_context
def _join(
    context: nodes.EvalContext, values: Iterable[Any], d: str = "", attribute: str | None = None
) -> str:
    if attribute is not None:
        values = map(make_attrgetter(context.environment, attribute), values)
    return sync_do_join(context, map(_text, values), d)


_FILTERS: dict[str, Any] = {
    "position": lambda item: location_of(item).first,
    "violations": lambda item: location_of(item).violations,
    "is_rejected": lambda item: location_of(item).rejected,
    "is_held": lambda item: location_of(item).held,
    "holds": lambda item: [found for found in location_of(item).violations if isinstance(found, Hold)],
    "kind": lambda item: type(item).__name__,
    "keys": _keys,
    "xml": _xml,
    "join": _join,
    "format": formatted,
    "round": rounded,
    "_text": _text,
    "_drafted": _drafted,
}
