"""What holds for the places that have a file system behind them."""

import os

import pytest

from streamapp.places import ChangedError

pytestmark = pytest.mark.parametrize("site", ["folder", "asyncssh", "openssh"], indirect=True)


async def test_a_name_that_is_not_utf8_keeps_its_bytes(site):
    odd = os.fsdecode(b"M\xe4rz.xml")
    site.partner.put(f"in/{odd}", b"odd")
    site.partner.put("in/plain.xml", b"plain")
    files = sorted((await site.place.list(site.path("in"))).files)
    assert [await site.read(entry) for entry in files] == [b"odd", b"plain"]
    await site.place.move(files[0], site.path(f"archive/{odd}"))
    assert os.listdir(bytes(site.partner.folder / "archive")) == [b"M\xe4rz.xml"]


async def test_only_regular_files_are_listed(site):
    entry = await site.given("a.xml", b"a")
    (site.partner.folder / "link.xml").symlink_to("a.xml")
    (site.partner.folder / "linked folder").symlink_to(".")
    os.mkfifo(site.partner.folder / "pipe.xml")
    assert await site.place.list(site.base) == ([entry], [])
    assert await site.place.stat(site.path("link.xml")) is None


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("other.xml")])
async def test_what_has_taken_the_place_of_a_file_is_not_read(site, make):
    entry = await site.given("a.xml", b"a")
    (site.partner.folder / "a.xml").rename(site.partner.folder / "other.xml")
    make(site.partner.folder / "a.xml")
    with pytest.raises(ChangedError):
        await site.read(entry)


async def test_a_file_that_grows_while_it_is_read_has_changed(site):
    reader = site.place.read(await site.given("a.xml", bytes(2 << 20)))
    await anext(reader)
    with (site.partner.folder / "a.xml").open("ab") as file:
        file.write(b"more")
    with pytest.raises(ChangedError):
        async for _ in reader:
            pass


async def test_a_listing_longer_than_one_answer(site):
    for number in range(1001):
        site.partner.put(f"{number}.xml", b"")
    assert len(set((await site.place.list(site.base)).files)) == 1001
