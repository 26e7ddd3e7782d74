"""How the client names its examples to a server. Files are read here, and uploaded where the server lacks them."""

import os
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

from PIL import Image
from xxhash import xxh3_64_hexdigest

from codemaps.errors import InputError
from codemaps.formats.images import read_image
from codemaps.formats.locations import canonical, container, is_remote, read_bytes, stamp
from codemaps.formats.pictures import image_bytes
from codemaps.formats.rle import encode_rle
from codemaps.search.hits import Hit, Segment
from codemaps.search.query import Example, Query
from codemaps.server.connection import Connection
from codemaps.server.wire import NotIndexedError

T = TypeVar("T")
Json = dict[str, Any]


class _Held(NamedTuple):
    """An image that the server is known to have."""

    name: Json
    size: tuple[int, int]
    orientation: int


def ask(connection: Connection, positives: list[Example], negatives: list[Example], send: Callable[[Json], T]) -> T:
    """Most examples are indexed, so one request that names them is tried first. If it fails, each is settled."""

    def attempt(hopeful: bool) -> T:
        sides = {"positive": positives, "negative": negatives}
        return send({name: [_example(connection, item, hopeful) for item in side] for name, side in sides.items()})

    with suppress(NotIndexedError):
        return attempt(hopeful=True)
    return attempt(hopeful=False)


def look_up(connection: Connection, path: str | os.PathLike, page: int = 0) -> Json | None:
    with suppress(NotIndexedError):
        return connection.json("lookup", {"path": canonical(path), "page": page})
    return None


def _example(connection: Connection, example: Example, hopeful: bool) -> Json:
    if not isinstance(example, Query):
        return _earlier_hit(connection, example, hopeful)
    image, mask = example.image, example.mask
    frame: tuple[Any, ...] = ()
    if hopeful and isinstance(image, str | os.PathLike) and not _is_annotation(mask):
        name = {"path": (path := canonical(image)), "page": example.page, "stamp": _stamp_here(path)}
    else:
        name, size, orientation = _settle(connection, image, example.page)
        frame = (size, orientation)
    if mask is not None:
        from codemaps.formats.masks import read_mask

        return name | {"mask": encode_rle(read_mask(mask, *frame))}
    return name | {"box": example.box, "point": example.point, "polygon": example.polygon}


def _earlier_hit(connection: Connection, example: Hit | Segment, hopeful: bool) -> Json:
    hit, chosen = (example.hit, example.number) if isinstance(example, Segment) else (example, None)
    name = {"path": hit.path, "page": hit.page}
    if hopeful and hit.has_lexes and hit.shapes:
        lexes = [shape for _, shape in hit.shapes]
        return name | {"regions": {"lattice": zlib.crc32(hit.lattice), "lexes": lexes, "chosen": chosen}}
    if hit.id < 0:  # a selection in an outside image
        name = _upload(connection, hit.pixels(None), 0).name
    elif not hopeful:
        known = look_up(connection, hit.path, hit.page)
        if known is None:
            name = _upload(connection, read_bytes(hit.path), hit.page).name
        elif hit.digest not in ("", known["digest"]):
            raise InputError(f"{hit.path} has changed since this hit was found; search again")
    return name | {"mask": example.rle}


def _settle(connection: Connection, image: Any, page: int) -> _Held:
    if isinstance(image, Integral):
        return _held("id", connection.json(f"images/{int(image)}"))
    if not isinstance(image, str | os.PathLike):
        return _upload(connection, image, page)
    path, known = canonical(image), look_up(connection, image, page)
    if known and _stamp_here(path) is None:
        return _held("id", known)
    data = read_bytes(os.fspath(image) if is_remote(path) else path)
    return (
        _held("id", known) if known and known["digest"] == xxh3_64_hexdigest(data) else _upload(connection, data, page)
    )


def _upload(connection: Connection, image: Any, page: int) -> _Held:
    if isinstance(image, bytes):
        return _held("upload", connection.json("uploads", image, page=page))
    photo = read_image(image, page=page)
    lossless = image_bytes(Image.fromarray(photo.pixels), "PNG", compress_level=1)
    return _upload(connection, lossless, 0)._replace(orientation=photo.orientation)


def _held(key: str, answer: Json) -> _Held:
    return _Held({key: answer[key]}, (answer["size"][0], answer["size"][1]), answer["orientation"])


def _stamp_here(path: str) -> tuple[int, int] | None:
    """None unless it is a plain file on this machine: it may exist only where the server is."""
    with suppress(OSError):
        return None if is_remote(path) or container(path) != path else stamp(path)
    return None


def _is_annotation(mask: Any) -> bool:
    """Drawing one may need the image's size."""
    if isinstance(mask, str | os.PathLike):
        return os.fspath(mask).lower().endswith(".json")
    return isinstance(mask, Mapping) and "counts" not in mask
