from tests.release.surface import PINNED, surface


def test_nothing_released_is_gone_and_nothing_new_is_unpinned():
    pinned, present = set(PINNED.read_text().splitlines()), surface()
    assert sorted(pinned - present) == [], "Programs rest on these."
    assert sorted(present - pinned) == [], "If these are meant to stay, run: python -m tests.release.surface"
