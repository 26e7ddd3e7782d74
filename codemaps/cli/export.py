"""`codemaps export`."""

import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from codemaps.cli import options
from codemaps.errors import InputError, NotFoundError

if TYPE_CHECKING:
    import numpy as np

    from codemaps.collection import Collection
    from codemaps.formats.findings import Finding

app = typer.Typer()
_FORMATS = "coco, jsonl, csv, parquet, sheet, html, masks, labelmaps, yolo or cutouts. [default: by the suffix]"


@app.command()
def export(
    store: options.Store,
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A sweep's name, or saved `search --jsonl` output (- is stdin).")
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="The file or folder to write.")],
    format: Annotated[str | None, typer.Option(help=_FORMATS)] = None,
    classes: Annotated[list[str] | None, typer.Option("--class", help="Of a sweep, only this class.")] = None,
    label: Annotated[str | None, typer.Option(help="The class name to give saved hits.")] = None,
    min_score: Annotated[float | None, typer.Option(help="Leave out what scores less.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")] = False,
    storage_option: options.StorageOptions = None,
    source_option: options.SourceOptions = None,
) -> None:
    """Write a sweep, or hits that were saved, as annotations, tables, masks or pictures."""
    from codemaps.formats import export as exports

    index = options.open_index(store, storage_option, source_option)
    if source in index.sweeps:
        if label:
            raise InputError("--label names saved hits; a sweep's classes have names, and --class picks among them")
        index.sweeps[source].export(out, format, overwrite=overwrite, classes=classes, min_score=min_score)
    elif source == "-" or Path(source).is_file():
        if classes:
            raise InputError("--class picks among a sweep's classes; name saved hits with --label")
        findings = _saved_hits(index.collection, source, label)
        kept = (found for found in findings if min_score is None or found.score >= min_score)
        exports.export(kept, out, format, overwrite=overwrite)
    else:
        sweeps = ", ".join(index.sweeps) or "none"
        raise NotFoundError(f"{source} is neither a file of hits nor a sweep; this store's sweeps: {sweeps}")
    options.note(f"wrote {out}")


def _saved_hits(collection: "Collection", source: str, label: str | None) -> Iterator["Finding"]:
    from codemaps.formats.findings import Finding
    from codemaps.formats.text import malformed, read_lines

    for number, line in read_lines(sys.stdin.buffer.read() if source == "-" else source):
        with malformed(f"line {number} of {source}", "as a hit from `search --jsonl`"):
            item = json.loads(line)
            found = Finding.from_json(item, partial(_pixels, collection, item))
            instances = [replace(instance, label=label or instance.label) for instance in found.instances]
        yield replace(found, instances=instances)


def _pixels(collection: "Collection", item: dict[str, Any], max_side: int | None) -> "np.ndarray":
    """A photo that changed and was indexed again has a new id, and the saved mask no longer fits it."""
    if collection.snapshot.find(item["path"], item.get("page", 0)) != item["id"]:
        raise InputError(f"{item['path']} has changed or left this store since the hit was saved; search again")
    return collection.photo(item["id"], max_side).pixels
