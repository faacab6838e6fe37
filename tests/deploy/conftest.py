import os

import pytest

from tests.deploy.image import Image


@pytest.fixture(scope="session")
def download():
    """TEST_DOWNLOAD=1 makes the installs whole ones, which takes minutes."""
    return bool(os.environ.get("TEST_DOWNLOAD"))


@pytest.fixture(scope="session")
def image(tmp_path_factory, download):
    return Image(tmp_path_factory.mktemp("image"), download)
