"""The image without a container engine: the Dockerfile's own commands, with a folder standing in for `/`."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# pip reads the value of a PIP_NO_ variable as "do it", so this turns isolation off.
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}
_OWN_PATHS = re.compile(r"(?<![\w/.])/(?:src|wheels|opt/venv|app|spool|run/secrets|sftp)\b")


def stages():
    """The Dockerfile's instructions, as a list of (keyword, rest) for each FROM."""
    found = []
    for line in (ROOT / "Dockerfile").read_text().replace("\\\n", "").splitlines():
        keyword, _, rest = line.partition(" ")
        if keyword == "FROM":
            found.append([])
        if keyword.isupper():
            found[-1].append((keyword, rest))
    return found


def succeed(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{done.stdout}\n{done.stderr}"
    return done.stdout


def copy_context(folder):
    """What .dockerignore lets through."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        if (ROOT / name).is_dir():
            caches = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=caches)
        else:
            shutil.copy(ROOT / name, folder)


def link_dependencies(folder, requirements):
    """Fills `folder` with links to these installed packages and to all they need, and to no others."""
    waiting, seen = [Requirement(text) for text in requirements], set()
    folder.mkdir(exist_ok=True)
    while waiting:
        wanted = waiting.pop()
        package = metadata.distribution(wanted.name)
        if (key := (package.name, *sorted(wanted.extras))) in seen:
            continue
        seen.add(key)
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (folder / top).exists():
                (folder / top).symlink_to(package.locate_file(top))
        for needed in map(Requirement, package.requires or ()):
            extras = ("", *wanted.extras)
            if not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in extras):
                waiting.append(needed)


def site_packages(venv):
    return Path(sysconfig.get_path("purelib", "venv", {"base": venv}))


class Image:
    """`download` has pip fetch the dependencies. Otherwise it finds them linked in, and checks their pins."""

    def __init__(self, root, download):
        self.root, self.venv, self.folder = root, root / "opt/venv", root / "app"
        build, final = stages()
        environment = os.environ | self._variables(build)
        environment["PATH"] = f"{Path(sys.executable).parent}:{os.defpath}"
        if not download:
            environment |= OFFLINE
            site_packages(self.venv).mkdir(parents=True)
            link_dependencies(site_packages(self.venv), PROJECT["dependencies"])
        copy_context(root / "src")
        for command in (rest for keyword, rest in build if keyword == "RUN"):
            succeed(["sh", "-c", self.inside(command)], cwd=root / "src", env=environment)
        [self.wheel] = (root / "wheels").iterdir()
        self.final = dict(final)
        self.environment = self._variables(final) | {"HOME": str(self.folder)}
        self.folder.mkdir()
        (root / "spool").mkdir()

    def inside(self, text):
        return _OWN_PATHS.sub(lambda found: f"{self.root}{found[0]}", text)

    def _variables(self, stage):
        pairs = [pair for keyword, rest in stage if keyword in ("ARG", "ENV") for pair in shlex.split(rest)]
        return dict(self.inside(pair).replace("$PATH", os.defpath).split("=", 1) for pair in pairs)
