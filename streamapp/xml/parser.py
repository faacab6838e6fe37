"""libxml2, set up so that a file can reach nothing but itself and the DTD folder."""

import re
from pathlib import Path, PurePosixPath
from typing import Any

from lxml import etree

from streamapp.xml.resolvers import pin_loader

pin_loader()

Element = etree._Element

MAX_DEPTH = 256
_FEED_BYTES = 2**15  # libxml2 keeps moving the unread rest of what it was given
_FILLER = b"\0\x1a \t\r\n"  # block padding, the end-of-file mark of DOS, and blank lines between them
_MAX_PADDING = 2**20
_LIMIT_ERRORS = {"ERR_RESOURCE_LIMIT", "ERR_ENTITY_LOOP", "ERR_NAME_TOO_LONG"}
_LIMITS = (
    f"The limits are {MAX_DEPTH} levels, entities that expand to five times the file, "
    "and 10,000,000 bytes in one value unless the pipeline sets huge_text=True."
)
_ENCODING = "The encoding that the file declares, UTF-8 by default, must be the one it is saved in."
_IN_UTF_8 = re.compile(
    rb"""(?:\xef\xbb\xbf)?\s*<(?:\?xml\s(?:(?![^>]*encoding)|[^>]*encoding=.(?i:utf-8)["'])|[!\w][^\0])"""
)


class BadFileError(Exception):
    """The file cannot be read to its end. This rejects the file; it is never retried."""

    def __init__(self, rule: str, message: str) -> None:
        super().__init__(message)
        self.rule = rule


class DtdFolder(etree.Resolver):
    """Serves DTDs and entities by their bare name from one folder, and nothing from anywhere else."""

    def __init__(self, folder: Path | None) -> None:
        super().__init__()
        self.folder = folder

    def in_content(self) -> bool:
        return False

    def resolve(self, url: str | None, public_id: str | None, context: Any) -> Any:
        name = PurePosixPath((url or "").replace("\\", "/")).name
        if self.folder and name in {path.name for path in self.folder.iterdir() if path.is_file()}:
            return self.resolve_string((self.folder / name).read_bytes(), context, base_url=name)
        if self.in_content():
            raise BadFileError("bad-xml", f"An entity refers to {name!r}, which is outside the file.")
        # Most files name a DTD that they do not need. One that does fails at its first entity.
        return self.resolve_string(" ", context)


def input_options(*, huge_text: bool) -> dict[str, Any]:
    """How a partner's file is parsed. The parser also needs a `DtdFolder`, or it would open local paths."""
    return {
        "no_network": True,
        "load_dtd": True,
        "attribute_defaults": True,
        "resolve_entities": True,
        "remove_comments": True,
        "remove_pis": True,
        "collect_ids": False,
        "huge_tree": huge_text,
    }


