"""Batches in the service: cuts, numbers, withdrawals, and changes of code."""

import asyncio
from itertools import chain
from random import Random

import pytest

from streamapp.errors import UsageError
from streamapp.operations.actors import Actor, at_terminal
from streamapp.operations.batches import cut_now, start_next
from streamapp.operations.resend import resend
from streamapp.operations.retention import Keep, purge
from streamapp.operations.retry import retry
from streamapp.store.batches import require_outputs
from tests.waiting.bank import CONFIGURATION, bank, block, edit, pay, receipt, set_up

LATER = "2999-01-01"


async def test_records_wait_across_files_and_leave_in_order_with_gapless_numbers(project):
    async with bank(project) as b:
        first = block("x", pay("a1"), pay("a2", currency="USD"), pay("a3"), pay("bad", 0), due="2020-01-01")
        await b.send("a", first, block("y", pay("later"), due=LATER), pay("a4"))
        await b.send("b", block("x", *(pay(f"b{n}", n) for n in range(1, 8))), sender="other")
        assert b.batches() == {}

        done = await b.cut()
        assert (done.records, done.documents) == (11, 4)
        assert b.batches() == {
            "001-EUR": ["a1", "a3", "a4", "b1"],
            "002-USD": ["a2"],
            "003-EUR": ["b2", "b3", "b4", "b5"],
            "004-EUR": ["b6", "b7"],
        }
        assert 'number="4" currency="EUR" sum="13"' in (project / "csm/004-EUR.xml").read_text()
        assert await b.db.value("SELECT array_agg(number ORDER BY delivered_at) FROM batches") == [1, 2, 3, 4]
        assert (await b.cut()).documents == 0

        await b.replay("a")
        await b.send("c", pay("c1"))
        await asyncio.gather(b.cut(), b.cut())
        assert list(b.batches().items())[4:] == [("005-EUR", ["c1"])]
        assert await b.db.value("SELECT sum(accepted) FROM file_status") == 13

        with pytest.raises(UsageError, match="is a batch"):
            await b.replay("clearing-000005")
        await resend(b.engine, (await b.file("clearing-000005"))["id"], None, at_terminal())
        await b.settle()
        assert b.batches()["005-EUR.2"] == ["c1"]
        with pytest.raises(UsageError, match="next number of clearing is 6"):
            await b.cut(next_number=9)

        await purge(b.db, {"bank": Keep(records=0)})
        assert [(await b.file(name))["state"] for name in "ab"] == ["COMPLETED", "PURGED"]
        await b.replay("b")
        assert (await b.cut()).documents == 0


async def test_a_failing_batch_names_its_record_keeps_its_number_and_cancel_gets_that_out(project):
    async with bank(project) as b:
        await b.send("a", pay("a1"), pay("a2"), pay("odd", to="nowhere"), *(pay(f"b{n}") for n in range(3)))
        await b.cut()
        error = await b.db.value("SELECT error FROM jobs WHERE state = 'DEAD'")
        assert "record 3 (odd) of a.xml" in error
        assert "--position 3" in error
        assert b.batches() == {}
        with pytest.raises(UsageError, match="must not go missing"):
            await b.cancel("clearing-000001")

        done = await b.cancel("a", 3)
        assert "keys of Unique and the changes to tables stay" in done.message
        assert b.batches() == {"001-EUR": ["a1", "a2", "b0"], "002-EUR": ["b1", "b2"]}
        assert receipt(project / "out/a.receipt.2.xml") == {"odd": ("REJECTED", "withdrawn")}
        assert (await b.counts("a"), await b.spent()) == ((5, 1, 0), 6)
        assert "odd" not in await b.states("pay_delivered")
        with pytest.raises(UsageError, match="no waiting record at position 1"):
            await b.cancel("a", 1)
        await b.replay("a")
        assert ((await b.cut()).records, (await b.states())["odd"]) == (0, "REJECTED")
        assert (await b.send("again", pay("odd")))["rejected"] == 1


async def test_a_batch_that_is_emptied_leaves_no_gap(project):
    async with bank(project) as b:
        await b.send("a", pay("odd", to="nowhere"), block("x", pay("later"), due=LATER), pay("big", 200))
        await b.send("b", pay("b1", currency="USD"))
        await b.cut()
        assert (await b.cancel("a")).withdrawn == 3
        await b.send("c", pay("c1"))
        await b.cut()
        assert b.batches() == {"001-USD": ["b1"], "002-EUR": ["c1"]}
        assert await b.counts("a") == (0, 3, 0)


async def test_later_batches_wait_for_a_delivery_that_fails_and_retry_uses_todays_address(project):
    project.write("csm", "a file, where a folder should be")
    async with bank(project) as b:
        await b.send("a", *(pay(f"p{n}") for n in range(5)))
        await b.cut()
        assert await b.db.value("SELECT count(file_id) FROM batches") == 1
    edit(project, "streamapp.toml", "csm/", "elsewhere/")
    async with bank(project) as b:
        await retry(b.engine, None, at_terminal())
        await b.settle()
        assert sorted(path.name for path in (project / "elsewhere").iterdir()) == [
            "001-EUR.xml",
            "002-EUR.xml",
        ]


