"""The pipeline that Fisher vectors, VLAD and bags of words share.

Each kind of descriptor is a channel that goes through the same steps, all of them within one lex, so that a
region's encoding stays the sum of its lexes':

    patches -> codes -> pooled per lex -> feature map -> PCA -> length = area
"""

import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from codemaps.core.checks import checked_number
from codemaps.core.lattice import Lattice
from codemaps.core.units import unit
from codemaps.encoders.base import Encoded, Encoder
from codemaps.encoders.codebook import Codebook
from codemaps.encoders.descriptors import KINDS, Patches, Pyramid, extract_patches, sample_descriptors
from codemaps.encoders.feature_maps import HISTOGRAM_KERNELS, KERNELS, expansion, feature_map
from codemaps.encoders.reduction import Reduction
from codemaps.encoders.statistics import LexCodes, Members, block_size, lex_statistics
from codemaps.errors import InputError
from codemaps.formats.images import IMAGE_SUFFIXES, ImageLike, read_image

_FIT_IMAGES = 96
_FIT_LEXES = 6000
_CUTOFF = 0.05  # posteriors below this share of a patch's largest are dropped
_MAX_VALUES = 2**28  # in one image's encodings, and in a PCA matrix or its sample
_VECTOR_DIMS = 8192


class _Channel(NamedTuple):
    book: Codebook
    reduction: Reduction | None


