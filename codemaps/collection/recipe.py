"""How a store turns a photo into a record: its encoder, its lattice and its compression."""

import json
import os
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields, replace
from pathlib import Path, PurePath
from typing import Any, NoReturn

import numpy as np
from xxhash import xxh3_128

from codemaps.core.codemap import Codemap
from codemaps.core.lattice import Lattice, resize_nearest
from codemaps.core.packed import PackedCodemaps
from codemaps.core.quantiser import EXACT
from codemaps.core.ward import ward_groups
from codemaps.encoders.base import Encoded, Encoder
from codemaps.encoders.registry import encoder_class, make_encoder
from codemaps.errors import ImageError, InputError, NotFoundError
from codemaps.formats.images import MAX_PIXELS, ImageLike, Photo, read_image
from codemaps.formats.labelmaps import fit_to_photo, read_label_map
from codemaps.storage import Store
from codemaps.storage.manifest import Encoding
from codemaps.storage.records import Record, make_record

LEXES_PER_SEED = 8
MIN_SEEDS = 16


@dataclass(frozen=True, eq=False)
class Recipe:
    encoder: Encoder
    compress: bool = True
    label_maps: str | None = None  # a folder with the user's own lattice for each image

    @classmethod
    def choose(
        cls,
        encoder: str | Encoder,
        preset: str | None = None,
        lattice: str | os.PathLike[str] | None = None,
        compress: bool = True,
        **settings: Any,
    ) -> "Recipe":
        settings |= lattice_choice(lattice)
        label_maps = settings.pop("label_maps", None)
        if isinstance(encoder, str):
            return cls(make_encoder(encoder, preset or "default", **settings), compress, label_maps)
        if not isinstance(encoder, Encoder):
            raise InputError(f"encoder= takes a name or an instance of codemaps.Encoder, not {encoder!r}")
        if not getattr(encoder, "name", None) or encoder_class(encoder.name) not in (None, type(encoder)):
            raise InputError(f"give {type(encoder).__name__} a `name` of its own, by which stores will know it")
        if preset:
            raise InputError("a preset goes with an encoder's name; set an encoder object's own settings instead")
        return cls(_with_settings(encoder, settings), compress, label_maps)

    @classmethod
    def restore(cls, store: Store, encoding: Encoding, custom: Encoder | None, runtime: Mapping[str, Any]) -> "Recipe":
        """A store names its encoder but never holds code, so an encoder of the user's own has to be handed in."""
        name, settings = encoding.settings["encoder"], encoding.settings["settings"]
        vocabulary = {}
        if encoding.vocabulary:
            part = store.part(encoding.vocabulary)
            vocabulary = part.remember("all", lambda: {key: part.array(key) for key in part.attributes["arrays"]})
        if custom is not None:
            if (custom.name, as_json(custom.settings())) != (name, settings):
                raise InputError(f"{store.location} was made by the encoder {name!r} with {settings}; pass that one")
            encoder = copy(custom)
            encoder.vocabulary = vocabulary
        elif built_in := encoder_class(name):
            encoder = built_in(**settings, vocabulary=vocabulary)
        else:
            encoder = _Absent(**{f.name: settings[f.name] for f in fields(Encoder) if f.name in settings}, wanted=name)
        return cls(_with_settings(encoder, runtime), encoding.settings["compress"], encoding.settings["label_maps"])

    def settings(self) -> dict[str, Any]:
        return {
            "encoder": self.encoder.name,
            "settings": as_json(self.encoder.settings()),
            "compress": self.compress,
            "label_maps": self.label_maps,
        }

    def write(self, store: Store, fitted_on: int | None = None) -> Encoding:
        """Write the vocabulary, uncommitted, and describe this recipe for a manifest."""
        vocabulary = {name: np.asarray(array) for name, array in sorted(self.encoder.vocabulary.items())}
        digest = xxh3_128(json.dumps(self.settings() | {"label_maps": None}, sort_keys=True).encode())
        for array in vocabulary.values():
            digest.update(array.tobytes())
        part = store.write_part("vocabularies", vocabulary) if vocabulary else None
        return Encoding(self.settings(), digest.hexdigest(), part, fitted_on)

    @property
    def needs_vocabulary(self) -> bool:
        return self.encoder.fit_images > 0 and not self.encoder.vocabulary

    def fitted(self, images: Any) -> "Recipe":
        encoder = copy(self.encoder)
        encoder.vocabulary = {}
        encoder.fit(images)
        return replace(self, encoder=encoder)

    def read(self, image: ImageLike, page: int = 0, max_pixels: int = MAX_PIXELS) -> Photo:
        return read_image(image, max_side=self.encoder.working_side, page=page, max_pixels=max_pixels)

    def lattice(self, photo: Photo, path: str | None = None) -> Lattice:
        if not (self.label_maps and path):
            return self.encoder.make_lattice(photo.pixels)
        # The deepest match wins, so a/1.jpg and b/1.jpg can have a/1.png and b/1.png.
        parts = PurePath(path.replace("::", "/")).parts[1:]
        names = (Path(self.label_maps, *parts[start:]) for start in range(len(parts)))
        for candidate in (name.with_suffix(suffix) for name in names for suffix in (".png", ".npy", ".tif")):
            if candidate.is_file():
                try:
                    return _given_lattice(candidate, photo)
                except InputError as error:
                    raise ImageError(f"{candidate}: {error}") from None
        raise NotFoundError(f"{self.label_maps} has no label map {PurePath(path).stem}.png, .tif or .npy; add one")

    def codemaps(self, photos: Sequence[Photo], lattices: Sequence[Lattice]) -> list[Codemap]:
        """Uncompressed."""
        codemaps = []
        results = self.encoder.encode([photo.pixels for photo in photos], lattices)
        for photo, lattice, result in zip(photos, lattices, results, strict=True):
            encoded = result if isinstance(result, Encoded) else Encoded(result)
            lexes = np.ascontiguousarray(encoded.lexes, np.float32)
            if lexes.ndim != 2 or len(lexes) != lattice.lexes or not np.isfinite(lexes).all():
                raise ImageError(
                    f"the encoder {self.encoder.name!r} must give {lattice.lexes} rows of finite numbers, one a lex, "
                    f"and gave shape {lexes.shape}"
                )
            codemaps.append(Codemap(lattice, lexes, photo.size, vector=encoded.vector, orientation=photo.orientation))
        return codemaps

    def record(self, codemap: Codemap) -> Record:
        lattice, projected = codemap.lattice, self.encoder.project(codemap.encodings)
        vectors, bits = (projected, self.encoder.bits) if self.compress else (codemap.encodings, EXACT)
        gram = codemap.gram if self.encoder.store_gram and self.compress else None
        packed = PackedCodemaps.pack(vectors, bits, lattice.areas, lattice.edges, gram, self.encoder.stored_rank)
        vector_bits = self.encoder.vector_bits if self.compress else EXACT
        return make_record(packed, lattice, codemap.vector, vector_bits, seed_vectors(projected, lattice))


