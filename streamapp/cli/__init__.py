"""The command line. Each command imports what it needs when it runs, so that --help is quick."""

import os
import sys
from typing import Annotated

import typer

from streamapp.cli import looking, mending, project, running, serving
from streamapp.errors import StreamappError, UsageError

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
for module in (running, project, serving, looking, mending):
    for command in module.COMMANDS:
        app.command(command.__name__.rstrip("_"))(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"streamapp {version('streamapp')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Streams large XML files through your rules into results and receipts.

    Exit status: 0 finished, 1 technical failure, 2 wrong call, 3 a file was rejected as a whole.
    """


def main() -> None:
    try:
        app(prog_name="streamapp")
    except StreamappError as error:
        from streamapp.logs import presentable

        print(presentable(str(error)), file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except SystemExit as ending:
        if "faust" not in sys.modules:
            raise
        sys.stdout.flush()
        os._exit(int(ending.code or 0))  # Faust's leftover tasks would each complain on the way out
