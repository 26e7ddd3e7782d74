"""A snapshot with the means to encode like it and to read its originals."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from codemaps.collection.recipe import Recipe, as_json, lattice_choice
from codemaps.core.codemap import Codemap
from codemaps.core.lattice import Lattice
from codemaps.core.packed import PackedCodemaps
from codemaps.encoders.base import Encoder
from codemaps.encoders.registry import encoder_class
from codemaps.errors import CodemapsError, InputError, NotFoundError, StaleError
from codemaps.formats.images import ImageLike, Photo, read_image
from codemaps.formats.locations import canonical, container, read_bytes, stamp
from codemaps.remote import Options
from codemaps.storage import ImageInfo, Snapshot, Store
from codemaps.storage.lattice_codec import decode_lattice
from codemaps.storage.manifest import Encoding
from codemaps.storage.records import parse_codemaps, parse_vectors

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Access:
    """What a user brings to a store, and the store itself never holds."""

    source_options: Options
    custom_encoder: Encoder | None
    runtime: Mapping[str, Any]  # such as the encoder's device

    @classmethod
    def to(
        cls,
        store: Store,
        source_options: Mapping[str, Any] | None,
        encoder: str | Encoder | None,
        preset: str | None = None,
        lattice: PathLike | None = None,
        compress: bool | None = None,
        **settings: Any,
    ) -> "Access":
        """Refuses any choice that differs from what the store was created with."""
        recipe = store.view().manifest.encoding.settings
        stored = recipe["settings"] | {name: value for name, value in recipe.items() if name != "settings"}
        custom = Recipe.choose(encoder, preset, lattice, **settings).encoder if isinstance(encoder, Encoder) else None
        if custom:
            custom.vocabulary = {}  # workers read it from the store
        asked: dict[str, Any] = {"compress": compress}
        if isinstance(encoder, str):
            asked["encoder"], _, model = encoder.partition(":")
            asked["model"] = model or None
        if preset:
            presets = (encoder_class(stored["encoder"]) or Encoder).PRESETS
            if preset not in presets:
                raise InputError(f"{stored['encoder']} has no preset {preset!r}; choose from {', '.join(presets)}")
            asked |= presets[preset]
        asked |= lattice_choice(lattice) | {name: value for name, value in settings.items() if name in stored}
        for name, value in as_json(asked).items():
            if value is not None and value != stored.get(name):
                raise InputError(
                    f"{store.location} was created with {name} {stored.get(name)!r}, not {value!r}; "
                    "leave that choice out, or make a new store"
                )
        runtime = {name: value for name, value in settings.items() if name not in stored}
        access = cls(Options(source_options or store.options), custom, runtime)
        if custom or runtime:
            access.recipe(store, store.view().manifest.encoding)
        return access

    def recipe(self, store: Store, encoding: Encoding) -> Recipe:
        return Recipe.restore(store, encoding, self.custom_encoder, self.runtime)


class Collection:
    def __init__(self, store: Store, access: Access, previous: "Collection | None" = None) -> None:
        self.store = store
        self.access = access
        self.snapshot: Snapshot = store.snapshot()
        self.digest = self.snapshot.manifest.encoding.digest
        if previous and previous.digest == self.digest and "recipe" in vars(previous):
            self.recipe = previous.recipe  # keeps a loaded model warm

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets this state or a later one, in which every id of this one is still readable."""
        return _reopen, (self.store, self.access, self.snapshot.manifest.generation, self.snapshot.number)

    @cached_property
    def recipe(self) -> Recipe:
        return self.access.recipe(self.store, self.snapshot.manifest.encoding)

    @property
    def encoder(self) -> Encoder:
        return self.recipe.encoder

    def id_of(self, path: PathLike, page: int = 0) -> int:
        found = self.snapshot.find(canonical(path), page)
        if found is None:
            raise NotFoundError(
                f"{f'page {page} of ' if page else ''}{canonical(path)} is not in the index; add it first"
            )
        return found

    def indexed_info(self, path: PathLike, page: int = 0) -> ImageInfo | None:
        """None also where the file has changed since it was indexed. One that is out of reach counts as unchanged."""
        name = canonical(path)
        info = next((row for row in self.snapshot.lookup([name]).get(name, ()) if row.page == page), None)
        if info is None or info.reason:
            return None
        with suppress(OSError):
            if stamp(container(name), self.access.source_options) != info.stamp and self._original(info) is None:
                return None
        return info

    def codemap(self, image_id: int) -> Codemap:
        snapshot = self.snapshot
        lattice, vectors = decode_lattice(snapshot.lattice_bytes(image_id)), snapshot.vectors([image_id])
        info = snapshot.info(image_id)
        return _unpacked(snapshot.read([image_id]), lattice, vectors, info.size, info.orientation)

    def encode(self, image: ImageLike, page: int = 0) -> Codemap:
        """The codemap of an outside image, exactly as it would be stored."""
        if self.recipe.needs_vocabulary:
            raise InputError(f"{self.store.location} holds no images yet; add some first")
        photo = self.recipe.read(image, page)
        codemap = self.recipe.codemaps([photo], [self.recipe.lattice(photo)])[0]
        record = self.recipe.record(codemap)
        packed, vectors = parse_codemaps([record.codemap]), parse_vectors([record.vector])
        return _unpacked(packed, codemap.lattice, vectors, photo.size, photo.orientation)

    def keys(self, vectors: np.ndarray) -> np.ndarray:
        """Vectors in the space of the stored encodings, as keys of the seed index."""
        compressed = self.snapshot.manifest.encoding.settings["compress"]
        return vectors if compressed else self.encoder.project(np.atleast_2d(vectors))

    def photo(self, image: int | ImageInfo, max_side: Any = None) -> Photo:
        """The original's pixels. Refused if the file has changed, since the stored masks would not fit them."""
        info = image if isinstance(image, ImageInfo) else self.snapshot.info(image)
        data = self._original(info)
        if data is None:
            raise InputError(f"{info.path} has changed since it was indexed; index it again")
        return read_image(data, max_side=max_side, page=info.page, max_pixels=info.size[0] * info.size[1])

    def _original(self, info: ImageInfo) -> bytes | None:
        try:
            data = read_bytes(container(info.path), self.access.source_options, info.span)
        except NotFoundError:
            raise NotFoundError(f"{info.path} is gone or out of reach; if it was moved, relocate it") from None
        return data if xxh3_64_hexdigest(data) == info.digest else None


def _unpacked(
    packed: PackedCodemaps, lattice: Lattice, vectors: np.ndarray | None, size: tuple[int, int], orientation: int
) -> Codemap:
    vector = None if vectors is None else vectors[0]
    return Codemap(lattice, packed.encodings(0), size, packed.stored_gram(0), vector, orientation)


def _reopen(store: Store, access: Access, generation: tuple[str, str], number: int) -> Collection:
    try:
        collection = Collection(store, access)
    except CodemapsError as error:
        raise type(error)(f"a worker cannot open the store, which all workers must reach: {error}") from None
    if collection.snapshot.manifest.generation != generation or collection.snapshot.number < number:
        raise StaleError(f"a worker sees another state of {store.location} than this job began with; run it again")
    return collection
