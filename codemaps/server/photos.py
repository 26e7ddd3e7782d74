"""The pictures that a server keeps ready, and the photos that were uploaded to it. Both live in memory only."""

import hashlib
import threading
from collections import OrderedDict
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

import numpy as np
from PIL import Image

from codemaps.collection import Collection
from codemaps.core.codemap import Codemap
from codemaps.formats.images import read_header, read_image
from codemaps.formats.pictures import image_bytes
from codemaps.server.limits import Limits
from codemaps.server.wire import NotIndexedError, TooLargeError
from codemaps.storage import ImageInfo

T = TypeVar("T")
PictureSize = Literal["small", "large"]

_SIDES: dict[PictureSize, int] = {"small": 480, "large": 1280}
_SLOW_PIXELS = 20_000_000  # from here on both sizes are made at once, as the decoding is most of the work
_CACHE_BYTES = 256_000_000


class Cache(Generic[T]):
    """Forgets what was used least recently, to stay within a number of bytes."""

    def __init__(self, capacity: int = _CACHE_BYTES) -> None:
        self._items: OrderedDict[str, tuple[T, int]] = OrderedDict()
        self._room = capacity
        self._lock = threading.Lock()

    def get(self, key: str) -> T | None:
        with self._lock:
            if key not in self._items:
                return None
            self._items.move_to_end(key)
            return self._items[key][0]

    def put(self, key: str, value: T, size: int) -> T:
        with self._lock:
            self._room += self._items.pop(key, (value, 0))[1] - size
            self._items[key] = value, size
            while self._room < 0 and len(self._items) > 1:
                self._room += self._items.popitem(last=False)[1][1]
        return value


@dataclass(frozen=True)
class Uploaded:
    key: str
    codemap: Codemap
    picture: bytes
    encoder_digest: str


class Photos:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._pictures: Cache[bytes] = Cache()
        self._uploads: Cache[Uploaded] = Cache()

    def picture(self, collection: Collection, info: ImageInfo, size: PictureSize) -> bytes:
        if cached := self._pictures.get(picture_tag(info, size)):
            return cached
        sizes = list(_SIDES) if info.size[0] * info.size[1] > _SLOW_PIXELS else [size]
        pixels = collection.photo(info, max(_SIDES[each] for each in sizes)).pixels
        made = {each: _jpeg(pixels, each) for each in sizes}
        for each, jpeg in made.items():
            self._pictures.put(picture_tag(info, each), jpeg, len(jpeg))
        return made[size]

    def add_upload(self, collection: Collection, data: bytes, page: int) -> Uploaded:
        key = f"{hashlib.sha256(data).hexdigest()[:32]}-{page}"
        if (known := self._uploads.get(key)) and known.encoder_digest == collection.digest:
            return known
        (width, height), _ = read_header(data, page)
        if width * height > self._limits.upload_pixels:
            limit = f"{self._limits.upload_pixels:,}"
            raise TooLargeError(f"the photo is {width}x{height}, over this server's limit of {limit} pixels; reduce it")
        codemap = collection.encode(data, page)
        picture = _jpeg(read_image(data, max_side=_SIDES["large"], page=page).pixels, "large")
        arrays = (codemap.encodings, codemap.gram, codemap.lattice.labels, codemap.lattice.labels)  # and a finer one
        size = len(picture) + sum(array.nbytes for array in arrays)
        return self._uploads.put(key, Uploaded(key, codemap, picture, collection.digest), size)

    def upload(self, collection: Collection, key: str) -> Uploaded:
        found = self._uploads.get(key)
        if found is None or found.encoder_digest != collection.digest:
            raise NotIndexedError("the server no longer has that uploaded photo; upload it again")
        return found


def picture_tag(info: ImageInfo, size: PictureSize) -> str:
    return f'"{info.digest}-{info.page}-{size}"'


def _jpeg(pixels: np.ndarray, size: PictureSize) -> bytes:
    return image_bytes(Image.fromarray(read_image(pixels, max_side=_SIDES[size]).pixels), "JPEG", quality=86)