def lattice_choice(lattice: Any) -> dict[str, str]:
    """`lattice=` as the encoder's setting of that name, or as a folder of label maps."""
    if lattice is None:
        return {}
    if isinstance(lattice, str | os.PathLike) and Path(lattice).is_dir():
        return {"label_maps": str(Path(lattice).resolve())}
    if isinstance(lattice, str) and lattice.isalpha():
        return {"lattice": lattice}
    raise InputError("lattice= takes a name such as 'grid', or a folder with a label map named like each image")


def seed_vectors(encodings: np.ndarray, lattice: Lattice) -> np.ndarray:
    """The pooled encodings of a few coherent groups of lexes that together cover the image."""
    count = max(MIN_SEEDS, lattice.lexes // LEXES_PER_SEED)
    groups = ward_groups(encodings / lattice.areas[:, None], lattice.areas, lattice.edges, count)
    return (groups == np.arange(groups.max() + 1)[:, None]).astype(np.float32) @ encodings


def encode(
    image: ImageLike, encoder: str | Encoder = "dinov2", *, lattice: Any = None, page: int = 0, **settings: Any
) -> Codemap:
    """The uncompressed codemap of one image, with no store.

    `lattice` is the name of one, or a label map of the image's size. An encoder that has no vocabulary yet gets one
    from this image alone: fit it beforehand if the codemaps of several images are to be compared.
    """
    named = lattice is None or (isinstance(lattice, str) and lattice.isalpha())
    recipe = Recipe.choose(encoder, lattice=lattice if named else None, **settings)
    photo = recipe.read(image, page)
    if recipe.needs_vocabulary:
        recipe = recipe.fitted([photo.pixels])
    return recipe.codemaps([photo], [recipe.lattice(photo) if named else _given_lattice(lattice, photo)])[0]


def _given_lattice(label_map: Any, photo: Photo) -> Lattice:
    ids = label_map if isinstance(label_map, np.ndarray) and label_map.ndim == 2 else read_label_map(label_map)
    labels = fit_to_photo(ids, photo.size, photo.orientation, "the lattice")
    return Lattice.from_label_map(resize_nearest(labels, (photo.pixels.shape[1], photo.pixels.shape[0])))


def _with_settings(encoder: Encoder, settings: Mapping[str, Any]) -> Encoder:
    known = [f.name for f in fields(encoder) if f.init]
    if unknown := [name for name in settings if name not in known]:
        raise InputError(f"{encoder.name} has no setting {unknown[0]!r}; choose from {', '.join(known)}")
    return replace(encoder, **settings) if settings else copy(encoder)


def as_json(settings: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return json.loads(json.dumps(settings))
    except TypeError as error:
        raise InputError(
            f"an encoder's settings must be JSON values ({error}); keep arrays in its vocabulary"
        ) from None


@dataclass(kw_only=True, eq=False)
class _Absent(Encoder):
    """Stands in for a user's own encoder, which searching from an indexed image does not need."""

    name = "custom"
    wanted: str = field(default="")

    def prepare(self) -> NoReturn:
        raise InputError(f"this store was made by your own encoder {self.wanted!r}; open it with encoder=<that object>")

    def encode(self, images: Any, lattices: Any) -> NoReturn:
        self.prepare()

    def project(self, encodings: np.ndarray) -> NoReturn:
        self.prepare()
