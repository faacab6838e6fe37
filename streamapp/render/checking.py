"""Checks a document as it streams by, in constant memory."""

from typing import Any

from lxml import etree


class _NoTree:
    """A parser target without callbacks: libxml2 checks the document and builds nothing."""

    def close(self) -> None:
        return None


def checking_parser(schema: etree.XMLSchema | None = None) -> "etree.XMLParser[Any]":
    """Faults against the schema raise nothing. They are in the parser's `feed_error_log`."""
    target: Any = _NoTree()
    return etree.XMLParser(target=target, schema=schema, huge_tree=True, resolve_entities=False)
