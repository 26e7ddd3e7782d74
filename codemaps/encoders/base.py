"""The encoder protocol: what a store needs from anything that turns pixels into lex encodings."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple

import numpy as np

from codemaps.core.lattice import Lattice

# Field metadata for what may differ between machines that share a store, such as the device.
RUNTIME = {"runtime": True}


class Encoded(NamedTuple):
    lexes: np.ndarray  # (lexes, D) float32; a region's encoding is the sum of its rows
    vector: np.ndarray | None = None  # an optional whole-image vector of unit length


@dataclass(kw_only=True, eq=False)
class Encoder(ABC):
    """Subclass this, set `name` and implement `encode`. Dataclass fields are the settings that a store records."""

    name: ClassVar[str]

    side: int = 448  # photos are reduced to this many pixels on their long side
    lexes: int = 200
    lattice: str = "slic"  # or "grid"
    min_object: int | None = None  # the smallest object that matters, in original pixels; turns tiling on
    bits: int = 4  # per dimension of a stored code
    store_gram: bool = False  # store G of the encodings, instead of deriving it from the codes
    seed: int = 0
    batch_size: int = field(default=1, metadata=RUNTIME)
    # Whatever `fit` learns. A store keeps these arrays and hands them back.
    vocabulary: dict[str, np.ndarray] = field(default_factory=dict, repr=False, metadata=RUNTIME)

    @abstractmethod
    def encode(self, images: Sequence[np.ndarray], lattices: Sequence[Lattice]) -> Sequence[Encoded | np.ndarray]:
        """Encode (height, width, 3) uint8 RGB images, each on a lattice of its own shape."""

    def project(self, encodings: np.ndarray) -> np.ndarray:
        """The linear map from (n, D) encodings to the space that is quantised: centred, with even variances."""
        return encodings

    def working_side(self, size: tuple[int, int]) -> int:
        """The long side at which a photo of `size` = (width, height) is encoded. Photos are never enlarged."""
        return self.side

    def make_lattice(self, image: np.ndarray) -> Lattice:
        raise NotImplementedError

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
