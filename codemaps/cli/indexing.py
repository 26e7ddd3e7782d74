"""`index` and `estimate`."""

import tempfile
import time
from datetime import timedelta
from typing import Annotated, Any

import typer

from codemaps.cli import options
from codemaps.cli.options import counted, given, in_bytes, note, pairs, typed_pairs

app = typer.Typer()
_FAILURES_SHOWN = 20

Sources = Annotated[
    list[str],
    typer.Argument(metavar="SOURCE...", help="Folders, globs, images, manifests, tar shards or s3:// prefixes."),
]
EncoderName = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="For a new store: dinov2 (the default), fisher, vlad, bow or hf:MODEL."),
]
Preset = Annotated[str | None, typer.Option(metavar="NAME", help="For a new store: fast, default or fine.")]
MinObject = Annotated[int | None, typer.Option(metavar="PIXELS", help="Tile large scans to find objects this small.")]
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Any other encoder setting.")]


@app.command()
def index(
    store: options.Store,
    sources: Sources,
    encoder: EncoderName = None,
    preset: Preset = None,
    min_object: MinObject = None,
    lattice: Annotated[str | None, typer.Option(help="merged, slic, grid, or a folder of label maps.")] = None,
    settings: Settings = None,
    device: options.Device = None,
    batch_size: Annotated[int | None, typer.Option(help="Images that a network encodes at once.")] = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    resource: Annotated[list[str] | None, typer.Option(metavar="NAME=N", help="Encode on workers with this.")] = None,
    prune: Annotated[bool, typer.Option("--prune", help="Drop images that have vanished from the sources.")] = False,
    retry: Annotated[bool, typer.Option("--retry", help="Try files again that failed before.")] = False,
    max_pixels: Annotated[int | None, typer.Option(help="Raise or lower the limit on an image's pixels.")] = None,
    timeout: Annotated[float | None, typer.Option(help="Seconds after which one image is given up.")] = None,
    storage_option: options.StorageOptions = None,
    source_option: options.SourceOptions = None,
) -> None:
    """Add new and changed images to a store, creating it if need be. Run it again to resume."""
    import codemaps
    from codemaps.indexer.sources import check_sources

    started = time.monotonic()
    check_sources(sources)
    chosen = given(min_object=min_object, device=device, batch_size=batch_size) | typed_pairs(settings)
    access: dict[str, Any] = {"storage_options": pairs(storage_option), "source_options": pairs(source_option)}
    opened = codemaps.create(store, encoder, preset=preset, lattice=lattice, exist_ok=True, **access, **chosen)
    how = given(workers=workers, client=scheduler, max_pixels=max_pixels, timeout=timeout)
    report = opened.add(sources, resources=typed_pairs(resource) or None, prune=prune, retry=retry, **how)
    for failure in report.failed[:_FAILURES_SHOWN]:
        note(f"failed: {failure.path}: {failure.reason}")
    if len(report.failed) > _FAILURES_SHOWN:
        note(f"... and {len(report.failed) - _FAILURES_SHOWN:,} more; `codemaps info STORE --failed` lists them")
    pruned = f", {report.removed:,} pruned" if prune else ""
    print(
        f"{report.added:,} added, {report.unchanged:,} unchanged, {len(report.failed):,} failed{pruned} "
        f"in {time.monotonic() - started:.1f} s; the store holds {counted(len(opened), 'image')}"
    )
    if report.failed and not report.added + report.unchanged:
        raise typer.Exit(1)


@app.command()
def estimate(
    store: options.Store,
    sources: Sources,
    encoder: EncoderName = None,
    preset: Preset = None,
    min_object: MinObject = None,
    settings: Settings = None,
    workers: options.Workers = None,
    sample: Annotated[int, typer.Option(help="How many images to encode.")] = 24,
    storage_option: options.StorageOptions = None,
    source_option: options.SourceOptions = None,
) -> None:
    """Say what `index` would cost in time and space, from a sample. The store need not exist, and is not written."""
    import codemaps
    from codemaps.storage import Store

    chosen = given(min_object=min_object) | typed_pairs(settings)
    access: dict[str, Any] = {"storage_options": pairs(storage_option), "source_options": pairs(source_option)}
    with tempfile.TemporaryDirectory() as scratch:
        location = store if Store(store, access["storage_options"]).exists() else scratch
        with codemaps.create(location, encoder, preset=preset, exist_ok=True, **access, **chosen) as opened:
            result = opened.estimate(sources, sample=sample, workers=workers)
    print(f"{counted(result.files, 'file')} to index")
    if result.files:
        print(f"sample: {counted(result.sampled, 'file')}, {result.unreadable:,} unreadable")
        print(f"time:   {timedelta(seconds=round(result.seconds))} on {counted(result.workers, 'worker')}", end="")
        print(f" ({result.seconds_per_file * 1000:,.0f} ms a file on one)")
        print(f"space:  {in_bytes(result.bytes)} ({in_bytes(result.bytes_per_file)} a file)")
