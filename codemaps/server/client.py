"""`codemaps.connect`: a running server, searched as a local index is."""

import os
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from numbers import Integral
from typing import Any, Self, TypeVar

from PIL import Image
from xxhash import xxh3_64_hexdigest

from codemaps.formats.images import read_image
from codemaps.formats.locations import canonical, container, is_remote, read_bytes, stamp
from codemaps.formats.pictures import image_bytes
from codemaps.formats.rle import encode_rle
from codemaps.search.examples import SmallQueryWarning
from codemaps.search.hits import Hit, Hits, Segment
from codemaps.search.options import Options
from codemaps.search.query import Example, Query, as_batch, as_queries
from codemaps.server.connection import Connection
from codemaps.server.limits import MAX_K
from codemaps.server.remote_sweeps import RemoteSweeps
from codemaps.server.wire import NotIndexedError, has_lexes
from codemaps.storage.filters import Where, parse_where

T = TypeVar("T")
_MARKS = ("mask", "box", "point", "polygon", "page")


def connect(url: str, token: str | None = None, *, timeout: float = 600) -> "RemoteIndex":
    """Connect to `codemaps serve`. The token may also be in CODEMAPS_TOKEN; `timeout` is in seconds of silence."""
    index = RemoteIndex(Connection(url, token, timeout))
    len(index)  # a wrong address or token fails here, and not at the first search
    return index


