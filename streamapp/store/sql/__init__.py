"""The statements, by file and name: `sql.jobs.add` is the block `-- name: add` in jobs.sql."""

import re
from pathlib import Path
from types import SimpleNamespace


def __getattr__(file: str) -> SimpleNamespace:
    path = Path(__file__).with_name(f"{file}.sql")
    if not path.exists():
        raise AttributeError(file)
    _, *blocks = re.split(r"^-- name: (\w+)\n", path.read_text("utf-8"), flags=re.MULTILINE)
    statements = globals()[file] = SimpleNamespace(**dict(zip(blocks[::2], blocks[1::2], strict=True)))
    return statements
