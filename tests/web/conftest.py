import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

_BROWSERS = ("chromium", "chromium-browser", "google-chrome")
_ON_MACOS = "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"
_ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"


@pytest.fixture(scope="module")
def browser():
    """Set TEST_BROWSER to name one, and to make a missing one an error."""
    with sync_playwright() as playwright:
        if wanted := os.environ.get("TEST_BROWSER"):
            program = shutil.which(wanted) or pytest.fail(f"TEST_BROWSER={wanted} is not a program.")
        else:
            candidates = (*_BROWSERS, _ON_MACOS, playwright.chromium.executable_path)
            program = next(filter(None, map(shutil.which, candidates)), None)
        if not program:
            pytest.skip(
                "There is no Chromium. `.venv/bin/playwright install chromium` gets one without root."
            )
        launched = playwright.chromium.launch(executable_path=Path(program), args=[_ONLY_LOOPBACK])
        yield launched
        launched.close()
