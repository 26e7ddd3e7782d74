"""What a search gives back. A hit carries its own compressed lattice, so it outlives removal and compaction."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from codemaps.core.lattice import MAX_LEXES
from codemaps.errors import NotFoundError
from codemaps.formats.findings import Finding, Instance
from codemaps.formats.rle import Box, Rle, decode_rle, encode_rle, rle_box, union_rle
from codemaps.storage.catalogue import ImageInfo
from codemaps.storage.lattice_codec import decode_mask, lattice_shape

if TYPE_CHECKING:
    import pyarrow

    from codemaps.collection import Collection

Shape = tuple[float, Any]  # a score, with an array of lex ids or with an RLE
_GALLERY = 48  # hits shown in a notebook


def _no_pixels(max_side: int | None) -> np.ndarray:
    raise NotFoundError("this hit is not attached to an index, so its photo cannot be read; open hit.path yourself")


@dataclass(frozen=True, eq=False)
class Hit:
    """The matches in one image. Masks and boxes are at the size of the upright original."""

    id: int
    path: str
    size: tuple[int, int]  # width and height
    score: float
    shapes: Sequence[Shape]  # one for each segment, best first
    lattice: bytes = b""
    page: int = 0
    metadata: Mapping[str, Any] = field(default_factory=dict)
    pixels: Callable[[int | None], np.ndarray] = _no_pixels  # the photo, reduced to at most the given long side
    label: str = "match"
    digest: str = ""  # of the file's bytes, where that is known

    @classmethod
    def from_info(
        cls,
        collection: "Collection",
        image: int | ImageInfo,
        score: float,
        shapes: Sequence[Shape],
        label: str = "match",
        lattice: bytes | None = None,
    ) -> "Hit":
        info = image if isinstance(image, ImageInfo) else collection.snapshot.info(image)
        lattice = lattice or collection.snapshot.lattice_bytes(info.id)
        known = info.page, info.metadata, partial(_pixels, collection, info), label, info.digest
        return cls(info.id, info.path, info.size, float(score), shapes, lattice, *known)

    @classmethod
    def from_finding(cls, found: Finding) -> "Hit":
        shapes = [(instance.score, instance.rle) for instance in found.instances]
        label = found.instances[0].label if shapes else "match"
        return cls(
            found.id, found.path, found.size, found.score, shapes, b"", found.page, found.metadata, found.pixels, label
        )

    def finding(self) -> Finding:
        """The plain form that exports, pictures and the server take."""
        instances = [Instance(self.label, segment.score, segment.rle) for segment in self.segments]
        return Finding(self.id, self.path, self.size, self.score, instances, self.pixels, self.page, self.metadata)

    @property
    def has_lexes(self) -> bool:
        """Whether the segments are still regions of the lattice, and not pixel masks."""
        return bool(self.lattice) and all(isinstance(shape, np.ndarray) for _, shape in self.shapes)

    @property
    def segments(self) -> list["Segment"]:
        """The separate matching regions, best first."""
        return [Segment(self, number) for number in range(len(self.shapes))]

    @property
    def mask(self) -> np.ndarray:
        """The union of the segments as (height, width) bool, decoded on each use."""
        return self._mask(self.shapes)

    @property
    def rle(self) -> Rle:
        """The union of the segments as a COCO run-length mask."""
        return self.finding().rle

    @property
    def box(self) -> Box:
        """x0, y0, x1, y1 around all segments; x1 and y1 are exclusive."""
        return self.finding().box

    def crop(self) -> np.ndarray:
        """The photo's RGB pixels inside `box`."""
        return _crop(self.pixels(None), self.box)

    def snap(self) -> "Hit":
        """This hit with its outlines moved onto the nearest edges in the photo, which is read for it."""
        from codemaps.search.snapping import snap_segments

        if not self.has_lexes:
            return self
        rles = snap_segments(self._rles, self.size, max(lattice_shape(self.lattice)), self.pixels)
        return replace(
            self, shapes=[(score, rle) for (score, _), rle in zip(self.shapes, rles, strict=True)], lattice=b""
        )

    def _mask(self, shapes: Sequence[Shape]) -> np.ndarray:
        if self.has_lexes:
            return decode_mask(self.lattice, lex_region(shapes), self.size)
        return decode_rle(union_rle([rle for _, rle in shapes], self.size))

    @cached_property
    def _rles(self) -> list[Rle]:
        if not self.has_lexes:
            return [rle for _, rle in self.shapes]
        working = lattice_shape(self.lattice)[::-1]
        return [encode_rle(decode_mask(self.lattice, lex_region([shape]), working), self.size) for shape in self.shapes]

    def __repr__(self) -> str:
        page = f", page={self.page}" if self.page else ""
        return f"Hit({self.path!r}{page}, score={self.score:.3f}, segments={len(self.shapes)})"

    def _repr_html_(self) -> str:
        return Hits([self])._repr_html_()


