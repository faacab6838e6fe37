"""A link that breaks or goes silent is an outage, and the place works again once it is back."""

import asyncio
import os
from contextlib import suppress

import pytest

from streamapp.errors import OutageError
from streamapp.places import ChangedError, staging
from tests.places.sites import Bucket, until
from tests.servers.running import free_ports

CONTENT = os.urandom(3 << 20)

# A stall costs a whole timeout, and looks the same whichever SFTP server is behind it.
faults = pytest.mark.parametrize(
    ("server", "fault"),
    [("asyncssh", "cut"), ("openssh", "cut"), ("s3", "cut"), ("openssh", "stall"), ("s3", "stall")],
    indirect=True,
)


@pytest.fixture
def fault(request, link):
    return getattr(link, request.param)


@pytest.fixture
def site(site_on, server, link, monkeypatch):
    monkeypatch.setattr(staging, "CLEANUP_SECONDS", 1)
    return site_on(server.via(link.port), timeout=1.5)


async def test_no_server_is_an_outage(site_on, server):
    with pytest.raises(OutageError, match="cannot be reached"):
        await site_on(server.via(*free_ports(1))).place.list("/")


@faults
async def test_a_fault_while_connecting_reaches_all_callers_in_time(site, link, fault):
    fault()
    async with asyncio.timeout(10):
        outcomes = await asyncio.gather(
            *(site.place.list(site.base) for _ in range(20)), return_exceptions=True
        )
    assert {type(outcome) for outcome in outcomes} == {OutageError}
    link.restore()
    assert await site.read(await site.given("a.xml", b"back")) == b"back"


@faults
async def test_a_fault_while_listing(site, link, fault):
    for number in range(30):
        await site.given(f"{number}.xml", b"")
    fault(after=1500)
    with pytest.raises(OutageError):
        await site.place.list(site.base)
    link.restore()
    assert len((await site.place.list(site.base)).files) == 30


@faults
async def test_a_fault_while_downloading(site, link, fault):
    entry = await site.given("a.xml", CONTENT)
    fault(after=len(CONTENT) // 2)
    with pytest.raises(OutageError):
        await site.read(entry)
    link.restore()
    assert await site.read(entry) == CONTENT


@faults
async def test_a_fault_while_uploading_is_cleaned_up_with_the_next_upload(site, link, fault):
    await site.place.list(site.base)
    fault(after=len(CONTENT) // 2)
    with pytest.raises(OutageError):
        await site.stage("a.xml", CONTENT)
    assert "a.xml" not in site.partner.files()
    link.restore()
    await site.deliver("a.xml", CONTENT)
    assert site.partner.files() == {"a.xml": CONTENT}
    await until(lambda: not site.partner.staged())


async def test_a_cut_anywhere_in_publishing_delivers_once(site, link):
    for attempt in range(100):
        name = f"{attempt}.xml"
        ticket = await site.stage(name, b"pay")
        link.cut(after=allowance(site, attempt))
        try:
            await site.place.publish(ticket, site.path(name))
            break
        except OutageError:
            link.restore()
        try:
            await site.place.publish(ticket, site.path(name))
        except (FileNotFoundError, FileExistsError):  # the first try took effect
            await site.place.discard(ticket, site.path(name))
    assert 2 < attempt < 99
    assert site.partner.files() == {f"{number}.xml": b"pay" for number in range(attempt + 1)}


async def test_a_cut_anywhere_in_a_move_loses_and_doubles_nothing(site, link):
    for attempt in range(100):
        entry, target = await site.given(f"in/{attempt}.xml", b"pay"), site.path(f"archive/{attempt}.xml")
        link.cut(after=allowance(site, attempt))
        try:
            await site.place.move(entry, target)
            break
        except OutageError:
            link.restore()
        with suppress(ChangedError):  # the first try took effect
            await site.place.move(entry, target)
    assert 2 < attempt < 99
    assert site.partner.files() == {f"archive/{number}.xml": b"pay" for number in range(attempt + 1)}


def allowance(site, attempt):
    """Grows by about the size of one request."""
    return attempt * (600 if isinstance(site.partner, Bucket) else 120)
