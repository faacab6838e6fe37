"""A typed view for each record and group class, in a schema named after the pipeline.

A view has every field that its class ever had, so a query keeps working when a field goes.
"""

import logging
import re

import asyncpg

from streamapp.pipeline.pipeline import Pipeline
from streamapp.store import sql
from streamapp.store.database import Connection, Database

log = logging.getLogger(__name__)

_OWN_COLUMNS = {
    False: ("file_id", "file_name", "sender", "run_id", "position", "state", "violations", "group_number"),
    True: ("file_id", "file_name", "sender", "run_id", "group_number", "parent_number"),
}


registered: set[str] = set()  # as pipeline@code: the versions whose views this process knows to exist


async def register(db: Database, name: str, code: str, pipeline: Pipeline, *, live: bool) -> None:
    """Notes this version's classes. Unless its runs only compare, it brings the views up to date."""
    if not await db.value(sql.shapes.known, name, code, live):
        await _add(db, name, code, pipeline, live)
    if live:
        registered.add(f"{name}@{code}")


async def _add(db: Database, name: str, code: str, pipeline: Pipeline, live: bool) -> None:
    async with db.transaction() as connection:
        await connection.execute(sql.locks.take_until_commit, f"views of {name}")
        for kind, shape in (pipeline.records | pipeline.groups).items():
            is_group = kind in pipeline.groups
            fields = [{"name": f.name, "type": f.sql_type, "key": f.is_key} for f in shape.fields]
            indexes = {f"{f.name} {f.sql_type}": index for index, f in enumerate(shape.fields)}
            await connection.execute(sql.shapes.add, name, code, kind, is_group, fields, indexes, live)
            if live:
                await _replace_view(connection, name, kind, is_group)


def view_name(kind: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", kind).lower()


async def _replace_view(connection: Connection, pipeline: str, kind: str, is_group: bool) -> None:
    versions = await connection.fetch(sql.shapes.versions, pipeline, kind)
    types = {field["name"]: field["type"] for version in versions for field in version["fields"]}
    taken, columns = set(_OWN_COLUMNS[is_group]), ""
    for field, sql_type in types.items():
        column = field.lower().encode()[:56].decode(errors="ignore")
        while column in taken:
            column += "_"
        taken.add(column)
        index = f"(shapes.indexes -> {_literal(f'{field} {sql_type}')})::int"
        columns += f", (stored.fields ->> {index})::{sql_type} AS {quoted(column)}"
    schema = quoted(pipeline.lower())
    view = f"{schema}.{quoted(view_name(kind))}"
    template = sql.shapes.group_view if is_group else sql.shapes.record_view
    create = template.format(view=view, columns=columns, pipeline=_literal(pipeline), kind=_literal(kind))
    # A field that changed its type needs a new view, which a user's own view on top of it may prevent.
    for prelude in (f"CREATE SCHEMA IF NOT EXISTS {schema};", f"DROP VIEW IF EXISTS {view};"):
        await connection.execute("SAVEPOINT view")
        try:
            await connection.execute(f"{prelude} {create}")
            return
        except asyncpg.PostgresError as error:
            await connection.execute("ROLLBACK TO view")
            problem = error
    log.warning("The view %s is not up to date: %s", view, problem)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
