import random
from decimal import Decimal
from typing import Annotated

import pytest

from streamapp import At, Pipeline, Record
from streamapp.errors import StreamappError
from streamapp.formats.xml.split import Splitter
from streamapp.runtime.evaluate import evaluate
from streamapp.runtime.render import drafts
from streamapp.runtime.render.drafts import Drafts
from streamapp.runtime.render.fragments import Fragment
from streamapp.runtime.render.provisional import provisional_results
from streamapp.runtime.render.renderer import Renderer
from streamapp.runtime.render.text import Written
from streamapp.runtime.results import RunResults
from streamapp.runtime.scratch import ScratchStore
from tests.pipeline.support import RUN, process
from tests.runtime.render.support import PIPELINE, Item, box, documents, item, template


def looping(body):
    return f"{{% for i in accepted %}}{body}{{% endfor %}}"


DRAFTED = [
    looping('<i id="{{ i.id }}">{{ i.price }}|{{ i.note }}</i>\n'),
    looping("<i>{{ i.id|upper }} {{ i|kind }} {{ file.name }} {{ run.settings.limit }}</i>"),
    looping("{% set n = i.tags|length %}{% if i.note %}<i>{{ n }}</i>{% endif %}"),
    looping("{% for tag in i.tags %}{{ loop.index }}{{ tag }}{% endfor %}{{ i.absent|default('-') }}"),
    looping("<i/>"),
    looping("{{ i.id }}{% if i.note is not none %}<n of='{{ i.price }}'>{{ i.note }}</n>{% endif %}"),
    looping("{{ i.id }}{% if i.note is not none %}{{ i.note }}{% else %}-{% endif %}"),
    looping("<i>{{ i.id }}{% for tag in i.tags %}<t>{{ tag }}</t>{% endfor %}</i>"),
    looping("{% for t in i.tags %}{{ t }}<t/>{{ t }}{% endfor %}{% for _ in i.tags %}-{% endfor %}"),
    looping("{% for tag in i.tags %}{{ i.id }}{{ tag }}{% endfor %}"),
    looping("{% for tag in i.tags if tag == 'x' %}{{ tag }}{% endfor %}"),
    looping("{% for letter in i.id %}{{ letter }}.{% endfor %}"),
    "{% for b, items, _ in accepted.sections() %}<b/>{% for i in items %}{{ i.id }},{% endfor %}{% endfor %}",
    "{% for b, items in accepted.by('Box') %}<b>{% for i in items %}{{ i.id }},{% endfor %}</b>{% endfor %}",
    "{% filter upper %}" + looping("<i>{{ i.id }}</i>") + "{% endfilter %}",
]
NOT_DRAFTED = [
    looping("{{ loop.index }}{{ i.id }}"),
    looping("{{ i.id }}{{ accepted.count }}"),
    looping("{{ i.id }}{{ i.box.declared }}"),
    looping("{{ i.double }}"),
    looping("{{ i['box'].declared }}"),
    looping("{{ i|position }}{{ i|violations|length }}"),
    looping("{{ i.id }}{% else %}none"),
    "{% set file = {'name': 'mine'} %}" + looping("{{ file.name }}"),
    "{% set range = 'mine' %}" + looping("{{ range }}"),
    "{% set n = namespace(sum=0) %}" + looping("{% set n.sum = i.price %}") + "{{ n.sum }}",
    "{% for i in accepted if i.note %}{{ i.id }}{% endfor %}",
    "{% for i in accepted|reverse %}{{ i.id }}{% endfor %}",
    "{% for i in rejected %}{{ i.id }}{% endfor %}",
]


def boxes():
    """With records that a step rejects, and boxes that a check does."""
    draw = random.Random(1)
    notes = ["", "<note>a &amp; b</note>", "<note>control</note>", "<tag>x</tag><tag>&lt;</tag>"]
    for number in range(12):
        items = [
            item(f"é{number}-{n}", draw.choice([-1, 0, "2.50"]), draw.choice(notes)) for n in range(number)
        ]
        yield box(number, *items, f"<count>{number + (number % 4 == 0)}</count>")


def as_batch(monkeypatch):
    monkeypatch.setattr(ScratchStore, "draft", lambda *asked: None)
    monkeypatch.setattr(RunResults, "is_batch", True)
    monkeypatch.setattr(drafts, "_WORTH_COLUMNS", 3)


@pytest.mark.parametrize("chunk_bytes", [150, 900, 2**19])
@pytest.mark.parametrize("source", DRAFTED + NOT_DRAFTED)
def test_drafts_change_no_output(source, chunk_bytes, tmp_path, monkeypatch, caplog):
    output, stored, used = template(tmp_path, f"<R>{source}</R>"), ScratchStore.draft, []
    monkeypatch.setattr(ScratchStore, "draft", lambda *asked: used.append(stored(*asked)) or used[-1])
    monkeypatch.setattr(drafts, "_LARGE_GROUP", 3)
    with_drafts = documents(output, *boxes(), chunk_bytes=chunk_bytes)
    assert any(used) == (source in DRAFTED)
    assert "fast path" not in caplog.text
    as_batch(monkeypatch)
    by_columns = documents(output, *boxes(), chunk_bytes=chunk_bytes)
    monkeypatch.setattr(drafts, "form_of", lambda *loop: None)
    assert with_drafts == by_columns == documents(output, *boxes(), chunk_bytes=chunk_bytes)


