"""The commands that show what is stored: `status`, `trace` and `sql`."""

from typing import Annotated

import typer

from streamapp.cli import options


def status(
    file: Annotated[str | None, typer.Argument(help="A file's name or correlation id.")] = None,
    json: options.Json = False,
    config_file: options.ConfigFile = None,
) -> None:
    """Show the counts per state, of all files or of one."""
    from streamapp.cli import setup, showing

    config = setup.configured(config_file)
    setup.with_database(
        config,
        lambda engine: (
            showing.one_file(engine.db, file, json) if file else showing.all_files(engine.db, json)
        ),
    )


def trace(
    key: Annotated[str, typer.Argument(help="The value of a Key field, or FILE#POSITION.")],
    xml: Annotated[bool, typer.Option("--xml", help="Show the record's XML too.")] = False,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="At most this many, the newest first.")] = 20,
    json: options.Json = False,
    config_file: options.ConfigFile = None,
) -> None:
    """Tell one record's story."""
    from streamapp.cli import setup, showing

    config = setup.configured(config_file)
    setup.with_database(config, lambda engine: showing.stories(engine.db, key, limit, xml=xml, as_json=json))


def sql(
    query: Annotated[str | None, typer.Argument(help="Left out: list the typed views.")] = None,
    json: options.Json = False,
    config_file: options.ConfigFile = None,
) -> None:
    """Run a query that only reads, on the typed views."""
    from streamapp.cli import setup, showing

    setup.with_database(setup.configured(config_file), lambda engine: showing.query(engine.db, query, json))


COMMANDS = (status, trace, sql)
