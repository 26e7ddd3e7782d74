"""`info`, `remove`, `relocate`, `compact` and `verify`."""

import json
from typing import Annotated

import typer

from codemaps.cli import options
from codemaps.cli.options import counted, given, in_bytes, note, open_index, printable

app = typer.Typer()


@app.command()
def info(
    store: options.Store,
    failed: Annotated[bool, typer.Option("--failed", help="List the files that failed, with the reasons.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    storage_option: options.StorageOptions = None,
) -> None:
    """Describe a store."""
    index = open_index(store, storage_option)
    if failed:
        for failure in index.failures():
            print(json.dumps(failure._asdict()) if as_json else printable(f"{failure.path}: {failure.reason}"))
        return
    summary = index.info()
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    each = f" ({in_bytes(summary['bytes'] / summary['images'])} an image)" if summary["images"] else ""
    lines = {
        "store": f"{summary['store']} (format {summary['format_version']})",
        "images": f"{summary['images']:,}",
        "failed": f"{summary['failed']:,}" + " (--failed lists them)" * bool(summary["failed"]),
        "size": in_bytes(summary["bytes"]) + each,
        "encoder": summary["encoder"] + ", uncompressed" * (not summary["compress"]),
        "settings": ", ".join(f"{name}={value}" for name, value in summary["settings"].items()),
        "layout": f"{counted(summary['segments'], 'segment')}, {counted(summary['seed_shards'], 'seed shard')}",
        "sweeps": ", ".join(summary["sweeps"]) or "none",
    }
    for name, text in lines.items():
        print(f"{name:9}{printable(text)}")


@app.command()
def remove(
    store: options.Store,
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Images, or folders of them.")],
    storage_option: options.StorageOptions = None,
) -> None:
    """Remove images from a store. The files are left alone."""
    print(f"{counted(open_index(store, storage_option).remove(paths), 'image')} removed")


@app.command()
def relocate(
    store: options.Store,
    old: Annotated[str, typer.Argument(metavar="OLD", help="The folder where the photos were.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="Where they are now.")],
    storage_option: options.StorageOptions = None,
) -> None:
    """Follow a photo folder that has moved, without indexing it again."""
    print(f"{counted(open_index(store, storage_option).relocate(old, new), 'image')} relocated")


@app.command()
def compact(
    store: options.Store,
    retention: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Keep what was removed this recently. [default: an hour]")
    ] = None,
    workers: Annotated[int | None, typer.Option(help="Local worker processes. [default: none]")] = None,
    scheduler: options.Scheduler = None,
    storage_option: options.StorageOptions = None,
) -> None:
    """Merge segments and free the space of removed images."""
    index = open_index(store, storage_option)
    before = index.info()
    index.compact(client=scheduler, workers=workers, **given(retention=retention))
    after = index.info()
    sizes = [f"{counted(state['segments'], 'segment')}, {in_bytes(state['bytes'])}" for state in (before, after)]
    print(" -> ".join(sizes))
    if after["removed_but_kept"]:
        kept = counted(after["removed_but_kept"], "removed image")
        note(f"{kept} kept for now, for running readers; --retention 0 frees the space at once")


@app.command()
def verify(
    store: options.Store,
    repair: Annotated[bool, typer.Option("--repair", help="Drop what is damaged, so that `index` redoes it.")] = False,
    storage_option: options.StorageOptions = None,
) -> None:
    """Check every committed byte, and list the images to index again. Exits 0 only if all is well."""
    index = open_index(store, storage_option)
    result = index.verify(repair=repair)
    if result:
        print(f"ok: {counted(len(index), 'image')}")
        return
    for problem in result.problems:
        note(problem)
    for path in result.reindex:
        print(printable(path))
    note(
        f"{counted(len(result.reindex), 'image')} to index again" + ", after `codemaps verify --repair`" * (not repair)
    )
    if not (repair and index.verify()):
        raise typer.Exit(1)
