"""The `codemaps` command. Command modules import the product inside their functions, so `--help` is instant."""

import atexit
import gc
import io
import sys

import typer

from codemaps.cli import classify, demo, export, indexing, search, serve, upkeep
from codemaps.cli.options import plain_warnings, printable
from codemaps.errors import CodemapsError

app = typer.Typer(
    help="Mark an object in one photo and get it back, as masks, from a whole collection.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _commands in (demo, indexing, search, serve, classify, export, upkeep):
    app.add_typer(_commands.app)


@app.callback()
def _around_each_command(context: typer.Context) -> None:
    context.with_resource(plain_warnings())


def main() -> None:
    gc.set_threshold(100_000)  # a short command is mostly imports, which make many objects and no garbage
    atexit.register(gc.freeze)  # nor is there any need to collect them at exit
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot carry every file name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="codemaps")
    except (CodemapsError, OSError) as error:
        sys.exit(f"error: {printable(error)}")
