"""A fast path: a loop that only fills in its record's fields is written column by column."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress, islice, repeat
from typing import Any, NamedTuple

from jinja2 import nodes

from streamapp.pipeline.shape import Shape
from streamapp.runtime.render.text import all_escaped

_Columns = Mapping[str, Sequence[Any]]  # by field


class _Piece(NamedTuple):
    """A text of the template, or else a field."""

    text: str
    field: str = ""


class _Block(NamedTuple):
    pieces: list[_Piece]
    guard: str = ""  # the block is left out where this field is None
    over: str = ""  # or it is written for each item of this list, which is then its only field

    @property
    def fields(self) -> set[str]:
        return {self.guard, self.over, *(piece.field for piece in self.pieces)} - {""}

    def columns(self, values: _Columns) -> list[Iterable[str]]:
        if self.over:
            texts = self._texts({self.over: list(chain.from_iterable(filter(None, values[self.over])))})
            return [["".join(islice(texts, len(items))) if items else "" for items in values[self.over]]]
        shown = [value is not None for value in values[self.guard]] if self.guard else []
        if all(shown):
            return self._filled(values)
        if not any(shown):
            return []
        texts = self._texts({field: list(compress(values[field], shown)) for field in self.fields})
        return [[next(texts) if is_shown else "" for is_shown in shown]]

    def _filled(self, values: _Columns) -> list[Iterable[str]]:
        return [all_escaped(values[field]) if field else repeat(text) for text, field in self.pieces]

    def _texts(self, values: _Columns) -> Iterator[str]:
        return map("".join, zip(repeat(""), *self._filled(values), strict=False))


class Form(NamedTuple):
    blocks: list[_Block]
    looped: set[str]  # lists whose inner loop needs the template, unless they are empty

    @property
    def fields(self) -> set[str]:
        return self.looped.union(*(block.fields for block in self.blocks))

    def fits(self, shape: Shape) -> bool:
        lists = {field.name: field.scalar for field in shape.fields if field.is_list or field.is_rest}
        return self.looped <= lists.keys() and all(
            lists.get(block.over) if block.over else block.fields <= shape.plain for block in self.blocks
        )

    def texts(self, values: _Columns, count: int) -> list[str | None]:
        """For records of a class that it `fits`. None for each one that needs the template itself."""
        columns = [column for block in self.blocks for column in block.columns(values)]
        texts: list[str | None] = list(map("".join, zip(repeat("", count), *columns, strict=False)))
        for name in self.looped.union(block.over for block in self.blocks if block.over):
            if None in (column := values[name]) or (name in self.looped and any(column)):
                for index, items in enumerate(column):
                    if items is None or (items and name in self.looped):
                        texts[index] = None
        return texts


class _NoFormError(Exception):
    """The loop does more than a form can."""


def form_of(body: list[nodes.Node], record: nodes.Name) -> Form | None:
    form = Form([], set())
    try:
        for statement in body:
            match statement:
                case nodes.If(test=nodes.Not(node=nodes.Test(name="none", node=tested)), elif_=[], else_=[]):
                    form.blocks.append(_Block(list(_pieces(statement.body, record)), _field(tested, record)))
                case nodes.For(
                    iter=nodes.Call(node=nodes.Getattr(attr="items", node=over), args=[]), else_=[]
                ):
                    form.looped.add(_field(over, record))
                case nodes.For(else_=[]) if block := _repeated(statement, _field(statement.iter, record)):
                    form.blocks.append(block)
                case nodes.For(else_=[]):
                    form.looped.add(_field(statement.iter, record))
                case _:
                    form.blocks.append(_Block(list(_pieces([statement], record))))
    except _NoFormError:
        return None
    return form


def _repeated(loop: nodes.For, field: str) -> _Block | None:
    """None unless the loop only fills in its item."""
    if loop.test or not isinstance(loop.target, nodes.Name):
        return None
    item = nodes.Name(loop.target.name, "load")
    pieces = [_text(part) or (_Piece("", field) if part == item else None) for part in _parts(loop.body)]
    return _Block(list(filter(None, pieces)), over=field) if all(pieces) else None


def _pieces(body: list[nodes.Node], record: nodes.Name) -> Iterator[_Piece]:
    return (_text(part) or _Piece("", _field(part, record)) for part in _parts(body))


def _parts(body: list[nodes.Node]) -> Iterator[nodes.Node]:
    for statement in body:
        yield from statement.nodes if isinstance(statement, nodes.Output) else [statement]


def _text(node: nodes.Node) -> _Piece | None:
    if isinstance(node, nodes.TemplateData) and "\0" not in node.data:  # which ends a draft's record
        return _Piece(node.data)
    return None


def _field(node: nodes.Node, record: nodes.Name) -> str:
    if isinstance(node, nodes.Getattr) and node.node == record:
        return node.attr
    raise _NoFormError
