"""Holds and batches in the API and the pages."""

import asyncio
from contextlib import asynccontextmanager
from uuid import uuid4

from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from lxml import html

from streamapp.web.site import install
from tests.waiting.bank import bank, block, edit, pay, receipt, set_up
from tests.web.support import MARKUP

ROLES = {"ann": "approver", "bob": "operator+approver", "duty": "operator", "eve": "viewer"}
TOKENS = "[web.tokens]\n" + "".join(
    f'{name} = {{ token = "{name}-has-a-long-token", role = "{role}" }}\n' for name, role in ROLES.items()
)


class Site:
    def __init__(self, client):
        self.client = client

    async def send(self, method, path, who, status, key=None, data=None, **parameters):
        headers = {"Authorization": f"Bearer {who}-has-a-long-token"} | (
            {"Idempotency-Key": key} if key else {}
        )
        answer = await self.client.request(method, path, params=parameters, headers=headers, data=data)
        assert answer.status == status, await answer.text()
        return await answer.json() if answer.content_type == "application/json" else await answer.text()

    async def get(self, path, status=200, who="bob", **parameters):
        return await self.send("GET", path, who, status, **parameters)

    async def post(self, path, who="bob", status=200, **parameters):
        return await self.send("POST", path, who, status, **parameters)

    async def text(self, path, **parameters):
        page = html.fromstring(await self.get(path, **parameters))
        assert not page.xpath("//img")
        return " ".join(" ".join(page.xpath("//main//text()")).split())

    async def submit(self, page, label, status=200):
        (form,) = html.fromstring(page).xpath("//form[button=$label]", label=label)
        return await self.post(form.action, status=status, data=dict(form.form_values()))

    async def holds(self, **parameters):
        return {hold["key"]: hold for hold in (await self.get("/api/holds", **parameters))["holds"]}

    async def states(self, run, **parameters):
        records = (await self.get(f"/api/runs/{run}/records", **parameters))["records"]
        return [(record["key"], record["state"]) for record in records]


@asynccontextmanager
async def dashboard(project, **settings):
    async with bank(project, **settings) as service:
        install(app := web.Application(), service.engine)
        async with TestClient(TestServer(app)) as client:
            yield service, Site(client)


async def test_approvers_decide_and_everybody_else_gets_a_clear_answer(project):
    set_up(project, TOKENS)
    async with dashboard(project) as (service, site):
        await service.send("a", block("B", pay("a1", 100), pay("a2"), pay("a3", 200)))
        await site.post("/api/files", "bob", 201, name="b.xml", data=f"<file>{pay('b1', 300)}</file>")
        await service.settle()

        holds = await site.holds(who="eve")
        shown = {
            name: holds["a3"][name] for name in ("position", "sums", "sender", "approvals", "group_fields")
        }
        assert shown == {
            "position": 3,
            "sums": {"amount": "200"},
            "sender": "acme",
            "approvals": 2,
            "group_fields": {"id": "B", "due": None},
        }
        assert (holds["a3"]["fields"]["amount"], holds["b1"]["uploaded_by"]) == ("200", "bob")
        first = await site.get("/api/holds", limit=2)
        assert (len(first["holds"]), first["counts"]["OPEN"]) == (2, 3)
        assert list(await site.holds(after=first["next"])) == ["b1"]
        assert list(await site.holds(sender="acme", rule="large", pipeline="bank")) == ["a1", "a3"]
        assert list(await site.holds(file=holds["b1"]["file_id"])) == ["b1"]
        assert not await site.holds(rule="other")

        a1, a3, b1 = (f"/api/holds/{hold['id']}" for hold in holds.values())
        for who in ("duty", "eve"):
            assert "needs the role approver" in (await site.post(f"{a1}/approve", who, 403))["error"]
        await site.post("/api/batches/bank/clearing/cut", "ann", 403)
        await site.post(f"/api/holds/{uuid4()}/approve", "ann", 404)
        await site.post(f"{a1}/approve", "ann", 400, name="bob")
        await site.post(f"{a1}/decline", "ann", 400, reason="x" * 501)
        assert "has uploaded" in (await site.post(f"{b1}/approve", "bob", 409))["error"]

        once, again = await asyncio.gather(*(site.post(f"{a1}/approve", "ann", key="k") for _ in "12"))
        assert (once["state"], once) == ("OPEN", again)
        assert "approved it already" in (await site.post(f"{a1}/approve", "ann", 409))["error"]
        assert (await site.holds())["a1"]["approved_by"] == ["ann"]
        assert (await site.post(f"{a1}/approve", "bob"))["state"] == "APPROVED"
        assert (await site.post(f"{a3}/decline", "ann", reason=MARKUP))["state"] == "DECLINED"
        assert "DECLINED already, by ann" in (await site.post(f"{a3}/approve", "bob", 409))["error"]
        await service.settle()

        assert await service.counts("a") == (2, 1, 0)
        assert MARKUP in await site.text("/holds", state="DECLINED")
        assert "needs the role approver" in await site.text("/holds", who="duty")
        log = (await site.get("/api/activity", file=holds["a1"]["file_id"]))["activity"]
        assert [(entry["who"], entry["action"]) for entry in log] == [
            ("ann", "decline hold"),
            ("bob", "approve hold"),
            ("ann", "approve hold"),
        ]