def test_a_large_group_is_taken_whole_from_its_own_draft(tmp_path, monkeypatch):
    packed, unpack = [], Fragment.of
    monkeypatch.setattr(Fragment, "of", lambda draft: packed.append(len(draft.lengths)) or unpack(draft))
    source = "{% for b, items in accepted.by('Box') %}<b>{% for i in items %}<i/>{% endfor %}</b>{% endfor %}"
    sizes = [70, 80, 2, 3, 90]
    content = [box(size, *map(item, range(size))) for size in sizes]
    (document,) = documents(template(tmp_path, f"<R>{source}</R>"), *content)
    assert document.decode() == f"<R>{''.join('<b>' + '<i/>' * size + '</b>' for size in sizes)}</R>"
    assert packed == [80, 90]  # the first might have been the root


def test_a_batch_is_written_without_restoring_its_records(tmp_path, monkeypatch):
    as_batch(monkeypatch)
    given, give = [], Drafts.in_place_of
    monkeypatch.setattr(Drafts, "in_place_of", lambda *asked: given.extend(give(*asked)) or given)
    output = template(tmp_path, f"<R>{looping('{{ i.id }},')}</R>")
    (document,) = documents(output, box("A", *(item(n, n % 2 * 2 - 1) for n in range(100))))
    assert document.decode() == f"<R>{''.join(f'{n},' for n in range(1, 100, 2))}</R>"
    assert list(map(type, given)) == [Written]


@pytest.mark.parametrize("has_drafts", [True, False])
def test_a_list_that_a_step_has_set_to_none_fails_as_in_the_template(has_drafts, tmp_path, monkeypatch):
    def forget(own: Item):
        own.tags = None if own.id == "7" else own.tags

    if not has_drafts:
        as_batch(monkeypatch)
    pipeline = Pipeline("boxes", records=[Item], steps={"FORGOTTEN": [forget]})
    output = template(tmp_path, f"<R>{looping('{% for tag in i.tags %}{{ tag }}{% endfor %}')}</R>")
    with pytest.raises(StreamappError, match="line 1: 'NoneType' object is not iterable"):
        process(pipeline, box("A", *map(item, range(100))), renderers=[Renderer("out", output, pipeline)])


def test_an_error_in_a_drafted_loop_is_reported_with_its_line(tmp_path, caplog):
    output = template(tmp_path, "<r>\n{% for i in accepted %}\n{{ 1 / i.price }}{% endfor %}</r>")
    with pytest.raises(StreamappError, match=r"out\.xml\.j2, line 3"):
        documents(output, box("A", item("a", 1), item("b", 0)))
    assert "'drafts' gives way to the plain one: DivisionByZero" in caplog.text


def test_a_draft_shows_what_is_stored_and_not_what_a_step_has_set(tmp_path):
    class Note(Record, path="note"):
        text: Annotated[str, At(".")]
        share: Decimal = Decimal(0)

    def mark(note: Note):
        note.text, note.share, note._scratch = "<b/>", 1, "lost"

    source = looping("{{ i.text }}") + looping(" {{ i.share / 3 }} {{ i._scratch is defined }}")
    pipeline = Pipeline("notes", records=[Note], steps={"MARKED": [mark]})
    renderer = Renderer("out", template(tmp_path, f"<r>{source}</r>"), pipeline)
    assert len(renderer.loops) == 2
    (document,) = process(pipeline, "<note>a</note>", renderers=[renderer]).documents["out"]
    assert document == f"<r>&lt;b/&gt; {Decimal(1) / 3} false</r>".encode()


def test_a_chunks_document_has_only_its_own_records_though_their_group_began_earlier(tmp_path):
    source = "{% for _, own, _ in accepted.sections() %}{% for i in own %}{{ i.id }} {% endfor %}{% endfor %}"
    renderer = Renderer("out", template(tmp_path, f"<R>{source}</R>", per="chunk"), PIPELINE)
    xml = f"<all>{box('A', *map(item, range(1, 101)))}{box('B', *map(item, range(101, 401)))}</all>"
    for chunk in Splitter(PIPELINE.layout, 5000).split([xml.encode()]):
        with provisional_results(PIPELINE, RUN, chunk, evaluate(PIPELINE, RUN, chunk)) as results:
            assert results.pages_between(1, chunk.first - 1) == []
            (document,) = [b"".join(each.content) for each in renderer.documents(results, None)]
        assert list(map(int, document[3:-4].split())) == list(range(chunk.first, chunk.last + 1))
    assert chunk.number > 2
