"""Arguments and options that several commands share."""

import json
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from codemaps.errors import InputError

if TYPE_CHECKING:
    from codemaps.index import Index

Store = Annotated[str, typer.Argument(metavar="STORE", help="The index: a folder, or s3://bucket/prefix.")]
Workers = Annotated[int | None, typer.Option(help="Local worker processes. [default: one a core]")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")]
Device = Annotated[str | None, typer.Option(help="Where a network runs, such as cpu or cuda.")]
StorageOptions = Annotated[
    list[str] | None,
    typer.Option("--storage-option", metavar="NAME=VALUE", help="For a store on S3, such as endpoint=."),
]
SourceOptions = Annotated[
    list[str] | None, typer.Option("--source-option", metavar="NAME=VALUE", help="For photos on S3, if they differ.")
]


def pairs(items: list[str] | None) -> dict[str, str]:
    if any("=" not in item for item in items or ()):
        raise InputError("write each of these options as NAME=VALUE")  # the item may be a secret, so it is not quoted
    return dict(item.split("=", 1) for item in items or ())


def typed_pairs(items: list[str] | None) -> dict[str, Any]:
    """Values that read as JSON, such as 3 or ["sift"], or as True, False or None, are that; the rest are text."""
    values: dict[str, Any] = {name.replace("-", "_"): text for name, text in pairs(items).items()}
    for name, text in values.items():
        with suppress(ValueError):
            values[name] = json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    return values


def open_index(
    store: str, storage_options: list[str] | None = None, source_options: list[str] | None = None, **runtime: Any
) -> "Index":
    import codemaps

    return codemaps.open(store, storage_options=pairs(storage_options), source_options=pairs(source_options), **runtime)


def printable(text: object) -> str:
    """File names may hold control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """One line each, without the place in the code."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: note(f"warning: {message}")
        yield


def command_line(*arguments: object) -> str:
    """A command to copy into a shell."""
    words = ["codemaps", *map(str, arguments)]
    if sys.platform == "win32":
        from subprocess import list2cmdline

        return list2cmdline(words)
    return shlex.join(words)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def given(**values: Any) -> dict[str, Any]:
    """Those that the user set, so that the library's defaults apply to the rest."""
    return {name: value for name, value in values.items() if value is not None}


def in_bytes(count: float) -> str:
    from rich.filesize import decimal

    return decimal(round(count))
