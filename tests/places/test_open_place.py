import subprocess
import sys
import traceback

import pytest

from streamapp.errors import UsageError
from streamapp.places import open_place
from streamapp.places.ssh_login import SftpOptions

SECRET = "hunter2"
SFTP = "sftp://user@127.0.0.1"
LOGIN = {"password": SECRET, "known_hosts": "/dev/null"}
KEYS = {"access_key_id": "id", "secret_access_key": SECRET, "endpoint": "http://127.0.0.1"}


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("ftp://127.0.0.1", {}, "known kinds are file, s3, sftp"),
        ("/data", {}, "no scheme"),
        ("file://data", {}, "names a host"),
        ("file:", {"password": SECRET}, "no option password. It takes none"),
        (f"sftp://user:{SECRET}@127.0.0.1", LOGIN, "holds a password"),
        (f"sftp://user:{SECRET}/x@127.0.0.1", LOGIN, "cannot be read"),
        (f"{SFTP}/in", LOGIN, "holds a path"),
        ("sftp://127.0.0.1", LOGIN, "lacks a user"),
        (SFTP, LOGIN | {"keyfile": "a"}, "no option keyfile. Its options are key_file, "),
        (SFTP, LOGIN | {"timeout": "soon"}, "timeout"),
        (SFTP, LOGIN | {"timeout": 0}, "timeout"),
        (SFTP, {"password": SECRET}, "no host key"),
        (SFTP, {"known_hosts": "/dev/null"}, "no way to log in"),
        (SFTP, LOGIN | {"known_hosts": "missing"}, "known_hosts .* No such file"),
        (SFTP, LOGIN | {"key_file": SECRET}, "key_file .* No such file"),
        (SFTP, LOGIN | {"key": SECRET}, "private key"),
        (SFTP, LOGIN | {"host_key": SECRET}, "host keys"),
        ("s3://", KEYS, "just a bucket"),
        ("s3://core/in", KEYS, "holds a path"),
        ("s3://core", KEYS | {"checksum": "always"}, "checksum"),
        ("s3://core", KEYS | {"endpoint": f"http://id:{SECRET}@127.0.0.1"}, "endpoint"),
        ("s3://core", KEYS | {"access_key_id": ""}, "go together"),
    ],
)
def test_a_wrong_setting_is_named_without_its_secret(url, options, message):
    with pytest.raises(UsageError, match=message) as error:
        open_place(url, options)
    assert SECRET not in "".join(traceback.format_exception(error.value))


def test_options_may_be_text_and_do_not_show():
    options = SftpOptions.parse({"timeout": "2.5", "password": SECRET}, "A place")
    assert options.timeout == 2.5
    assert SECRET not in f"{options} {options!r}"


def test_a_folder_imports_no_network_library():
    code = "import sys, streamapp.places; streamapp.places.open_place('file:', {}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"asyncssh", "botocore"} & set(modules.split())


def test_another_package_adds_a_kind(tmp_path, monkeypatch):
    (tmp_path / "vault_place.py").write_text(
        "from streamapp.places.folder import Folder\n"
        "class Vault(Folder):\n"
        "    def __init__(self, url, options):\n"
        "        self.given = url, options\n"
    )
    (info := tmp_path / "vault_place-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: vault-place\nVersion: 1.0\n")
    points = ["[streamapp.places]", "vault = vault_place:Vault", "typo = vault_place:Valut"]
    (info / "entry_points.txt").write_text("\n".join(points))
    monkeypatch.syspath_prepend(tmp_path)
    assert open_place("vault://one", {"depth": 3}).given == ("vault://one", {"depth": 3})
    with pytest.raises(UsageError, match="cannot be loaded from vault_place:Valut"):
        open_place("typo://one", {})
