"""One output of a pipeline, ready to render: picks the kind of template, and checks what comes out."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from lxml import etree

from streamapp.errors import StreamappError
from streamapp.pipeline.judge import Outcome
from streamapp.pipeline.ledger import Ledger
from streamapp.pipeline.outputs import Output, Receipt
from streamapp.render.jinja import JinjaTemplate
from streamapp.render.plain import PlainResult
from streamapp.render.xslt import Stylesheet
from streamapp.xml.parser import BadFileError, GrowingTree
from streamapp.xml.schemas import Schemas

_BLOCK_CHARACTERS = 2**18


class Document(NamedTuple):
    """`content` must be read before the next document is asked for."""

    record: Any  # None unless the output is per record
    content: Iterator[bytes]


class Renderer:
    def __init__(self, name: str, output: Output) -> None:
        self.name, self.output = name, output
        self._template = _template_for(output)
        self._schemas = Schemas(output.xsd) if output.xsd else None
        self.files = self._template.files

    def is_due(self, outcome: Outcome) -> bool:
        """Whether the output is written once the checks are done."""
        return isinstance(self.output, Receipt) or (self.output.per != "chunk" and not outcome.rejection)

    def documents(self, ledger: Ledger, outcome: Outcome | None) -> Iterator[Document]:
        """With no outcome yet, the document is provisional."""
        variables = {
            "provisional": outcome is None,
            "state": "REJECTED" if outcome and outcome.rejection else "COMPLETED",
            "violations": outcome.violations if outcome else [],
        }
        if self.output.per != "record":
            yield Document(None, self._checked(self._template.render(ledger, variables)))
            return
        for record in ledger.records("accepted"):
            yield Document(
                record, self._checked(self._template.render(ledger, variables | {"record": record}))
            )

    def _checked(self, texts: Iterable[str]) -> Iterator[bytes]:
        """Passes the document on, and raises before its end unless it is well-formed and valid."""
        blocks = _blocks(iter(texts))
        first = next(blocks, b"").lstrip()
        try:
            schema = self._schema_for(first)
            parser = etree.XMLParser(target=_NoTree(), schema=schema, huge_tree=True, resolve_entities=False)
            for block in chain([first], blocks):
                for start in range(0, len(block), 2**15):
                    parser.feed(block[start : start + 2**15])
                self._raise_first(parser)
                yield block
            parser.close()
            self._raise_first(parser)
        except (etree.XMLSyntaxError, BadFileError) as error:
            raise StreamappError(
                f"The output {self.name} is not usable XML: {error}", hint="Mend its template."
            ) from None

    def _schema_for(self, start: bytes) -> etree.XMLSchema | None:
        if not self._schemas:
            return None
        tree = GrowingTree(huge_text=True)
        tree.feed(start)
        tag = "" if tree.root is None else str(tree.root.tag)
        if (schema := self._schemas.for_root(tag)) is None:
            raise StreamappError(
                f"No schema in {self._schemas.path} declares {tag}, the root of {self.name}."
            )
        return schema

    def _raise_first(self, parser: "etree.XMLParser[Any]") -> None:
        for entry in parser.feed_error_log.filter_from_errors():
            raise StreamappError(
                f"The output {self.name} is not valid: {entry.message}", hint="Mend its template."
            )


class _NoTree:
    """A parser target without callbacks: libxml2 checks the document and builds nothing."""

    def close(self) -> None:
        return None


def _template_for(output: Output) -> JinjaTemplate | Stylesheet | PlainResult:
    if output.template is None:
        plain_receipt = Path(__file__).with_name("receipt.xml.j2")
        return JinjaTemplate(plain_receipt) if isinstance(output, Receipt) else PlainResult(output.root)
    if output.template.suffix.lower() in (".xsl", ".xslt"):
        return Stylesheet(output.template, output.root)
    return JinjaTemplate(output.template)


def _blocks(texts: Iterator[str]) -> Iterator[bytes]:
    block: list[str] = []
    size = 0
    while few := list(islice(texts, 128)):
        block.append("".join(few))
        size += len(block[-1])
        if size >= _BLOCK_CHARACTERS:
            yield "".join(block).encode()
            block, size = [], 0
    yield "".join(block).encode()
