"""One output of a pipeline, ready to render: picks the kind of template, and checks what comes out."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from lxml import etree

from streamapp.errors import StreamappError, UsageError
from streamapp.formats.xml.faults import check_memory
from streamapp.formats.xml.parser import BadFileError, slices, treeless_parser, up_to_root
from streamapp.formats.xml.schemas import Schemas
from streamapp.pipeline.outputs import Output, Receipt, Records
from streamapp.pipeline.pipeline import Pipeline
from streamapp.pipeline.run import Run
from streamapp.runtime.checks import Outcome
from streamapp.runtime.locations import location_of
from streamapp.runtime.names import output_values
from streamapp.runtime.render.divide import by_values, check_fields, is_wanted
from streamapp.runtime.render.drafts import Loop
from streamapp.runtime.render.fallbacks import Fallbacks
from streamapp.runtime.render.fragments import Draft, Fragment, in_blocks
from streamapp.runtime.render.frames import FrameReader, checked_rows
from streamapp.runtime.render.jinja import JinjaTemplate
from streamapp.runtime.render.plain import PlainResult
from streamapp.runtime.render.records import IndexEntry, RecordWriter
from streamapp.runtime.render.shares import Share, shares
from streamapp.runtime.render.streams import Stream
from streamapp.runtime.render.xslt import Stylesheet
from streamapp.runtime.results import RunResults
from streamapp.runtime.rows import ChunkResult

_FIX = "Fix its template."
_IF_EMPTY = "No record is accepted. If the document needs one, leave it out with Output(..., empty=False)."
_ENCODING = re.compile(r"""<\?xml\s[^>]*?encoding\s*=\s*["']([^"']+)""")


@dataclass
class Document:
    """`content` must be read before the next document is asked for."""

    content: Iterator[bytes] = field(init=False)
    record: Any = None  # if the output is per record
    position: int = 0  # of its first record, if the output is per record or split
    by: Any = None
    number: int = 1
    label: str = ""
    on_index: Callable[[IndexEntry], None] | None = None  # is called while JSON lines are read

    def name_values(self, run: Run, output: str, chunk_position: int = 0) -> dict[str, Any]:
        position, split = self.position or chunk_position, {"by": self.by, "label": self.label}
        return output_values(run, output, record=self.record, position=position, number=self.number, **split)


class Renderer:
    def __init__(self, name: str, output: Output, pipeline: Pipeline) -> None:
        self.name, self.output = name, output
        check_fields(name, output, pipeline)
        self.writer = RecordWriter(name, output, pipeline) if isinstance(output, Records) else None
        self._template = _template_for(output)
        self._schemas = Schemas(output.xsd) if output.xsd else None
        self.files = [*self._template.files, *(self._schemas.files if self._schemas else ())]
        self.loops: list[Loop] = []
        if isinstance(self._template, JinjaTemplate) and output.per == "file" and not output.is_selective:
            self.loops = self._template.loops

    def is_due(self, outcome: Outcome) -> bool:
        """Whether the output is written once the checks are done."""
        if isinstance(self.output, Receipt):
            return True
        count = {"accepted": outcome.accepted, "rejected": outcome.rejected, "all": outcome.records}
        has_content = (self.output.empty and not outcome.is_release) or count[self.output.only] > 0
        return self.output.per != "chunk" and not outcome.rejection and has_content

    def documents(self, results: RunResults, outcome: Outcome | None) -> Iterator[Document]:
        """In the order of their positions. With no outcome yet, they are provisional."""
        for document, own in self._planned(results):
            yield self._filled(document, own, outcome)

    def batch(self, results: RunResults, outcome: Outcome, number: int) -> Document:
        """One document with all of these records, which a cut has chosen."""
        by = by_values(self.output, results.record(1)) if self.output.by else None
        return self._filled(Document(by=by, number=number), results, outcome)

    def _filled(self, document: Document, results: RunResults, outcome: Outcome | None) -> Document:
        if self.writer:
            document.content = self._as_data(self.writer, document, results, provisional=outcome is None)
        else:
            document.content = self._as_xml(document, results, outcome)
        return document

    def _planned(self, results: RunResults) -> Iterator[tuple[Document, RunResults]]:
        output = self.output
        if output.per == "record":
            for record in filter(partial(is_wanted, self.name, output), results.records("accepted")):
                yield Document(record, location_of(record).first, by_values(output, record)), results
        elif output.is_selective:
            with_xml = isinstance(self._template, Stylesheet) and bool(output.by)
            for share in shares(self.name, output, results, with_xml=with_xml):
                position, number, label = share.heading
                by = by_values(output, next(share.records("all", position, position))) if output.by else None
                yield Document(None, position if output.is_split else 0, by, number, label), share
        elif output.empty or Stream(results, output.only).count:
            yield Document(), results

    def _as_data(
        self, writer: RecordWriter, document: Document, results: RunResults, *, provisional: bool
    ) -> Iterator[bytes]:
        pages = results.rows() if isinstance(results, Share) else checked_rows(results, self.output.only)
        reader = FrameReader(results, writer.columns, provisional=provisional)
        yield from writer.write(map(reader.frame, filter(None, pages)), document.on_index)

    def _as_xml(self, document: Document, results: RunResults, outcome: Outcome | None) -> Iterator[bytes]:
        variables: dict[str, Any] = {
            "provisional": outcome is None,
            "state": "REJECTED" if outcome and outcome.rejection else "COMPLETED",
            "violations": outcome.violations if outcome else [],
            "number": document.number,
        }
        variables |= {"by": document.by} if document.by else {}
        if document.record is not None:
            return self._checked(self._template.render(results, variables | {"record": document.record}))
        is_empty = not isinstance(self.output, Receipt) and not results.counts().accepted.count
        return self._checked(self._template.render(results, variables), _IF_EMPTY if is_empty else _FIX)

    def _checked(self, texts: Iterable[str | Draft], remedy: str = _FIX) -> Iterator[bytes]:
        """Passes the document on, and raises before its end unless it is well-formed and valid."""
        blocks = self._encoded(in_blocks(texts))
        first = next(blocks)
        try:
            # A parser with a schema overlooks undeclared prefixes, so one without goes first.
            parsers = [treeless_parser()]
            if self._schemas:
                parsers.append(treeless_parser(self._schema_for(self._schemas, first)))
            for block in chain([first], blocks):
                short = block.stand_in if isinstance(block, Fragment) else block
                for parser, xml in zip(parsers, (short, block), strict=False):
                    for piece in slices(xml):
                        parser.feed(piece)
                    self._raise_first(parser, remedy)
                yield block
            for parser in parsers:
                parser.close()
                self._raise_first(parser, remedy)
        except (etree.XMLSyntaxError, BadFileError) as error:
            check_memory([], error)
            cause = error.msg if isinstance(error, etree.XMLSyntaxError) else error
            raise StreamappError(
                f"The output {self.name} is not well-formed XML: {cause}.", hint=remedy
            ) from None

    def _encoded(self, blocks: Iterator[str | Draft]) -> Iterator[bytes]:
        """In the encoding that the document declares."""
        first = str(next(blocks)).lstrip()
        declared = _ENCODING.match(first)
        encoding = declared[1] if declared else "utf-8"
        try:
            encoder = codecs.getincrementalencoder(encoding)("xmlcharrefreplace")
        except LookupError as error:
            raise StreamappError(f"The output {self.name} declares an {error}.") from None
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        return (
            Fragment.of(block) if is_utf8 and isinstance(block, Draft) else encoder.encode(str(block))
            for block in chain([first], filter(None, blocks))
        )

    def _schema_for(self, schemas: Schemas, start: bytes) -> etree.XMLSchema:
        root = up_to_root(start).root
        tag = "nothing" if root is None else str(root.tag)
        if (schema := schemas.for_root(tag)) is None:
            raise StreamappError(
                f"No schema in {schemas.path} declares {tag}, the root of the output {self.name}."
            )
        return schema

    def _raise_first(self, parser: "etree.XMLParser[Any]", remedy: str) -> None:
        check_memory(parser.feed_error_log)
        for entry in parser.feed_error_log.filter_from_errors():
            raise StreamappError(
                f"The output {self.name} is not valid: {entry.message.rstrip('.')}.", hint=remedy
            )


def drafts_of(
    renderers: Iterable[Renderer],
    pipeline: Pipeline,
    run: Run,
    chunk_result: ChunkResult,
    fallbacks: Fallbacks | None = None,
) -> dict[str, bytes]:
    """A page's drafts for all outputs, by loop."""
    loops = {loop.id: loop for renderer in renderers for loop in renderer.loops}
    drafts = {}
    for name, loop in loops.items() if chunk_result.records else ():
        try:
            if draft := loop.draft(pipeline, run, chunk_result.records, chunk_result.objects):
                drafts[name] = draft
        except Exception as error:  # if the template is at fault, `render` will say where
            (fallbacks or Fallbacks()).record("drafts", error)
    return drafts


def _template_for(output: Output) -> JinjaTemplate | Stylesheet | PlainResult:
    if output.template is None:
        plain_receipt = Path(__file__).with_name("receipt.xml.j2")
        return JinjaTemplate(plain_receipt) if isinstance(output, Receipt) else PlainResult(output.root)
    if output.template.suffix.lower() not in (".xsl", ".xslt"):
        return JinjaTemplate(output.template)
    if isinstance(output, Receipt):
        hint = "An XSLT sees accepted records only: use a Jinja2 template."
        raise UsageError(f"{output.template} cannot write a receipt.", hint=hint)
    return Stylesheet(output.template, output.root)