async def test_a_sender_cannot_reverse_what_an_approver_reads(project):
    async with dashboard(project) as (service, site):
        await service.send("a", pay("שלום>&#x202e;9001", 100))
        text = await site.text("/holds")
        assert "שלום>\\u202e9001" in text
        assert "\u202e" not in text

        (key,) = await site.holds()
        assert key == "שלום>\u202e9001"
        assert html.fromstring(await site.get("/holds", rule=key)).xpath("//input[@name='rule']/@value") == [
            key
        ]


async def test_a_file_shows_its_records_as_its_releases_have_left_them(project):
    async with dashboard(project) as (service, site):
        amounts = [1, 100, 0, 100, 1, 1, 1, 1, 100, 100, 1]
        file = await service.send("a", *(pay(f"p{n}", amount) for n, amount in enumerate(amounts, 1)))
        run, page = file["run_id"], f"/files/{file['id']}"
        assert [key for key, _ in await site.states(run, only="held")] == ["p2", "p4", "p9", "p10"]
        assert len(await site.states(run, only="accepted")) == 6
        assert "It waits for 2 of 2 approvals" in await site.text(f"/runs/{run}/records/2")

        await service.approve("p2")
        await service.approve("p10")
        await service.decide("p9", "ann", "DECLINED", "Not ordered.")
        await service.cancel("a", 10)
        everything = await site.states(run)
        assert [key for key, _ in everything] == [f"p{n}" for n in range(1, 12)]
        assert dict(everything) == await service.states()
        assert await site.states(run, after=1, limit=3) == everything[1:4]
        assert await site.states(run, only="held") == [("p4", "HELD")]
        assert [key for key, _ in await site.states(run, only="rejected")] == ["p3", "p9", "p10"]
        assert await site.states(run, rule="declined") == [("p9", "REJECTED")]
        assert "Not ordered." in await site.get(f"/api/runs/{run}/rejections.csv")
        assert "Records 11 Accepted 7 Rejected 3 Held 1 Accepted amount 106" in await site.text(page)
        assert "All 11 Accepted 7 Rejected 3 Held 1" in await site.text(f"/runs/{run}/records")
        assert [one["held"] for one in (await site.get("/api/files", held="true"))["files"]] == [1]
        assert (await site.get("/api/files", held="false"))["files"] == []
        counts = (await site.get("/api/overview"))["records"]
        assert {state: n for state, n in counts.items() if n} == {"COMPLETED": 7, "REJECTED": 3, "HELD": 1}

        runs = (await site.get(f"/api{page}"))["runs"]
        assert [one["purpose"] for one in runs] == [*["release"] * 4, "first"]
        release = runs[3]["id"]
        hits = (await site.get("/api/search", q="p2"))["records"]
        assert [(hit["state"], hit["is_newest_run"]) for hit in hits] == [
            ("COMPLETED", True),
            ("HELD", False),
        ]
        assert f"/runs/{release}/records/2" in await site.get(f"/runs/{run}/records/2")
        await service.cut()
        story = await site.text(f"/runs/{release}/records/2")
        for part in ("Approved by ann", "Approved by bob", "Cut into batch 2 of clearing", "002-EUR.xml"):
            assert part in story

        assert f"release={release}" in await site.get(page, run=release)
        await site.post(f"/api{page}/resend", status=404, release=str(uuid4()))
        await site.submit(await site.get(f"{page}/resend", release=release), "Resend receipt")
        await service.settle()
        assert await service.db.fetch("SELECT run_id::text FROM deliveries WHERE resent") == [(release,)]


