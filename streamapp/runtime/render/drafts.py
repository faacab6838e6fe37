"""A fast path: each chunk's worker renders its records' part of an output, and `render` joins them.

A draft is the text that one loop of a template gives for consecutive records of a page: all of them, or a
large group. Where drafts are missing, the loop runs as usual. A batch has none, so its rows fill the loop's
form, if there is one.
"""

import copy
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property, lru_cache, partial
from itertools import accumulate, compress, groupby, pairwise
from operator import attrgetter
from typing import Any, cast

import jinja2
import msgspec
from jinja2 import nodes

from streamapp.pipeline.pipeline import Pipeline
from streamapp.pipeline.run import Run
from streamapp.pipeline.shape import Shape
from streamapp.runtime.render.forms import form_of
from streamapp.runtime.render.fragments import Draft
from streamapp.runtime.render.shares import Share
from streamapp.runtime.render.streams import Stream
from streamapp.runtime.render.text import Written
from streamapp.runtime.results import RunResults
from streamapp.runtime.row_columns import named_columns
from streamapp.runtime.rows import Page, RecordRow

_END = "\0"  # of a record's text; XML cannot hold it
_LARGE_GROUP = 64  # records
_WORTH_COLUMNS = 64  # records; the template is quicker for fewer
_FORMAT = 3  # it is part of a loop's id, so a run that has older drafts renders its loops anew


class Loop:
    """One of a template's `early_loops`. Making it rewrites `node` to pass drafts on in place of records."""

    def __init__(self, environment: jinja2.Environment, node: nodes.For, attributes: set[str]) -> None:
        assert isinstance(node.target, nodes.Name)
        self.id = hashlib.sha256(repr((_FORMAT, node.target, node.body)).encode()).hexdigest()[:16]
        record = nodes.Name(node.target.name, "load")
        self._attributes, self._form = attributes, form_of(node.body, record)
        body = copy.deepcopy(node.body, {id(environment): environment})
        body.append(nodes.Output([nodes.TemplateData(_END)]))
        alone = nodes.For(node.target, nodes.Name("_records", "load"), body, [], None, False)
        self._template = environment.from_string(nodes.Template([alone], lineno=1).set_lineno(1))  # type: ignore[arg-type]
        is_draft = nodes.Test(record, "_written", [], [], None, None)
        node.body = [nodes.If(is_draft, [nodes.Output([nodes.MarkSafe(record)])], [], node.body)]
        node.iter = nodes.Filter(node.iter, "_drafted", [nodes.Const(self.id)], [], None, None)
        node.set_lineno(node.lineno)

    def draft(
        self, pipeline: Pipeline, run: Run, rows: Sequence[RecordRow], records: Sequence[Any]
    ) -> bytes | None:
        """None if the loop reads more than these classes store."""
        if not all(map(self._reads_only_fields, pipeline.records.values())):
            return None
        accepted, texts, start = [not row.rejected for row in rows], list[str](), 0
        fields, records = [row.fields for row in rows if not row.rejected], list(compress(records, accepted))
        for cls, alike in groupby(map(type, records)):
            part = slice(start, start := start + len(list(alike)))
            texts += self._texts(pipeline.records[cls.__name__], run, records[part], fields[part])
        every = _spread(texts, rows)
        return msgspec.msgpack.encode([Draft.of(every[start:stop]) for start, stop in pairwise(_cuts(rows))])

    def can_write_by_columns(self, pipeline: Pipeline) -> bool:
        form = self._form
        return bool(form and not form.looped and all(map(form.fits, pipeline.records.values())))

    def by_columns(self, pipeline: Pipeline, rows: Sequence[RecordRow]) -> list[str] | None:
        """A text for each stored row, with no record restored. None if one of them needs the template."""
        assert self._form
        texts: list[Any] = []
        for kind, alike in groupby((row for row in rows if not row.rejected), key=attrgetter("kind")):
            values = named_columns(pipeline.records[kind], own := list(alike), self._form.fields)
            texts += self._form.texts(values, len(own))
        return None if None in texts else _spread(texts, rows)

    def _reads_only_fields(self, shape: Shape) -> bool:
        others = self._attributes - {field.name for field in shape.fields}
        return others.isdisjoint([*dir(shape.cls), *(link.name for link in shape.links)])

    def _texts(self, shape: Shape, run: Run, records: Sequence[Any], rows: list[str]) -> Iterable[str]:
        """Plain values are written column by column. The loop runs on the other records, once restored."""
        form, texts = self._form, list[str | None]([None] * len(records))
        if form and form.fits(shape):
            wanted = form.fields
            values = {field.name: field.column_of(records) for field in shape.fields if field.name in wanted}
            texts = form.texts(values, len(records))
        if not (left := [row for row, text in zip(rows, texts, strict=True) if text is None]):
            return cast("list[str]", texts)
        written = self._template.render(_records=shape.restore(left), run=run, file=run.file).split(_END)
        if len(written) != len(left) + 1:
            raise ValueError("the loop writes a NUL")
        following = iter(written)
        return [next(following) if text is None else text for text in texts]


