"""Turning what a user marked into marked lexes. The only part of a search that may read an image."""

import math
import os
from dataclasses import replace
from numbers import Integral
from typing import NamedTuple

import numpy as np

from codemaps.collection import Collection
from codemaps.core.appearance import Lexes, Marked
from codemaps.core.codemap import Codemap
from codemaps.core.lattice import Lattice, mostly
from codemaps.core.selection import object_in_box, object_in_mask, object_under
from codemaps.errors import InputError, NotFoundError
from codemaps.formats.images import read_image
from codemaps.formats.locations import canonical
from codemaps.search.hits import Hit, Segment, lex_region
from codemaps.search.query import Example, Query, describe
from codemaps.storage import ImageInfo
from codemaps.storage.lattice_codec import decode_lattice, encode_lattice

_FEWEST_LEXES = 0.5  # a smaller mark is mostly its surroundings
_FEWEST_PIXELS = 20  # across, at the encoder's working size


class SmallQueryWarning(UserWarning):
    """The marked object is too small for the index's resolution."""


class Resolved(NamedTuple):
    marked: Marked
    id: int | None  # of the image, if it is indexed
    note: str = ""  # anything about the mark that the user should know


class _Image(NamedTuple):
    info: ImageInfo  # with an id of -1 for an outside image
    lexes: Lexes
    lattice: Lattice


def resolve(collection: Collection, example: Example) -> Resolved:
    if isinstance(example, Query):
        image = _open(collection, example)
        marked, share = _mark(image, example)
        return Resolved(marked, image.info.id if image.info.id >= 0 else None, _size_note(image, share))
    hit = example.hit if isinstance(example, Segment) else example
    chosen = example.as_hit() if isinstance(example, Segment) else example
    snapshot = collection.snapshot
    image_id = snapshot.find(hit.path, hit.page)
    if image_id is not None and hit.digest not in ("", snapshot.info(image_id).digest):
        raise InputError(f"{hit.path} has changed since this hit was found; search again")
    # The lex ids of a hit from another store would mean nothing here, but its mask does.
    if image_id is not None and hit.has_lexes and hit.lattice == snapshot.lattice_bytes(image_id):
        lexes = Lexes.stored(snapshot.read([image_id]), 0)
        inside, known = (lex_region(item.shapes)[: len(lexes.areas)].astype(np.float32) for item in (chosen, hit))
    else:
        _, lexes, lattice = _open(collection, Query(hit.pixels(None) if image_id is None else image_id))
        inside, known = lattice.coverage(chosen.mask), lattice.coverage(hit.mask)
    if not inside.any():
        raise InputError(f"the hit in {hit.path} has an empty mask, so it cannot be an example; leave it out")
    return Resolved(Marked(lexes, inside, 1 - known), image_id)


def select(collection: Collection, query: Query) -> Hit:
    """The lexes that a mark stands for, as a hit in the query's own image."""
    image = _open(collection, query)
    inside, info = _mark(image, query)[0].inside, image.info
    shapes = [(1.0, np.flatnonzero(mostly(inside)))]
    hit = Hit.from_info(collection, info, 1.0, shapes, "query", encode_lattice(image.lattice))
    if info.id >= 0:
        return hit
    return replace(hit, pixels=lambda side: read_image(query.image, max_side=side, page=query.page).pixels)


def _open(collection: Collection, query: Query) -> _Image:
    snapshot, image, info = collection.snapshot, query.image, None
    if isinstance(image, Integral):
        if not (0 <= int(image) < 2**63 and snapshot.contains([int(image)])[0]):
            raise NotFoundError(f"no image has the id {image}; it may have been removed")
        info = snapshot.info(int(image))
    elif isinstance(image, str | os.PathLike):
        info = collection.indexed_info(image, query.page)
    if info is not None:
        return _Image(info, Lexes.stored(snapshot.read([info.id]), 0), decode_lattice(snapshot.lattice_bytes(info.id)))
    codemap = image if isinstance(image, Codemap) else collection.encode(image, query.page)
    name = canonical(image) if isinstance(image, str | os.PathLike) else ""
    lexes = Lexes.of(codemap.encodings, codemap.lattice.areas, codemap.lattice.edges)
    return _Image(ImageInfo(name, query.page, codemap.size, codemap.orientation), lexes, codemap.lattice)


def _mark(image: _Image, query: Query) -> tuple[Marked, float]:
    """The marked lexes, and the share of the image that the mark itself takes up."""
    (width, height), labels = image.info.size, image.lattice.labels
    across, down = labels.shape[1] / width, labels.shape[0] / height
    if query.point is not None:
        x, y = query.point
        if not (0 <= x < width and 0 <= y < height):
            raise InputError(f"the point {describe(query.point)} lies outside the {width}x{height} image")
        return object_under(image.lexes, int(labels[int((int(y) + 0.5) * down), int((int(x) + 0.5) * across)])), 1.0
    if query.box is not None:
        x0, y0, x1, y1 = query.box
        if x1 <= 0 or y1 <= 0 or x0 >= width or y0 >= height:
            raise InputError(f"the box {describe(query.box)} lies outside the {width}x{height} image")
        mask = np.zeros(labels.shape, bool)
        rows = slice(int(max(y0, 0) * down), math.ceil(min(y1, height) * down))
        mask[rows, int(max(x0, 0) * across) : math.ceil(min(x1, width) * across)] = True
    elif query.mask is not None:
        from codemaps.formats.masks import read_mask

        mask = read_mask(query.mask, image.info.size, image.info.orientation)
    elif query.polygon is not None:
        from codemaps.formats.shapes import polygon_mask

        mask = polygon_mask(query.polygon, image.info.size)
    else:
        return Marked(image.lexes, np.ones_like(image.lexes.areas), np.zeros_like(image.lexes.areas)), 1.0
    cover = image.lattice.coverage(mask)
    if not cover.any():
        name = "mask" if query.polygon is None else "polygon"
        raise InputError(f"the {name} is empty: it covers no pixel of the image; mark the object to search for")
    marked = (object_in_mask if query.box is None else object_in_box)(image.lexes, cover)
    return marked, float(cover @ image.lexes.areas)


def _size_note(image: _Image, share: float) -> str:
    least = min(_FEWEST_LEXES / len(image.lexes.areas), _FEWEST_PIXELS**2 / image.lattice.labels.size)
    if share >= least:
        return ""
    side, wanted = (math.ceil(math.sqrt(part * math.prod(image.info.size))) for part in (share, least))
    return (
        f"the mark is about {side} px across, too small for this index, which resolves about {wanted} px in this "
        "image; mark a larger object, or index with a finer preset or with min_object"
    )