@dataclass(frozen=True, eq=False)
class Segment:
    """One connected matching region of a hit. Like a hit, it can be an example in the next search."""

    hit: Hit
    number: int

    @property
    def score(self) -> float:
        return self.hit.shapes[self.number][0]

    @property
    def mask(self) -> np.ndarray:
        return self.hit._mask([self.hit.shapes[self.number]])

    @property
    def rle(self) -> Rle:
        return self.hit._rles[self.number]

    @property
    def box(self) -> Box:
        return rle_box(self.rle)

    def crop(self) -> np.ndarray:
        return _crop(self.hit.pixels(None), self.box)

    def as_hit(self) -> Hit:
        """A hit that holds this segment alone."""
        return replace(self.hit, score=self.score, shapes=[self.hit.shapes[self.number]])

    def __repr__(self) -> str:
        return f"Segment({self.hit.path!r}, score={self.score:.3f}, box={self.box})"

    def _repr_html_(self) -> str:
        return self.as_hit()._repr_html_()


class Hits(Sequence[Hit]):
    """One hit an image, best first."""

    def __init__(self, hits: Iterable[Hit] = ()) -> None:
        self._hits = list(hits)

    def __len__(self) -> int:
        return len(self._hits)

    @overload
    def __getitem__(self, index: int) -> Hit: ...
    @overload
    def __getitem__(self, index: slice) -> "Hits": ...
    def __getitem__(self, index: int | slice) -> "Hit | Hits":
        return Hits(self._hits[index]) if isinstance(index, slice) else self._hits[index]

    def __add__(self, other: Iterable[Any]) -> list[Any]:
        return [*self, *other]

    def __radd__(self, other: Iterable[Any]) -> list[Any]:
        return [*other, *self]

    def __eq__(self, other: object) -> bool:
        return self._hits == list(other) if isinstance(other, Hits | list | tuple) else NotImplemented

    def findings(self) -> Iterator[Finding]:
        return (hit.finding() for hit in self)

    def to_arrow(self) -> "pyarrow.Table":
        from codemaps.formats.export import to_arrow

        return to_arrow(self.findings())

    def export(
        self,
        path: str | os.PathLike[str],
        format: str | None = None,
        *,
        overwrite: bool = False,
        query: Hit | None = None,
    ) -> Path:
        """Write the hits as a table, annotations, masks or pictures; by default in the format that the suffix names.

        A contact sheet shows `query`, from `Index.select`, first.
        """
        from codemaps.formats.export import export

        return export(self.findings(), path, format, overwrite=overwrite, query=query.finding() if query else None)

    def __repr__(self) -> str:
        lines = [f"  {hit!r},\n" for hit in self._hits[:_GALLERY]]
        more = f"  ... {len(self) - _GALLERY:,} more\n" if len(self) > _GALLERY else ""
        return f"Hits([\n{''.join(lines)}{more}])" if lines else "Hits([])"

    def _repr_html_(self) -> str:
        from codemaps.formats.report import gallery_html

        more = f"<p>The first {_GALLERY} of {len(self):,} hits; slice to see others.</p>" * (len(self) > _GALLERY)
        return gallery_html(self[:_GALLERY].findings()) + more


def _pixels(collection: "Collection", info: ImageInfo, max_side: int | None) -> np.ndarray:
    return collection.photo(info, max_side).pixels


def lex_region(shapes: Sequence[Shape]) -> np.ndarray:
    """One bool for each possible lex id."""
    region = np.zeros(MAX_LEXES, bool)
    for _, lexes in shapes:
        region[lexes] = True
    return region


def _crop(pixels: np.ndarray, box: Box) -> np.ndarray:
    return pixels[box[1] : box[3], box[0] : box[2]].copy()
