"""`codemaps demo`."""

import re
import sys
import time
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from codemaps.cli import options
from codemaps.cli.options import counted, note, printable
from codemaps.errors import ExistsError, InputError, NotFoundError

if TYPE_CHECKING:
    from codemaps.index import Index
    from codemaps.search.query import Query

app = typer.Typer()
_MARKER = ".codemaps-demo"
_HITS = 11
_CANDIDATES = 16


@app.command()
def demo(
    folder: Annotated[Path | None, typer.Argument(metavar="[FOLDER]", help="Your photos; else demo scenes.")] = None,
    serve: Annotated[bool, typer.Option("--serve", help="Then open the search page.")] = False,
    out: Annotated[Path, typer.Option(help="The demo's own folder.")] = Path("codemaps-demo"),
    encoder: Annotated[str | None, typer.Option(help="[default: dinov2, or fisher without its weights]")] = None,
    port: Annotated[int, typer.Option(help="For --serve.")] = 8000,
    workers: options.Workers = None,
) -> None:
    """Index some photos, search them for one object, and draw the hits on a contact sheet."""
    from codemaps.formats.pictures import contact_sheet
    from codemaps.formats.scenes import write_scenes
    from codemaps.search.query import Query

    if folder is not None and not folder.is_dir():
        raise NotFoundError(f"{folder} is not a folder; give one with photos, or none for the demo scenes")
    _claim(out)
    scenes = None if folder else write_scenes(out)
    index = _create(out / _store_name(folder, encoder), encoder)
    report = index.add(scenes.manifest if scenes else str(folder), workers=workers, prune=True)
    for failure in report.failed[:5]:
        note(f"skipped {failure.path}: {failure.reason}")
    if len(index) < 2:
        raise InputError(f"the demo needs at least two readable photos, and {folder} has {len(index)}")

    query = Query(scenes.query, mask=scenes.mask) if scenes else _recurring_object(index)
    marked = index.select(query)
    index.search(query, k=1)  # so that the time below is not that of loading
    started = time.perf_counter()
    hits = index.search(query, k=_HITS)
    took = 1000 * (time.perf_counter() - started)
    contact_sheet(hits.findings(), marked.finding()).save(sheet := out / "sheet.png")
    subject = "the cup" if scenes else "the object in the middle"
    print(printable(f"Searched {counted(len(index), 'photo')} for {subject} of {marked.path} in {took:.0f} ms:"))
    for hit in hits:
        print(printable(f"  {hit.score:.2f}  {hit.path}"))
    print(printable(f"The hits are outlined in {sheet}"), flush=True)
    if not serve:
        print(printable(f"To search by clicking: {options.command_line('serve', index.store.location)}"))
        return
    if scenes and not index.sweeps:
        index.sweep(index.train(scenes.labels, task="segment"), name="things")
    _serve(index, port)


def _claim(out: Path) -> None:
    """The demo rewrites its own files on each run, so it keeps out of a folder that it did not make."""
    if out.exists() and not (out / _MARKER).exists() and any(out.iterdir()):
        raise ExistsError(f"{out} holds other files; give the demo a new folder with --out")
    out.mkdir(parents=True, exist_ok=True)
    (out / _MARKER).touch()


def _store_name(folder: Path | None, encoder: str | None) -> str:
    """One for each folder and encoder, so that no run prunes or refuses the store of another."""
    name = f"{folder.resolve().name}-{zlib.crc32(bytes(folder.resolve())):08x}" if folder else "photos"
    return re.sub("[:/]", "-", f"{name}-{encoder}.zarr" if encoder else f"{name}.zarr")


def _create(store: Path, encoder: str | None) -> "Index":
    import codemaps

    try:
        return codemaps.create(store, encoder, exist_ok=True)
    except NotFoundError:
        if encoder:
            raise
        note("DINOv2's weights cannot be downloaded, so the demo goes on with the Fisher encoder")
        return codemaps.create(store, "fisher", exist_ok=True)


def _recurring_object(index: "Index") -> "Query":
    """Click the middle of some photos, and keep the object of modest size that is best matched elsewhere."""
    from codemaps.search.query import Query

    snapshot = index.collection.snapshot
    infos = snapshot.infos(snapshot.ids()[:: len(snapshot) // _CANDIDATES + 1])

    def merit(query: Query) -> tuple[bool, float]:
        return 0.03 < index.select(query).mask.mean() < 0.4, sum(hit.score for hit in index.search(query, k=_HITS))

    return max((Query(info.id, point=(info.size[0] // 2, info.size[1] // 2)) for info in infos), key=merit)


def _serve(index: "Index", port: int) -> None:
    import threading
    import webbrowser

    from codemaps.server.running import listen, run

    def ready(url: str) -> None:
        note(f"serving at {url} (Ctrl+C stops)")
        if sys.stderr.isatty():
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    run(index, listen("127.0.0.1", port, None), ready, note)