async def test_waiting_records_survive_a_change_of_the_code(project):
    async with bank(project, table=False) as b:
        await b.send("a", block("x", pay("a1", 7), pay("a2", to="rome"), pay("a3"), due=LATER))
    edit(project, "bank.py", "Block", "Bundle")
    edit(
        project,
        "bank.py",
        '    id: Annotated[str, At("@id"), Key]',
        "    note: str = 'new'\n    id: Annotated[str, At('@id'), Key]",
    )
    edit(project, "bank.py", 'by="currency", max_records=4, not_before="block.due"', 'by=["currency", "to"]')
    edit(project, "batch.xml.j2", 'id="{{ pay.id }}"', 'id="{{ pay.id }}/{{ pay.note }}/{{ pay.block.id }}"')
    async with bank(project, table=False) as b:
        await b.cut()
        assert b.batches() == {"001-EUR": ["a1/new/x", "a3/new/x"], "002-EUR": ["a2/new/x"]}
        assert 'sum="8"' in (project / "csm/001-EUR.xml").read_text()

        await b.send("b", pay("b1"))
        pipeline = b.engine.served("bank").loaded.pipeline
        pipeline.batches = []
        async with b.db.connection() as connection:
            with pytest.raises(UsageError, match="wait for the batch output clearing, 1 in all"):
                await require_outputs(connection, "bank", pipeline)


async def test_cut_offs_that_were_missed_happen_once_and_a_pause_stops_them(project):
    project.write("streamapp.toml", CONFIGURATION + 'batches.clearing = { cron = "0 0 1 1 *" }')
    async with bank(project) as b:
        await b.send(
            "a", pay("a1"), block("x", pay("a2"), due="2020-01-01"), block("y", pay("a3"), due=LATER)
        )
        assert await b.db.value("SELECT count(*) FROM batches") == 0
        await b.db.execute("UPDATE batch_outputs SET cut_until = now() - interval '3 years'")
    async with bank(project) as b:
        await b.until("SELECT count(delivered_at) FROM batches")
        assert b.batches() == {"001-EUR": ["a1", "a2"]}
        await b.db.execute("UPDATE batch_outputs SET paused = true")
        with pytest.raises(UsageError, match="--next-number"):
            await b.cut()
    project.write("streamapp.toml", CONFIGURATION + 'batches.clearing = { every = "1s" }')
    async with bank(project) as b:
        await b.cut(next_number=2)
        await b.send("b", pay("b1"))
        await b.until("SELECT count(delivered_at) = 2 FROM batches")
        assert b.batches()["002-EUR"] == ["b1"]


@pytest.mark.slow_with(3)
@pytest.mark.parametrize(("seed", "on_reject"), [(1, "record"), (2, "group"), (3, "record")])
async def test_whatever_people_do_each_accepted_record_is_in_exactly_one_batch(project, seed, on_reject):
    random, names = Random(seed), []

    def content(name):
        def one(number):
            amount = random.choices([0, 100 + number, random.randint(1, 9)], [1, 5, 20])[0]
            return pay(f"{name}-{number}", amount, currency=random.choice(["EUR", "USD"]))

        return [block(n, *map(one, range(10 * n, 10 * n + random.randint(1, 5)))) for n in range(3)]

    async with bank(project, on_reject=on_reject, table=seed < 3) as b:
        for step in range(25):
            keys = [
                key for (key,) in await b.db.fetch("SELECT key FROM holds WHERE state = 'OPEN' ORDER BY key")
            ]
            act = random.choice(["send", "approve", "approve", "decline", "cancel", "replay", "cut"])
            if act == "send" or not keys:
                names.append(f"f{step}")
                await b.send(names[-1], *content(names[-1]))
            elif act == "approve":
                await b.approve(random.choice(keys))
            elif act == "decline":
                await b.decide(random.choice(keys), "cid", "DECLINED")
            elif act == "cancel":
                done = await asyncio.gather(
                    b.cancel(random.choice(names), random.randint(1, 6)), return_exceptions=True
                )
                assert not isinstance(done[0], Exception) or "no waiting record" in str(done[0])
            else:
                await (b.cut() if act == "cut" else b.replay(random.choice(names), random.random() < 0.7))
        await b.cut()

        states, left = await b.states(), list(chain(*b.batches().values()))
        assert sorted(left) == sorted(key for key, state in states.items() if state == "COMPLETED")
        assert sorted(left) == sorted(await b.states("pay_delivered"))
        assert [int(name[:3]) for name in b.batches()] == list(range(1, len(b.batches()) + 1))
        counts = await b.db.row("SELECT sum(accepted), sum(held) FROM file_status")
        assert tuple(counts) == (len(left), list(states.values()).count("HELD"))
        if seed < 3:
            counted = "SELECT sum(amount) FROM bank.pay WHERE state = 'COMPLETED' OR violations @> $1"
            assert await b.spent() == await b.db.value(counted, [{"rule": "withdrawn"}])


