"""An XSLT 1.0 stylesheet, applied to one record at a time so that memory stays flat."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lxml import etree

from streamapp.errors import StreamappError, UsageError
from streamapp.formats.xml.chunk import record_xml
from streamapp.formats.xml.parser import parse
from streamapp.pipeline.values import as_text
from streamapp.runtime.locations import location_of
from streamapp.runtime.render.text import legal
from streamapp.runtime.render.xslt_output import CDATA, XSL, OutputSettings, modules
from streamapp.runtime.results import RunResults

_DOCTYPE = re.compile(r"""<!DOCTYPE (?:[^>"']|"[^"]*"|'[^']*')*>\n?""")
_ROOT = re.compile(r"(?:<!--(?:(?!-->).)*-->|<\?(?:(?!\?>).)*\?>|\s)*<(?![!?])([^\s/>]+)", re.DOTALL)
_READ_FILES_ONLY = etree.XSLTAccessControl(
    read_network=False, write_network=False, write_file=False, create_dir=False
)


class Stylesheet:
    """A top-level `xsl:param` named after a field, `position`, `file` or `run` gets that value."""

    def __init__(self, path: Path, root: str) -> None:
        self._root, self.files = root, [path]
        try:
            sheet = etree.parse(path).getroot()
            if not sheet.get("version", "1").startswith("1"):
                raise UsageError(
                    f"{path} is XSLT {sheet.get('version')}.", hint="Outputs take XSLT 1.0 with EXSLT."
                )
            self.files += [
                path.parent / href for href in sheet.xpath("*/@href") if (path.parent / href).is_file()
            ]
            linked = dict(modules(path))
            self.files += [file for file in linked if file not in self.files]
            self._settings = OutputSettings(path, list(linked.values()))
            self._parameters = [param.get("name", "") for param in sheet.iterchildren(f"{XSL}param")]
            # libxslt writes only the pieces. The declaration and the encoding are for the whole document.
            for output in sheet.findall(f"{XSL}output"):
                sheet.remove(output)
            for output in self._settings.with_cdata:
                etree.SubElement(sheet, f"{XSL}output", {CDATA: output.get(CDATA, "")}, nsmap=output.nsmap)
            options = {"method": "xml", "encoding": "UTF-8", "omit-xml-declaration": "yes"}
            etree.SubElement(sheet, f"{XSL}output", options | self._settings.indent)
            self._transform = etree.XSLT(sheet, access_control=_READ_FILES_ONLY)
        except (etree.XMLSyntaxError, etree.XSLTParseError) as error:
            raise UsageError(f"{path} is not a usable XSLT: {error}") from None

    def render(self, results: RunResults, variables: Mapping[str, Any]) -> Iterator[str]:
        yield self._settings.declaration
        if "record" in variables:
            text = self._apply(results, variables["record"])
            root = _ROOT.match(text) if self._settings.has_doctype else None
            yield self._settings.doctype(root[1]) + text if root else text
            return
        mark = ' provisional="true"' if variables["provisional"] else ""
        yield self._settings.doctype(self._root.split()[0])
        yield f"<{self._root}{mark}>\n"
        yield from (self._apply(results, record) for record in results.records("accepted"))
        yield f"</{self._root.split()[0]}>\n"

    def _apply(self, results: RunResults, record: Any) -> str:
        position = location_of(record).first
        known = {"position": position, "file": results.run.file.name, "run": results.run.id} | vars(record)
        values: dict[str, Any] = {
            name: etree.XSLT.strparam(legal(as_text(known[name])))
            for name in self._parameters
            if name in known
        }
        try:
            text = str(self._transform(parse(record_xml(results.element(position)).encode()), **values))
        except etree.XSLTApplyError as error:
            raise StreamappError(f"{self.files[0]} fails on record {position}: {error}") from None
        # libxslt writes the DOCTYPE of an imported stylesheet before each piece.
        return _DOCTYPE.sub("", text, count=1) if self._settings.has_doctype else text