async def test_what_waits_is_listed_cut_and_withdrawn(project):
    async with dashboard(project) as (service, site):
        assert "By hand" in await site.text("/batches")
        later = block("L", pay("a3", 7), pay("a4", 1), due="2999-01-01")
        a = await service.send("a", pay("a1", "1.50"), pay("a2", 2, currency="USD"), later, pay("a5", 100))
        b = await service.send("b", pay("b1", "2.25"))
        (output,) = (await site.get("/api/batches"))["outputs"]
        assert [tuple(share.values()) for share in output["waiting"]] == [
            (["EUR"], None, 2, {"amount": "3.75"}),
            (["USD"], None, 1, {"amount": "2"}),
            (["EUR"], "2999-01-01", 2, {"amount": "8"}),
        ]
        assert [(file["name"], file["records"]) for file in output["files"]] == [("a.xml", 4), ("b.xml", 1)]
        assert (output["records"], output["due"], output["next_cut_at"]) == (5, 3, None)

        await site.post("/api/batches/bank/result/cut", status=404)
        first, again = [await site.post("/api/batches/bank/clearing/cut", status=202, key="k") for _ in "12"]
        assert (first["documents"], first) == (2, again)
        await service.settle()
        past = await site.get("/api/batches/bank/clearing", limit=1)
        (batch,) = (await site.get("/api/batches/bank/clearing", before=past["next"]))["batches"]
        assert (batch["number"], batch["state"], batch["cut_by"]) == (1, "DELIVERED", "local")
        assert (
            await site.get(f"/api/outputs/{batch['document']}") == (project / "csm/001-EUR.xml").read_text()
        )
        assert "Batch 2 Delivered USD" in await site.text("/batches/bank/clearing")
        assert "No record was due" in await site.submit(await site.get("/batches"), "Cut now")

        page = f"/files/{batch['file_id']}"
        text = await site.text(page)
        assert "Records 2 Sum of amount 3.75" in text and "a.xml acme 1 amount 1.50 b.xml" in text
        assert "Resend" in text and not any(word in text for word in ("Replay", "Cancel", "input"))
        for path, status in ((f"{page}/replay", 409), (f"{page}/cancel", 409), (f"/api{page}/input", 404)):
            await site.get(path, status)

        assert "Nothing to cancel" in await site.text(f"/files/{b['id']}/cancel")
        cancel = f"/files/{a['id']}/cancel"
        assert "cancel?position=1" not in await site.get(f"/runs/{a['run_id']}/records/1")
        assert "cancel?position=3" in await site.get(f"/runs/{a['run_id']}/records/3")
        await site.post(f"/api{cancel}", status=409, withdraw="false")
        await site.submit(await site.get(cancel, position=3), "Withdraw for good")
        await service.settle()
        assert receipt(project / "out/a.receipt.2.xml") == {"a3": ("REJECTED", "withdrawn")}
        assert "1 held record . 1 record waiting for a batch of clearing" in await site.text(cancel)
        assert (await site.post(f"/api{cancel}"))["withdrawn"] == 2
        await service.settle()
        assert await service.counts("a") == (2, 3, 0)


async def test_a_failed_batch_shows_and_so_does_an_emptied_one(project):
    async with dashboard(project) as (service, site):
        await service.send("a", pay("a1", to="nowhere"), pay("a2", currency="USD"))
        await service.cut()
        (output,) = (await site.get("/api/batches"))["outputs"]
        assert [batch["state"] for batch in output["batches"]] == ["WAITING", "FAILED"]
        assert [file["records"] for file in output["files"]] == [2]
        page = f"/files/{output['batches'][1]['file_id']}"
        assert "waits for a retry" in await site.text(page)
        await service.cancel("a", 1)
        assert "All records of this batch were withdrawn" in await site.text(page)


async def test_the_service_leaves_to_a_command_what_only_that_can_deliver(project):
    edit(project, "streamapp.toml", ', clearing = "csm/{number:03}-{by.currency}.xml"', "")
    async with dashboard(project, on_reject="group") as (service, site):
        await service.send("a", block("B", pay("a1"), pay("a2", 100)), block("C", pay("a3")))
        assert "a2 and 1 more record amount 101" in await site.text("/holds")
        form = {"decision": "APPROVED", "hold": (await site.holds())["a2"]["id"], "name": " ann"}
        assert "Your name" in await site.text("/holds")
        assert "1 of 1 decision counted" in await site.post("/holds/decide", data=form)
        assert (await site.holds())["a2"]["approved_by"] == ["ann"]
        assert "--out DIR" in (await site.post("/api/batches/bank/clearing/cut", status=409))["error"]

        await service.db.execute("""UPDATE runs SET plan = plan || '{"folder": "elsewhere"}'""")
        hold = (await site.holds())["a2"]["id"]
        refusal = await site.post(f"/api/holds/{hold}/decline", status=409)
        assert f"`streamapp decline {hold}`" in refusal["error"]
        assert await service.db.value("SELECT count(*) FROM decisions") == 1


async def test_a_file_whose_release_has_failed_keeps_its_counts_and_its_waiting_records(project):
    async with dashboard(project) as (service, site):
        file = await service.send("a", pay("a1"), pay("a2", 100))
        project.write("a2.fail", "")
        await service.approve("a2")
        page = f"/files/{file['id']}"
        assert "a.xml Failed" in await site.text(page)
        counts = (await site.get("/api/overview"))["records"]
        assert {state: n for state, n in counts.items() if n} == {"COMPLETED": 1, "HELD": 1}

        assert "The release Failed" in await site.text(f"{page}/cancel")
        await site.submit(await site.get(f"{page}/cancel"), "Cancel for good")
        await service.settle()
        assert (await site.get(f"/api{page}"))["waiting"] == [{"output": "clearing", "records": 1}]
