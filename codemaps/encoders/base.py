"""The encoder protocol: what a store needs from anything that turns pixels into lex encodings."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple

import numpy as np

from codemaps.core.bases import MAX_RANK
from codemaps.core.checks import checked_choice, checked_integer
from codemaps.core.lattice import MAX_LEXES, Lattice
from codemaps.core.nested import MAX_MERGED_LEXES, merged_slic
from codemaps.core.quantiser import BITS, rotate
from codemaps.core.slic import slic
from codemaps.errors import ImageError

# Field metadata for what may differ between machines that share a store, such as the device.
RUNTIME = {"runtime": True}

LATTICES = ("merged", "slic", "grid")
MAX_SIDE = 4096
_MAX_TILED_PIXELS = 25_000_000
_MIN_LEX_SIDE = 8
# How many lexes the smallest object should span, and how few it may when MAX_LEXES gets in the way.
_LEXES_ACROSS, _FEWEST_ACROSS = 3, 2


class Encoded(NamedTuple):
    lexes: np.ndarray  # (lexes, D) float32; a region's encoding is the sum of its rows
    vector: np.ndarray | None = None  # an optional whole-image vector of unit length


@dataclass(kw_only=True, eq=False)
class Encoder(ABC):
    """Subclass this, set `name` and implement `encode`. Dataclass fields are the settings that a store records."""

    name: ClassVar[str]
    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {"default": {}}
    vector_bits: ClassVar[int] = 8  # per dimension of a stored whole-image vector

    side: int = 448  # photos are reduced to this many pixels on their long side
    lexes: int = 200
    lattice: str = "merged"  # fine superpixels merged by colour; or plain "slic", or "grid"
    min_object: int | None = None  # the smallest object that matters, in original pixels; turns tiling on
    bits: int = 4  # for each stored number of a code
    rank: int = 0  # store each image's lexes in a basis of its own with this many directions; 0 stores them in full
    store_gram: bool = False  # store G of the encodings, instead of deriving it from the codes
    seed: int = 0
    batch_size: int = field(default=1, metadata=RUNTIME)
    # Whatever `fit` learns. A store keeps these arrays and hands them back.
    vocabulary: dict[str, np.ndarray] = field(default_factory=dict, repr=False, metadata=RUNTIME)

    def __post_init__(self) -> None:
        self.check_range("side", 16, MAX_SIDE)
        self.check_range("lexes", 1, MAX_LEXES)
        self.check_range("seed", 0, 2**32 - 1)
        self.check_range("batch_size", 1, 4096)
        self.check_choice("lattice", LATTICES)
        self.check_choice("bits", BITS)
        self.check_range("rank", 0, MAX_RANK)
        self.check_choice("store_gram", (False, True))
        if self.min_object is not None:
            self.check_range("min_object", _FEWEST_ACROSS * _MIN_LEX_SIDE, 1_000_000)

    def check_range(self, setting: str, low: int, high: int) -> None:
        """Refuse a setting that is no whole number from `low` to `high`."""
        setattr(self, setting, checked_integer(setting, getattr(self, setting), low, high))

    def check_choice(self, setting: str, choices: Collection[Any]) -> None:
        """Refuse a setting that is not among `choices`."""
        setattr(self, setting, checked_choice(setting, getattr(self, setting), choices))

    @abstractmethod
    def encode(self, images: Sequence[np.ndarray], lattices: Sequence[Lattice]) -> Sequence[Encoded | np.ndarray]:
        """Encode (height, width, 3) uint8 RGB images, each on a lattice of its own shape."""

    def project(self, encodings: np.ndarray) -> np.ndarray:
        """The linear map from (n, D) encodings to the space that is quantised: each channel is rotated on its own."""
        return np.hstack([rotate(encodings[:, columns], self.seed) for columns in self.channels.values()])

    @property
    def channels(self) -> dict[str, slice]:
        """The columns of the stored encodings that late fusion may weigh apart."""
        return {self.name: slice(None)}

    @property
    def stored_rank(self) -> int:
        """`rank`, unless images are tiled: a scan shows too many things for one basis."""
        return self.rank if self.min_object is None else 0

    def working_side(self, size: tuple[int, int]) -> int:
        """The long side at which a photo of `size` = (width, height) is encoded. Photos are never enlarged."""
        if self.min_object is None:
            return self.side
        area, lex_side = size[0] * size[1], self._tiled_lex_side()
        wanted = min(_LEXES_ACROSS * lex_side / self.min_object, 1)
        possible = (min(MAX_LEXES * lex_side**2, _MAX_TILED_PIXELS) / area) ** 0.5
        if possible * self.min_object < _FEWEST_ACROSS * lex_side:
            raise ImageError(
                f"objects of {self.min_object} px in a {size[0]}x{size[1]} image need more than {MAX_LEXES:,} lexes; "
                f"raise min_object to {int(_FEWEST_ACROSS * lex_side / possible) + 1} or cut the image up"
            )
        return max(self.side, int(max(size) * min(wanted, possible)))

    def make_lattice(self, image: np.ndarray) -> Lattice:
        """One lattice over the whole working image. With `min_object`, its lexes grow in number with the area."""
        height, width = image.shape[:2]
        lexes = self.lexes
        if self.min_object is not None:
            lexes = min(max(round(height * width / self._tiled_lex_side() ** 2), lexes), MAX_LEXES)
        # Merging could dissolve a faint object of the size that `min_object` promises to keep.
        if self.lattice == "merged" and self.min_object is None and lexes <= MAX_MERGED_LEXES:
            return merged_slic(image, lexes)
        if self.lattice != "grid":
            return slic(image, lexes)
        if lexes == self.lexes:
            return Lattice.grid(height, width, *shared_grid(lexes))
        rows = min(max(round((lexes * height / width) ** 0.5), 1), lexes)
        return Lattice.grid(height, width, rows, lexes // rows)

    def _tiled_lex_side(self) -> float:
        """In working pixels: as in an untiled 4:3 photo, unless the smallest object needs less even at full size."""
        assert self.min_object is not None
        usual = self.side * (0.75 / self.lexes) ** 0.5
        return max(min(usual, self.min_object / _LEXES_ACROSS), _MIN_LEX_SIDE)

    def prepare(self) -> None:  # noqa: B027
        """Fetch what `encode` needs, such as weights, or raise. Called once before a job starts its workers."""

    @property
    def fit_images(self) -> int:
        """How many images `fit` wants; 0 for an encoder that learns nothing."""
        return 0

    def fit(self, images: Iterable[Any]) -> "Encoder":
        """Learn `vocabulary` from images (paths or arrays), in place."""
        return self

    def settings(self) -> dict[str, Any]:
        """JSON values from which `type(self)(**settings, vocabulary=...)` makes this encoder again."""
        return {f.name: getattr(self, f.name) for f in fields(self) if not f.metadata.get("runtime")}


def shared_grid(lexes: int) -> tuple[int, int]:
    """Rows and columns of about `lexes` cells. From 12 cells up, the 2x2 and 3x1 pyramids are unions of cells."""
    if lexes < 12:
        rows = round(lexes**0.5)
        return rows, lexes // rows
    rows = 6 * max(round(lexes**0.5 / 6), 1)
    return rows, 2 * min(round(lexes / rows / 2), MAX_LEXES // rows // 2)
