"""`codemaps search`."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from codemaps.cli.options import Scheduler, SourceOptions, StorageOptions, counted, given, note, open_index, printable
from codemaps.errors import InputError

if TYPE_CHECKING:
    from codemaps.search.hits import Hit

app = typer.Typer()


@app.command()
def search(
    store: Annotated[str, typer.Argument(metavar="STORE", help="The index: a folder, s3://..., or a server's URL.")],
    image: Annotated[str, typer.Argument(metavar="IMAGE", help="A path or URL; it need not be indexed.")],
    mask: Annotated[Path | None, typer.Option(metavar="FILE", help="A mask image, or COCO or LabelMe JSON.")] = None,
    mask_id: Annotated[str | None, typer.Option(metavar="ID", help="Which id or label of the mask file.")] = None,
    box: Annotated[str | None, typer.Option(metavar="X0,Y0,X1,Y1", help="Find the object inside this box.")] = None,
    point: Annotated[str | None, typer.Option(metavar="X,Y", help="Find the object under this point.")] = None,
    polygon: Annotated[str | None, typer.Option(metavar="X,Y,X,Y,...", help="Find what this outlines.")] = None,
    page: Annotated[int, typer.Option(help="The page of a TIFF, from 0.")] = 0,
    k: Annotated[int | None, typer.Option("-k", help="How many images to give. [default: 10]")] = None,
    every: Annotated[bool, typer.Option("--all", help="Give every match of at least --min-score.")] = False,
    min_score: Annotated[float | None, typer.Option(help="Leave out hits that score less.")] = None,
    where: Annotated[str | None, typer.Option(metavar="FILTER", help="As in 'camera = A and year >= 2020'.")] = None,
    min_area: Annotated[float, typer.Option(help="The smallest segment, as a share of its image.")] = 0.0,
    max_area: Annotated[float, typer.Option(help="The largest segment, as a share of its image.")] = 1.0,
    distinct: Annotated[bool, typer.Option("--distinct", help="Drop near-duplicate images.")] = False,
    snap: Annotated[bool, typer.Option("--snap", help="Refine the masks against the photos.")] = False,
    greedy: Annotated[bool, typer.Option("--greedy", help="Give regions as grown, without completion.")] = False,
    exhaustive: Annotated[bool, typer.Option("--exhaustive", help="Score every image, not a shortlist.")] = False,
    shortlist: Annotated[int | None, typer.Option(help="How many images to score.")] = None,
    include_query: Annotated[bool, typer.Option("--include-query", help="Let IMAGE itself be a hit.")] = False,
    jsonl: Annotated[bool, typer.Option("--jsonl", help="Print one JSON object a hit, with COCO RLE masks.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a .png sheet, .html, .json, .csv...")] = None,
    format: Annotated[str | None, typer.Option(help="Of --out, such as yolo or cutouts; else by suffix.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace --out if it exists.")] = False,
    token: Annotated[str | None, typer.Option(envvar="CODEMAPS_TOKEN", help="For a server that asks for one.")] = None,
    scheduler: Scheduler = None,
    storage_options: StorageOptions = None,
    source_options: SourceOptions = None,
) -> None:
    """Find the marked object, or else images like the whole of IMAGE."""
    _import_numba()
    import codemaps
    from codemaps.formats.locations import is_web

    if mask_id is not None and mask is None:
        raise InputError("--mask-id picks a region of a mask file; give that with --mask")
    if every and k is not None:
        raise InputError("give -k or --all, not both")
    if format is not None and out is None:
        raise InputError("--format says how to write --out; give that too")
    region = mask if mask_id is None else codemaps.read_mask(mask, id=mask_id)
    query = codemaps.Query(image, region, _numbers(box), _numbers(point), _numbers(polygon), page)
    index: Any = codemaps.connect(store, token) if is_web(store) else open_index(store, storage_options, source_options)
    options = {"k": None} if every else given(k=k)
    options |= {"min_score": min_score, "where": where, "shortlist": shortlist}
    options |= {"min_area": min_area, "max_area": max_area, "distinct": distinct, "snap": snap}
    options |= {"complete": not greedy, "exhaustive": exhaustive, "include_query": include_query}
    hits = index.search(query, **options, **given(client=scheduler))
    if out is not None:  # first, so that a closed pipe cannot stop it
        from codemaps.formats.export import chosen_format

        marked = index.select(query) if chosen_format(out, format) == "sheet" else None
        hits.export(out, format, overwrite=overwrite, query=marked)
    for line in (json.dumps(hit.finding().to_json()) for hit in hits) if jsonl else _table(hits):
        print(line)
    if out is not None or not hits:
        note(counted(len(hits), "hit") + (f" written to {out}" if out else ""))


def _import_numba() -> None:
    """numba imports scipy.linalg, a sixth of this command's time, only to learn whether it could call BLAS."""
    blas = "scipy.linalg.cython_blas"
    if blas not in sys.modules:
        sys.modules[blas] = None  # type: ignore[assignment]
        try:
            import numba.np.arraymath  # noqa: F401
        finally:
            del sys.modules[blas]


def _numbers(text: str | None) -> Any:
    """Query says what is wrong with anything that is not the right count of numbers."""
    return None if text is None else text.strip("()[] ").replace(",", " ").split()


def _table(hits: Iterable["Hit"]) -> Iterable[str]:
    for rank, hit in enumerate(hits, 1):
        if rank == 1:
            yield f"{'#':>4}   score  segments  {'box':<23}  path"
        box, page = ",".join(map(str, hit.box)), f" (page {hit.page})" if hit.page else ""
        yield f"{rank:>4}  {hit.score:6.3f}  {len(hit.shapes):>8}  {box:<23}  {printable(hit.path)}{page}"
