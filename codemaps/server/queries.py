"""From a request to a search. Only ids, codemaps and numbers get through, so no request names a file to read."""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from codemaps.collection import Collection
from codemaps.errors import InputError, NotFoundError
from codemaps.formats.findings import Finding
from codemaps.formats.labelmaps import drawn_orientation
from codemaps.formats.masks import read_mask
from codemaps.formats.rle import decode_rle, encode_rle, rle_from_runs, rle_runs, rle_size
from codemaps.search.finder import Finder
from codemaps.search.hits import Hit, Segment
from codemaps.search.options import Options
from codemaps.search.query import Example, Query
from codemaps.server import schemas
from codemaps.server.photos import Photos
from codemaps.server.wire import NotIndexedError
from codemaps.storage import ImageInfo
from codemaps.storage.filters import Condition, parse_where

_MAX_SKETCH_PIXELS = 4_000_000


def image_info(collection: Collection, id: int) -> ImageInfo:
    if not collection.snapshot.contains([id])[0]:
        raise NotFoundError(f"no image has the id {id}; it may have been removed")
    return collection.snapshot.info(id)


def find_image(collection: Collection, path: str, page: int) -> ImageInfo:
    id = collection.snapshot.find(path, page)
    if id is None:
        raise NotIndexedError(f"{f'page {page} of ' if page else ''}{path} is not in the index; add it first")
    return collection.snapshot.info(id)


def conditions(where: Any) -> list[Condition] | None:
    """Paths in a filter are compared as they are sent: resolving them would let a caller probe the disk."""
    parts = [{column: {relation: values}} for column, relation, values in where] if isinstance(where, list) else [where]
    return [condition for part in parts if part for condition in parse_where(part, resolve=False)] or None


def make_finder(collection: Collection, photos: Photos, body: schemas.Scan) -> Finder:
    wanted, unwanted = (
        [make_example(collection, photos, item) for item in side] for side in (body.positive, body.negative)
    )
    options = body.model_dump(exclude={"positive", "negative", "compact", "where"}, exclude_none=True)
    return Finder(collection, wanted, unwanted, Options.of(**options | {"k": body.k, "where": conditions(body.where)}))


def make_example(collection: Collection, photos: Photos, item: schemas.Example) -> Example:
    if sum(name is not None for name in (item.id, item.path, item.upload)) != 1:
        raise InputError("an example needs exactly one of id, path and upload")
    if sum(mark is not None for mark in (item.point, item.box, item.polygon, item.mask, item.sketch, item.regions)) > 1:
        raise InputError("an example takes one mark; send several examples instead")
    image: Any
    if item.upload is not None:
        image = photos.upload(collection, item.upload).codemap
        size = image.size
    else:
        info = (
            find_image(collection, item.path or "", item.page) if item.id is None else image_info(collection, item.id)
        )
        if item.stamp is not None and item.stamp != info.stamp:
            raise NotIndexedError(f"{info.path} has changed since it was indexed; upload it")
        if item.regions is not None:
            return _earlier_hit(collection, info, item.regions)
        image, size = info.id, info.size
    if item.regions is not None:
        raise InputError("regions refer to an indexed image; mark an upload with a mask")
    mask = item.mask and item.mask.model_dump()
    if item.sketch is not None:
        width, height = rle_size(sketch := item.sketch.model_dump())
        if width * height > _MAX_SKETCH_PIXELS:
            raise InputError(f"a sketch has at most {_MAX_SKETCH_PIXELS:,} pixels; send it as a mask")
        mask = encode_rle(decode_rle(sketch), size)
    return Query(image, mask=mask, box=item.box, point=item.point, polygon=item.polygon)


def export_findings(collection: Collection, outlines: list[schemas.Outline]) -> Iterator[Finding]:
    for outline in outlines:
        info, given = image_info(collection, outline.id), outline.mask.model_dump()
        drawn_orientation(rle_size(given), info.size, 1, f"a mask of image {info.id}")
        shapes = [(outline.score, rle_from_runs(rle_runs(given), info.size))]
        yield Hit(info.id, info.path, info.size, outline.score, shapes, page=info.page, label=outline.label).finding()


def regions_to_score(collection: Collection, body: schemas.Rescore) -> Any:
    """As rows of lexes, so that only one mask is in memory at a time."""
    if bool(body.masks) == bool(body.lexes):
        raise InputError("give the regions to score either as masks or as lexes")
    if body.lexes:
        return body.lexes
    codemap = collection.codemap(image_info(collection, body.id).id)
    return codemap.regions(read_mask(mask.model_dump(), codemap.size) for mask in body.masks)


def _earlier_hit(collection: Collection, info: ImageInfo, regions: schemas.Regions) -> Hit | Segment:
    lattice = collection.snapshot.lattice_bytes(info.id)
    if zlib.crc32(lattice) != regions.lattice:
        raise NotIndexedError(f"these regions were not found on this store's lattice of {info.path}; send a mask")
    lexes = len(collection.snapshot.read([info.id]).areas)
    if any(lex >= lexes for region in regions.lexes for lex in region) or (regions.chosen or 0) >= len(regions.lexes):
        raise InputError(f"the regions do not fit the {lexes} lexes of {info.path}; send them back as they came")
    hit = Hit.from_info(collection, info, 1, [(1, np.array(item, np.intp)) for item in regions.lexes], lattice=lattice)
    return hit if regions.chosen is None else hit.segments[regions.chosen]
