"""Follows the manual as a reader would: saves its files, types its commands and compares what they print.

A code block is saved under the file name that ends the sentence before it. In a `console` block, lines
that start with `$` are commands and the others their output, in which `...` stands for anything.
"""

import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import streamapp
from streamapp.presets import invoices

ROOT = Path(__file__).parents[1]
PAGES = ["tutorial.md", "reference.md", "invoices.md"]
BLOCK = re.compile(r"(?:`([^`\n]+)`:\n\n)?^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def words(text):
    """Leaves out the spacing and the lines of a table."""
    return " ".join(re.sub(r"[|\u2500-\u257f]", " ", text).split())


def follow(page, folder, **environment):
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    blocks = BLOCK.findall(page.read_text())
    assert blocks
    for name, language, text in blocks:
        if language != "console":
            assert name, f"No file name stands before: {text}"
            (folder / name).write_text(text)
            continue
        for command, expected in re.findall(r"^\$ (.*)\n((?:[^$\n].*\n|\n)*)", text, re.MULTILINE):
            if command.startswith("cd "):
                folder /= command.removeprefix("cd ")
                continue
            done = subprocess.run(
                command, shell=True, cwd=folder, env=os.environ | environment, capture_output=True, text=True
            )
            assert done.returncode == 0, (command, done.stdout, done.stderr)
            pattern = ".*".join(re.escape(part.strip()) for part in words(expected or "...").split("..."))
            assert re.fullmatch(pattern, words(done.stdout)), (command, done.stdout)


@pytest.mark.parametrize("page", ["tutorial.md", "reference.md"])
def test_a_page_can_be_followed(page, tmp_path):
    follow(ROOT / "docs" / page, tmp_path)


def test_the_invoices_page_can_be_followed(shared_data, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copy(shared_data / "invoices" / "xslt" / "EN16931-UBL-validation.xslt", tmp_path)
    follow(ROOT / "docs" / "invoices.md", tmp_path)


def test_every_public_name_and_argument_is_described():
    described = set(
        re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", (ROOT / "docs/reference.md").read_text())))
    )
    names = set(streamapp.__all__)
    for name in ("At", "Lookup", "Output", "Pipeline", "Receipt", "Unique", "Violation", "Xsd", "try_file"):
        names.update(inspect.signature(getattr(streamapp, name)).parameters)
    assert names - described == set()


def test_every_setting_of_invoices_is_described():
    rows = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/invoices.md").read_text(), re.MULTILINE)
    assert rows == list(inspect.signature(invoices.pipeline).parameters)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https:)([^)#]+)", (ROOT / "docs" / page).read_text())
    assert links
    assert [link for link in links if not (ROOT / "docs" / link).exists()] == []