class _Cache:
    """A vocabulary and its loaded channels. Copies of an encoder share it, and a pickled one starts afresh."""

    entry: tuple[object, dict[str, _Channel]] = None, {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Cache, ()


@dataclass(kw_only=True, eq=False)
class HandcraftedEncoder(Encoder):
    """Subclasses differ in the order of the statistics that they keep, and in how they assign patches to words."""

    ORDER: ClassVar[int]
    vector_bits = 2
    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {
        "fast": {"side": 320, "lexes": 120, "scales": 3, "sift_dims": 32, "dims": 384},
        "default": {},
        "fine": {"side": 640, "lexes": 260, "scales": 6, "sift_dims": 56, "dims": 1024},
    }

    lexes: int = 165
    bits: int = 2
    store_gram: bool | None = None  # type: ignore[assignment]  # stored, except for the huge lattices of `min_object`
    descriptors: Sequence[str] = ("sift", "colour")  # the channels; also "rgb-sift" and "opponent-sift"; or "a,b"
    scales: int = 5  # patches grow by sqrt(2) from one to the next
    sift_dims: int = 40  # of a descriptor after its own PCA
    colour_dims: int = 16
    colour_weight: float = 0.7  # against 1 for each kind of SIFT
    mirror: bool = True  # give a patch and its left-right mirror image the same code
    exact: bool = False  # keep even the faintest posteriors
    pooling: str = "sum"  # or "max"
    kernel: str = "hellinger"  # or "linear", "chi2", "intersection"
    dims: int | None = 512  # of a lex after PCA, over all channels; None keeps the full encodings
    equalise: bool = True  # scale each lex to a length of its area

    def __post_init__(self) -> None:
        if self.store_gram is None:
            self.store_gram = self.min_object is None
        super().__post_init__()
        names = self._names
        if not isinstance(names, list | tuple) or not 0 < len(KINDS.keys() & map(str, names)) == len(names):
            raise InputError(f"descriptors is {self.descriptors!r}; list some of {', '.join(KINDS)}, each once")
        self.check_range("scales", 1, 8)
        self.check_range("sift_dims", 2, KINDS["sift"].dims)
        self.check_range("colour_dims", 2, KINDS["colour"].dims)
        self.check_choice("pooling", ("sum", "max"))
        self.check_choice("kernel", KERNELS)
        for flag in ("mirror", "exact", "equalise"):
            self.check_choice(flag, (False, True))
        self.colour_weight = checked_number("colour_weight", self.colour_weight, 0.1, 10)
        if self.dims is not None:
            self.check_range("dims", 16, 4096)
        self._check_codemap_conditions()
        full = sum(map(self._full_dims, self._names))
        if full * (self.dims or self.lexes) > _MAX_VALUES:
            raise InputError(
                f"encodings of {full:,} dimensions would not fit in memory; use fewer words, lexes or dims"
            )
        if self.vocabulary:
            self._check_vocabulary()
        self._cache = _Cache()

    def _check_vocabulary(self) -> None:
        if not self.vocabulary:
            raise InputError(f"this {self.name} encoder has no vocabulary yet; call encoder.fit(images) first")
        for name, columns in self.channels.items():
            shapes: dict[str, tuple[int, ...]] = {"means": (self._words, self._descriptor_dims(name))}
            if self.dims:
                shapes["pca"] = self._words, self._full_dims(name) // self._words, columns.stop - columns.start
            if any(np.shape(self.vocabulary.get(f"{name}_{key}", 0)) != shape for key, shape in shapes.items()):
                raise InputError("the vocabulary was fitted with other settings; choose the settings first, then fit")

    def _check_codemap_conditions(self) -> None:
        if self.ORDER and self.kernel in HISTOGRAM_KERNELS:
            raise InputError(
                f"the {self.kernel} kernel needs histograms and {self.name} codes are signed; use hellinger"
            )
        if self.pooling != "max":
            return
        if self.ORDER:
            raise InputError(
                f"max pooling is no valid codemap for {self.name}: a maximum of signed codes does not pass through "
                "a classifier (condition 2); use pooling='sum' or the bow encoder"
            )
        if self.kernel in HISTOGRAM_KERNELS or self.dims is not None or self.equalise:
            raise InputError(
                "max pooling is no valid codemap after PCA, rescaling or a histogram kernel: a region's maximum would "
                "differ from that of its lexes (condition 1); set dims=None, equalise=False and a linear or "
                "hellinger kernel"
            )

    @property
    @abstractmethod
    def _words(self) -> int: ...

    @property
    def _cutoff(self) -> float:
        return 0.0 if self.exact else _CUTOFF

    @property
    def channels(self) -> dict[str, slice]:
        """The columns of each kind of descriptor. Reduced channels get columns in proportion to their energy."""
        widths = [self._full_dims(name) for name in self._names]
        if self.dims is not None:
            ends = np.rint(np.cumsum(self._weights**2) * self.dims)
            widths = np.clip(np.diff(ends, prepend=0), 1, widths).astype(int).tolist()
        spans = zip(self._names, widths, accumulate(widths), strict=True)
        return {name: slice(stop - width, stop) for name, width, stop in spans}

    @property
    def fit_images(self) -> int:
        return _FIT_IMAGES

    def fit(self, images: Iterable[ImageLike] | ImageLike) -> Self:
        """Learn the vocabulary from up to `fit_images` images: spread over a folder or list, or an iterator's first."""
        random = np.random.default_rng(self.seed)
        photos = [self._training_crop(image, random) for image in spread(_listed(images), _FIT_IMAGES)]
        if not photos:
            raise InputError("there are no images to fit the vocabulary on; give at least one")
        lattices = [self.make_lattice(photo) for photo in photos] if self.dims else []
        vocabulary: dict[str, np.ndarray] = {}
        for name, columns in self.channels.items():
            kind = KINDS[name]
            book = Codebook.fit(
                sample_descriptors(photos, kind, self.scales, self._words, random),
                self._descriptor_dims(name),
                self._words,
                spherical=self.ORDER < 2,
                mirror=kind.mirror() if self.mirror else None,
                seed=self.seed,
            )
            vocabulary |= book.arrays(name)
            if self.dims:
                sample = self._sample_lexes(photos, lattices, name, book, random)
                reduction = Reduction.fit(sample, columns.stop - columns.start, self.seed)
                vocabulary |= {f"{name}_pca": reduction.matrix.astype(np.float16), f"{name}_pca_shift": reduction.shift}
        self.vocabulary = vocabulary
        return self

    def encode(self, images: Sequence[np.ndarray], lattices: Sequence[Lattice]) -> list[Encoded]:
        return [self._encode_one(image, lattice) for image, lattice in zip(images, lattices, strict=True)]

    def project(self, encodings: np.ndarray) -> np.ndarray:
        return encodings if self.dims else super().project(encodings)  # PCA has spread them already

    def _encode_one(self, image: np.ndarray, lattice: Lattice) -> Encoded:
        if lattice.labels.shape != image.shape[:2]:
            raise InputError(
                f"the lattice has shape {lattice.labels.shape} and the image {image.shape[:2]}; resize one"
            )
        channels = self.channels
        shape = lattice.lexes, max(columns.stop for columns in channels.values())
        if shape[0] * shape[1] > _MAX_VALUES:
            raise InputError(f"{shape[0]:,} lexes of {shape[1]:,} dimensions would not fit in memory; set dims")
        encodings, vectors, pyramid = np.empty(shape, np.float32), [], Pyramid(image, self.scales)
        members, pool = None, np.max if self.pooling == "max" else np.sum
        for (name, columns), weight in zip(channels.items(), self._weights, strict=True):
            (book, reduction), patches = self._load()[name], pyramid.patches(KINDS[name])
            members = members or Members.of(patches, lattice)
            done, totals = 0, []
            for codes in self._statistics(patches, members, book):
                totals.append(codes.pooled(self.pooling))
                mapped = self._mapped(codes)
                rows = reduction.apply(mapped) if reduction else mapped.dense().reshape(len(codes.slots), -1)
                run = slice(done, done := done + len(rows))
                if self.equalise:
                    np.multiply(unit(rows), weight * lattice.areas[run, None], out=encodings[run, columns])
                else:
                    np.multiply(rows, weight, out=encodings[run, columns])
            vectors.append(weight * unit(feature_map(pool(totals, axis=0), self.kernel).ravel()))
        vector = np.concatenate(vectors)
        return Encoded(encodings, unit(_fold(vector, _VECTOR_DIMS)) if self.dims else vector)

    def _statistics(self, patches: Patches, members: Members, book: Codebook) -> Iterator[LexCodes]:
        return lex_statistics(patches, members, book, self.ORDER, self._cutoff, self.pooling)

    def _mapped(self, codes: LexCodes) -> LexCodes:
        """Every feature map keeps a zero as it is, so absent words stay absent."""
        return LexCodes(codes.slots, feature_map(codes.blocks, self.kernel))

    def _sample_lexes(
        self, photos: list[np.ndarray], lattices: list[Lattice], name: str, book: Codebook, random: np.random.Generator
    ) -> np.ndarray:
        share = min(_FIT_LEXES, _MAX_VALUES // self._full_dims(name)) / sum(lattice.lexes for lattice in lattices)
        sample = []
        for photo, lattice in zip(photos, lattices, strict=True):
            patches = extract_patches(photo, KINDS[name], self.scales)
            for codes in self._statistics(patches, Members.of(patches, lattice), book):
                count = len(codes.slots)
                sample.append(self._mapped(codes).dense(random.permutation(count)[: int(share * count) + 1]))
        return np.concatenate(sample)

    def _training_crop(self, image: ImageLike, random: np.random.Generator) -> np.ndarray:
        """The working image, or one tile's worth of it."""
        pixels = read_image(image, max_side=self.working_side).pixels
        top, left = (random.integers(max(length - self.side, 0) + 1) for length in pixels.shape[:2])
        return pixels[top : top + self.side, left : left + self.side].copy()

    def _load(self) -> dict[str, _Channel]:
        """The vocabulary, ready for use. A store may swap `vocabulary` for its own at any time."""
        arrays = self.vocabulary
        source, channels = self._cache.entry
        if source is not arrays:
            self._check_vocabulary()
            channels = {
                name: _Channel(
                    Codebook.from_arrays(arrays, name),
                    Reduction(arrays[f"{name}_pca"], arrays[f"{name}_pca_shift"]) if self.dims else None,
                )
                for name in self._names
            }
            self._cache.entry = arrays, channels
        return channels

    @property
    def _names(self) -> Sequence[str]:
        return self.descriptors.split(",") if isinstance(self.descriptors, str) else self.descriptors

    @property
    def _weights(self) -> np.ndarray:
        return unit(np.array([self.colour_weight if n == "colour" else 1 for n in self._names], np.float32))

    def _descriptor_dims(self, name: str) -> int:
        return self.colour_dims if name == "colour" else self.sift_dims

    def _full_dims(self, name: str) -> int:
        return self._words * block_size(self.ORDER, self._descriptor_dims(name)) * expansion(self.kernel)


def spread(items: Iterable[Any], count: int) -> list[Any]:
    """At most `count` items: evenly spaced in a sequence, or else the first."""
    if isinstance(items, Sequence) and len(items) > count:
        return [items[index * len(items) // count] for index in range(count)]
    return list(islice(items, count))


def _listed(images: Any) -> Iterable[ImageLike]:
    if isinstance(images, str | os.PathLike) and Path(images).is_dir():
        files = Path(images).rglob("[!.]*")
        return sorted(path for path in files if path.suffix.lower() in IMAGE_SUFFIXES and path.is_file())
    return [images] if isinstance(images, ImageLike) and getattr(images, "ndim", 0) < 4 else images


def _fold(vector: np.ndarray, dims: int) -> np.ndarray:
    """A count sketch: sum the vector's runs of `dims` values under fixed signs, which keeps dot products unbiased."""
    if len(vector) <= dims:
        return vector
    signs = (np.arange(len(vector), dtype=np.uint32) ** 2 * np.uint32(0x9E3779B1) >> 31) * np.float32(2) - 1
    return np.bincount(np.arange(len(vector)) % dims, vector * signs).astype(np.float32)