def _spread(accepted: list[str], rows: Sequence[RecordRow]) -> list[str]:
    """A text for each row, which is empty for a rejected one."""
    texts = iter(accepted)
    return ["" if row.rejected else next(texts) for row in rows]


def _cuts(rows: Sequence[RecordRow]) -> list[int]:
    """The indexes where drafts meet. A template that goes by groups then takes a large one's draft whole."""
    sizes = (len(list(alike)) for _, alike in groupby(rows, key=attrgetter("group")))
    large = (span for span in pairwise(accumulate(sizes, initial=0)) if span[1] - span[0] >= _LARGE_GROUP)
    return sorted({0, len(rows)}.union(*large))


class _PageTexts:
    """What one loop gives for the records of a page, either as drafts or as a text for each record."""

    def __init__(self, page: Page, drafts: list[Draft], texts: list[str], overruled: set[int]) -> None:
        self._first, self._drafts, self._texts, self._overruled = page.first, drafts, texts, overruled
        starts = accumulate((len(draft.lengths) for draft in drafts), initial=page.first)
        self._starting_at = {} if overruled else {start: index for index, start in enumerate(starts)}

    def between(self, first: int, last: int) -> Sequence[Draft | Written]:
        if first in self._starting_at and last + 1 in self._starting_at:
            return self._drafts[self._starting_at[first] : self._starting_at[last + 1]]
        return [Written("".join(self._by_record[first - self._first : last - self._first + 1]))]

    @cached_property
    def _by_record(self) -> list[str]:
        texts = self._texts.copy()
        for draft in self._drafts:
            text = str(draft)
            texts += [text[start:end] for start, end in pairwise(accumulate(draft.lengths, initial=0))]
        for position in self._overruled:
            texts[position - self._first] = ""
        return texts


class Drafts:
    """The stored drafts of one run."""

    def __init__(self, results: RunResults, loops: Iterable[Loop]) -> None:
        self._results, self._loops = results, {loop.id: loop for loop in loops}
        # A page may hold many groups, and each of them any number of loops.
        self._texts_of = cache(lambda loop: lru_cache(maxsize=2)(partial(self._read, self._loops[loop])))

    def in_place_of(self, records: object, loop: str) -> object:
        if isinstance(self._results, Share):  # a draft has all accepted records of its page
            return records
        if isinstance(records, Stream) and records.which == "accepted":
            return self._texts_or_records(loop, *records.positions)
        return records

    def _texts_or_records(self, loop: str, first: int, last: int) -> Iterator[Any]:
        for page in self._results.pages_between(first, last):
            start, end = max(first, page.first), min(last, page.last)
            if texts := self._texts_of(loop)(page.first):
                yield from texts.between(start, end)
            else:
                yield from self._results.records("accepted", start, end)

    def _read(self, loop: Loop, position: int) -> _PageTexts | None:
        results = self._results
        (page,) = results.pages_between(position, position)
        if packed := results.stored.draft(page, loop.id):
            drafts = msgspec.msgpack.decode(packed, type=list[Draft])
            return _PageTexts(page, drafts, [], results.overruled_in(page))
        is_long = page.last - page.first + 1 >= _WORTH_COLUMNS
        if results.is_batch and is_long and loop.can_write_by_columns(results.pipeline):
            texts = loop.by_columns(results.pipeline, results.stored.rows(page, only_violated=False))
            return _PageTexts(page, [], texts, results.overruled_in(page)) if texts else None
        return None