class GrowingTree(DtdFolder):
    """A file's tree while it is being parsed. The caller takes finished elements out of it."""

    def __init__(self, *, dtd: Path | None = None, huge_text: bool = False) -> None:
        super().__init__(dtd)
        self.is_plain = False  # in UTF-8 and with no DTD, so that its elements mean the same in a chunk
        self._root: Element | None = None
        self._empty = True
        self._held = b""  # filler, which is padding if nothing else follows
        self._options = input_options(huge_text=huge_text)
        self._parser = self._new_parser(None)
        self._prolog: list[bytes] | None = []

    @property
    def root(self) -> Element | None:
        for _, element in self._parser.read_events():
            if self._root is None:
                self._root = element
                # Under the DOCTYPE of XHTML, libxml2 would add attributes and elements as it serialises.
                if (doctype := element.getroottree().docinfo).system_url:
                    doctype.public_id = doctype.system_url = None
        return self._root

    def in_content(self) -> bool:
        return self.root is not None

    def feed(self, data: bytes) -> None:
        data = self._held + data
        end = max(len(data.rstrip(_FILLER)), len(data) - _MAX_PADDING)
        data, self._held = data[:end], data[end:]
        self._empty = self._empty and not data.strip()
        while self._prolog is not None and data:
            # An event for every element is slow, so find the root's name and then ask for that alone.
            head, data = data[:512], data[512:]
            self._prolog.append(head)
            self._feed(head)
            if (root := self.root) is not None:
                prolog, self._prolog = b"".join(self._prolog), None
                self.is_plain = bool(_IN_UTF_8.match(prolog)) and b"<!DOCTYPE" not in prolog
                data = prolog + data
                self._root, self._parser = None, self._new_parser(str(root.tag))
        for start in range(0, len(data), _FEED_BYTES):
            self._feed(data[start : start + _FEED_BYTES])

    def close(self) -> None:
        if self._empty:
            raise BadFileError("bad-xml", "The file is empty.")
        # Only libxml2 knows whether a NUL is padding or part of the last character, so it gets them all.
        try:
            self._feed(self._held, at_end=True)
        except BadFileError:
            if [entry.type_name for entry in self._faults()][:1] == ["ERR_DOCUMENT_END"]:
                return
            raise
        self._feed(None, at_end=True)

    def _new_parser(self, tag: str | None) -> Any:
        parser = etree.XMLPullParser(events=("start",), tag=tag, **self._options)
        parser.resolvers.add(self)
        return parser

    def _feed(self, data: bytes | None, *, at_end: bool = False) -> None:
        problem = None
        try:
            self._parser.close() if data is None else self._parser.feed(data)
        except etree.XMLSyntaxError as error:
            problem = BadFileError("bad-xml", f"The file is not well-formed XML: {error.msg}.")
        if faults := self._faults():
            raise _explain(faults[0], at_end=at_end)
        if problem:
            raise problem

    def _faults(self) -> list[Any]:
        # libxml2 reads on after an unknown entity or prefix, and leaves a shortened value behind.
        return [
            entry
            for entry in self._parser.feed_error_log
            if entry.level >= etree.ErrorLevels.ERROR or entry.type_name == "WAR_UNDECLARED_ENTITY"
        ]


def _explain(entry: Any, *, at_end: bool) -> BadFileError:
    detail = entry.message.strip().partition("\n")[0].partition(", try XML_PARSE")[0]
    cause = f"{detail.partition(', use XML_PARSE')[0].rstrip('.')} (line {entry.line})."
    if entry.type_name in _LIMIT_ERRORS or "too big" in detail:
        return BadFileError("limit", f"The file is over a limit: {cause} {_LIMITS}")
    # This cannot be let pass: libxml2 reports 100 errors at most, so these would hide real ones.
    if entry.type_name == "WAR_NS_URI":
        remedy = "Write a space as %20, and a letter such as ü as %C3%BC."
        return BadFileError("bad-xml", f"The file has a namespace name that is not allowed: {cause} {remedy}")
    if detail == "Blank needed here":  # all that libxml2 says when the declared encoding garbles the rest
        cause = f"Its declaration is malformed, or contradicts its bytes (line {entry.line}). {_ENCODING}"
    elif "UNDECLARED_ENTITY" in entry.type_name:
        cause += " If a DTD defines it, the pipeline needs that DTD in its dtd= folder."
    elif "ENCODING" in entry.type_name or entry.domain_name == "I18N":
        cause += f" {_ENCODING}"
    elif at_end:
        cause += " It may be cut off."
    return BadFileError("bad-xml", f"The file is not well-formed XML: {cause}")


def parse(xml: bytes) -> Element:
    """Parses XML that we serialised ourselves, and so has no DTD and has passed the limits."""
    return etree.fromstring(xml, etree.XMLParser(huge_tree=True, collect_ids=False, resolve_entities=False))


class _NoTree:
    """A parser target without callbacks: libxml2 checks the document and builds nothing."""

    def close(self) -> None:
        """The one method that lxml demands of a target."""


def treeless_parser(**options: Any) -> Any:
    """For XML that has no DTD."""
    target: Any = _NoTree()
    return etree.XMLParser(target=target, resolve_entities=False, **options)


class Proofreader:
    """Checks XML under libxml2's usual limits."""

    def __init__(self) -> None:
        self._parser = treeless_parser()

    def finds_no_fault(self, xml: bytes) -> bool:
        try:
            etree.fromstring(xml, self._parser)
        except etree.XMLSyntaxError:
            return False
        return not self._parser.error_log


def written_name(element: Element) -> str:
    return f"{element.prefix}:{local_name(element.tag)}" if element.prefix else local_name(element.tag)


def local_name(tag: object) -> str:
    return str(tag).rpartition("}")[2]


def namespace_of(tag: object) -> str:
    return str(tag).rpartition("}")[0][1:]