async def test_renamed_fields_keep_their_values_and_one_that_does_not_fit_fails_its_batch(project):
    async with bank(project, table=False) as b:
        await b.send("a", pay("now", currency="USD", to="1"), block("x", pay("later", to="2"), due=LATER))
        await b.send("b", pay("odd", to="rome"))
    for old, new in (
        ("due:", "day:"),
        ("block.due", "block.day"),
        ("currency:", "ccy:"),
        ('by="currency"', 'by="ccy"'),
    ):
        edit(project, "bank.py", old, new)
    edit(project, "bank.py", 'to: Annotated[str, At("@to")] = "home"', 'to: Annotated[int, At("@to")] = 0')
    for name in ("batch.xml.j2", "streamapp.toml"):
        edit(project, name, "by.currency", "by.ccy")
    async with bank(project, table=False) as b:
        await b.cut()
        assert b.batches() == {"001-USD": ["now"]}
        error = await b.db.value("SELECT error FROM jobs WHERE state = 'DEAD'")
        assert "record 1 of b.xml. Pay.to no longer takes its value" in error


async def test_a_batch_with_no_address_is_not_taken_for_delivered(project):
    edit(project, "streamapp.toml", ', clearing = "csm/{number:03}-{by.currency}.xml"', "")
    async with bank(project, table=False) as b:
        await b.send("a", pay("a1"))
        await cut_now(b.engine, b.engine.served("bank"), "clearing", Actor("ann", ""))
        await start_next(b.engine, b.engine.served("bank"), "clearing")
        await b.settle()
        assert "has no address" in await b.db.value("SELECT error FROM jobs WHERE state = 'DEAD'")


async def test_a_record_that_has_left_in_one_output_stays_accepted(project):
    edit(project, "bank.py", '"result": Output(),', '"result": Output(per="batch"),')
    async with bank(project, table=False) as b:
        await b.send("a", pay("paid"), pay("too"), block("x", pay("later"), due=LATER))
        await b.cut()
        done = await b.cancel("a")
        assert (done.withdrawn, "2 records are in a batch of another output" in done.message) == (1, True)
        assert (await b.cancel("a", 1)).withdrawn == 1
        assert await b.states() == {"paid": "COMPLETED", "too": "COMPLETED", "later": "REJECTED"}
        assert await b.db.value("SELECT sum(records) FROM batch_entries WHERE state = 'WAITING'") == 1


async def test_a_row_that_a_batch_cannot_write_is_named_by_its_place_in_its_own_file(project, database_url):
    set_up(project, f'[connections.erp]\nurl = "{database_url}"')
    edit(project, "streamapp.toml", "csm/{number:03}-{by.currency}.xml", "erp:public.cleared")
    edit(project, "bank.py", 'Output(\n                "batch.xml.j2",', "Records(")
    project.query("CREATE TABLE public.cleared (id text)")
    project.query("""
        CREATE FUNCTION public.refuse() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN RAISE 'Blocked' USING ERRCODE = 'U0001'; END $$""")
    project.query("""
        CREATE TRIGGER blocked BEFORE INSERT ON public.cleared
        FOR EACH ROW WHEN (NEW.id = 'b2') EXECUTE FUNCTION public.refuse()""")
    async with bank(project) as service:
        await service.send("a", pay("a1"))
        file = await service.send("b", pay("b1"), pay("b2"), pay("b3"))
        await service.cut()
        error = await service.db.value("SELECT error FROM jobs")
        assert "public.cleared refuses record 2 (b2) of b.xml: Blocked." in error
        assert f"`streamapp cancel {file['id']} --position 2`" in error
        await service.cancel("b", 2)
        assert project.value("SELECT array_agg(id) FROM public.cleared") == ["a1", "b1", "b3"]


async def test_a_cut_rewrites_only_the_entries_that_lie_across_documents(project, monkeypatch):
    monkeypatch.setattr("streamapp.runtime.batches._ENTRY_RECORDS", 3)
    async with bank(project, table=False) as b:
        await b.send("a", block("x", *(pay(f"a{n}", n) for n in range(1, 9))))
        first, _, last = await b.db.value("SELECT array_agg(id ORDER BY id) FROM batch_entries")
        await b.cut()
        assert b.batches() == {"001-EUR": ["a1", "a2", "a3", "a4"], "002-EUR": ["a5", "a6", "a7", "a8"]}
        assert 'sum="26"' in (project / "csm/002-EUR.xml").read_text()
        kept = await b.db.value("SELECT array_agg(id ORDER BY id) FROM batch_entries WHERE id <= $1", last)
        assert kept == [first, last]
