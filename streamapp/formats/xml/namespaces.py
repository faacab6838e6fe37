"""Percent-encodes namespace names that are no URI, as with a space, since lxml refuses to work with them."""

import re
from functools import lru_cache
from html import escape
from urllib.parse import quote

from lxml import etree

from streamapp.formats.xml.faults import BadFileError, check_memory
from streamapp.formats.xml.parser import parse, treeless_parser

# libxml2 writes every '<' and '>' in a text or value, and every '"' in a value, as a reference.
_DECLARING_TAG = re.compile(rb"<[^>]* xmlns[^>]*>")
_ATTRIBUTE = re.compile(rb' ([^ =]+)="([^"]*)"')


def as_uri(name: str) -> str:
    for candidate in (name, quote(name, safe="%/:?#@!$&'(),*+;=")):
        try:
            etree.Element("probe", nsmap={"probe": candidate})
        except ValueError:
            continue
        return candidate
    return quote(name, safe="")


def fix_namespaces(xml: bytes) -> bytes:
    """Takes an element that libxml2 has serialised, and makes each namespace name a URI."""
    xml = _DECLARING_TAG.sub(lambda tag: _ATTRIBUTE.sub(_fix_attribute, tag[0]), xml)
    # libxml2 reports 100 errors at most, so such names can have hidden another, like an unknown prefix.
    parser = treeless_parser()
    try:
        etree.fromstring(xml, parser)
    except etree.XMLSyntaxError as error:
        check_memory(parser.error_log, error)
        if not parser.error_log:
            raise
    for entry in parser.error_log.filter_from_errors():
        raise BadFileError("bad-xml", f"The file is not well-formed XML: {entry.message.strip()}.")
    return xml


def _fix_attribute(attribute: re.Match[bytes]) -> bytes:
    name, value = attribute.groups()
    return b' %b="%b"' % (name, _written_uri(value)) if name.partition(b":")[0] == b"xmlns" else attribute[0]


@lru_cache(maxsize=64)
def _written_uri(written: bytes) -> bytes:
    return escape(as_uri(parse(b"<a>%b</a>" % written).text or ""), quote=False).encode()