class RemoteIndex:
    """The reading half of `Index`. Files are read on this side and uploaded where the server does not hold them."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.sweeps = RemoteSweeps(connection)

    def search(self, query: Any, *, negative: Any = (), **options: Any) -> Hits:
        """As `Index.search`."""
        positives = as_queries(query, **{name: options.pop(name, None) for name in _MARKS})
        body = _options(options)
        if body.get("k") is None:
            return Hits(
                sorted(self.iter_search(positives, negative=negative, **options), key=lambda h: (-h.score, h.id))
            )
        answer = self._ask(positives, as_queries(negative), lambda sent: self._connection.json("search", body | sent))
        _warn(answer["notes"])
        return Hits(map(self._connection.hit, answer["hits"]))

    def search_batch(self, queries: Iterable[Any], *, negative: Any = (), **options: Any) -> list[Hits]:
        """As `Index.search_batch`."""
        negatives = as_queries(negative)
        return [self.search(positives, negative=negatives, **options) for positives in as_batch(queries)]

    def iter_search(self, query: Any, *, negative: Any = (), **options: Any) -> Iterator[Hit]:
        """As `Index.iter_search`."""
        positives = as_queries(query, **{name: options.pop(name, None) for name in _MARKS})
        body = _options({"k": None} | options)

        def begin(sent: dict[str, Any]) -> Iterator[Any]:
            lines = self._connection.lines("scan", body | sent)
            _warn(next(lines)["notes"])
            return lines

        return map(self._connection.hit, self._ask(positives, as_queries(negative), begin))

    def select(self, query: Any, **marks: Any) -> Hit:
        """As `Index.select`."""
        examples = as_queries(query, **marks)
        found = self._ask(examples[:1], [], lambda sent: self._connection.json("select", sent["positive"][0]))
        hit, example = self._connection.hit(found), examples[0]
        if hit.id >= 0 or not isinstance(example, Query):
            return hit
        path = canonical(example.image) if isinstance(example.image, str | os.PathLike) else hit.path
        return replace(
            hit, path=path, pixels=lambda side: read_image(example.image, max_side=side, page=example.page).pixels
        )

    def paths(self, where: Where | None = None) -> list[str]:
        """The indexed files, each once, or those that pass a filter."""
        paths: dict[str, None] = {}
        body = {"after": -1, "limit": MAX_K, "where": None if where is None else parse_where(where)}
        while body["after"] is not None:
            page = self._connection.json("images", body)
            paths |= dict.fromkeys(image["path"] for image in page["images"])
            body["after"] = page["next"]
        return list(paths)

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return self._connection.json("store")["images"]

    def __contains__(self, path: object) -> bool:
        with suppress(NotIndexedError):
            return isinstance(path, str | os.PathLike) and bool(
                self._connection.json("lookup", {"path": canonical(path)})
            )
        return False

    def __repr__(self) -> str:
        return f"<RemoteIndex {self._connection.url}>"

    def _ask(self, positives: list[Example], negatives: list[Example], send: Callable[[dict[str, Any]], T]) -> T:
        """Most examples are indexed, so first send them by name. If that fails, settle each one."""

        def attempt(careful: bool) -> T:
            sides = {"positive": positives, "negative": negatives}
            return send({name: [self._example(item, careful) for item in side] for name, side in sides.items()})

        with suppress(NotIndexedError):
            return attempt(careful=False)
        return attempt(careful=True)

    def _example(self, example: Example, careful: bool) -> dict[str, Any]:
        if isinstance(example, Query):
            image, shape = self._image(example.image, example.page, careful or _needs_size(example.mask))
            marks = {name: getattr(example, name) for name in ("box", "point", "polygon")}
            return image | marks | {"mask": _mask(example.mask, shape)}
        hit, chosen = (example.hit, example.number) if isinstance(example, Segment) else (example, None)
        if has_lexes(hit) and hit.shapes and not careful:
            regions = {
                "lattice": zlib.crc32(hit.lattice),
                "lexes": [lexes for _, lexes in hit.shapes],
                "chosen": chosen,
            }
            return {"path": hit.path, "page": hit.page, "regions": regions}
        if careful and hit.path not in self:
            return self._upload(hit.pixels(None) if hit.id < 0 else hit.path, hit.page * (hit.id >= 0))[0] | {
                "mask": example.rle
            }
        return {"path": hit.path, "page": hit.page, "mask": example.rle}

    def _image(self, image: Any, page: int, careful: bool) -> tuple[dict[str, Any], Mapping[str, Any]]:
        """How to name the image to the server and, if `careful`, its size and orientation."""
        if isinstance(image, Integral):
            return {"id": int(image)}, self._connection.json(f"images/{int(image)}") if careful else {}
        if not isinstance(image, str | os.PathLike):
            return self._upload(image, page)
        path, here = canonical(image), None
        if not is_remote(path):
            with suppress(OSError):  # the file may exist only where the server is
                here = stamp(container(path))
        if not careful:
            return {"path": path, "page": page, "stamp": here}, {}
        data = None
        with suppress(NotIndexedError):
            known = self._connection.json("lookup", {"path": path, "page": page})
            if (
                here is None
                or container(path) != path
                or xxh3_64_hexdigest(data := read_bytes(path)) == known["digest"]
            ):
                return {"id": known["id"]}, known
        return self._upload(data or read_bytes(os.fspath(image) if is_remote(path) else path), page)

    def _upload(self, image: Any, page: int) -> tuple[dict[str, Any], Mapping[str, Any]]:
        orientation = {}
        if not isinstance(image, bytes):
            photo, page = read_image(image, page=page), 0
            image, orientation = (
                image_bytes(Image.fromarray(photo.pixels), "PNG", compress_level=1),
                {"orientation": photo.orientation},
            )
        answer = self._connection.json("uploads", image, page=page)
        return {"upload": answer["upload"]}, answer | orientation


def _options(given: Mapping[str, Any]) -> dict[str, Any]:
    options = Options.of(**given)
    body = {field.name: getattr(options, field.name) for field in fields(options) if field.name in given}
    return body | {
        "k": options.k,
        "where": None if options.where is None else parse_where(options.where),
        "compact": True,
    }


def _needs_size(mask: Any) -> bool:
    """An annotation may leave its image's size unsaid."""
    if isinstance(mask, str | os.PathLike):
        return os.fspath(mask).lower().endswith(".json")
    return isinstance(mask, Mapping) and "counts" not in mask


def _mask(mask: Any, shape: Mapping[str, Any]) -> dict[str, Any] | None:
    if mask is None:
        return None
    from codemaps.formats.masks import read_mask

    return encode_rle(read_mask(mask, tuple(shape["size"]), shape["orientation"]) if shape else read_mask(mask))


def _warn(notes: list[str]) -> None:
    for note in notes:
        warnings.warn(note, SmallQueryWarning, stacklevel=3)
