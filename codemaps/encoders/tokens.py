"""What all vision transformers share: tiling, batching, and pooling patch tokens into lexes."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from codemaps.core.kernel import kernel
from codemaps.core.lattice import Lattice, nearest_cuts
from codemaps.core.nested import NestedLattice
from codemaps.core.smoothing import smooth
from codemaps.core.units import unit
from codemaps.encoders.base import MAX_SIDE, RUNTIME, Encoded, Encoder
from codemaps.encoders.tiles import Tile, tiles

_TILE_MARGIN = 1 / 8  # of a tile's side: tokens near a cut see too little around them
# Tokens are coarser than outlines, so the parts of lexes share their encodings with neighbours of like colour.
_SHARING_STEPS, _OWN_WEIGHT, _COLOUR_FALLOFF = 3, 0.3, 25


class Tokens(NamedTuple):
    patches: np.ndarray  # (images, rows, columns, D) float32, spread evenly over each image
    classes: np.ndarray  # (images, D) float32


@dataclass(kw_only=True, eq=False)
class TokenEncoder(Encoder):
    """Subclass this and implement `patch` and `tokens` to index with a network of your own."""

    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {
        "fast": {"side": 280, "lexes": 120, "rank": 24},
        "default": {},
        "fine": {"side": 672, "min_side": 672, "lexes": 400, "rank": 48},
    }

    bits: int = None  # type: ignore[assignment]  # 4 in a basis, and 2 for lexes in full
    rank: int = 32
    min_side: int = 224  # the network sees a smaller photo enlarged to this long side
    device: str = field(default="auto", metadata=RUNTIME)

    def __post_init__(self) -> None:
        if self.bits is None:
            self.bits = 4 if self.stored_rank else 2
        super().__post_init__()
        self.check_range("min_side", 1, MAX_SIDE)

    @property
    @abstractmethod
    def patch(self) -> int:
        """The side of a patch, in pixels."""

    @abstractmethod
    def tokens(self, images: np.ndarray) -> Tokens:
        """Run the network on (images, height, width, 3) uint8 RGB, whose sides are multiples of `patch`."""

    def position_basis(self) -> np.ndarray | None:
        """(k, D) orthonormal directions in which tokens tell where they are and not what they show, if known."""
        return None

    def encode(self, images: Sequence[np.ndarray], lattices: Sequence[Lattice]) -> list[Encoded]:
        by_grid: dict[tuple[int, int], list[tuple[int, Tile]]] = defaultdict(list)
        for number, image in enumerate(images):
            for tile in tiles(image.shape, self.side, int(self.side * _TILE_MARGIN)):
                by_grid[self._grid(image[tile.view])].append((number, tile))

        finest = [lattice.fine if isinstance(lattice, NestedLattice) else lattice for lattice in lattices]
        sums: dict[int, np.ndarray] = {}
        classes: dict[int, np.ndarray] = {}
        for grid, views in by_grid.items():
            for start in range(0, len(views), self.batch_size):
                batch = views[start : start + self.batch_size]
                found = self.tokens(np.stack([self._fitted(images[number][tile.view], grid) for number, tile in batch]))
                for (number, tile), patches, class_token in zip(batch, *found, strict=True):
                    if number not in sums:
                        sums[number] = np.zeros((finest[number].lexes, patches.shape[-1]), np.float32)
                    add_tokens(sums[number], patches, finest[number], tile)
                    classes[number] = classes.get(number, 0) + class_token
        return [
            Encoded(self._lex_encodings(sums.pop(number), lattice), unit(classes[number]))
            for number, lattice in enumerate(lattices)
        ]

    def _lex_encodings(self, sums: np.ndarray, lattice: Lattice) -> np.ndarray:
        if (basis := self.position_basis()) is not None:
            sums -= sums @ basis.T @ basis
        if isinstance(lattice, NestedLattice):
            sums = _pool_parts(unit(sums), lattice)
        return unit(sums) * lattice.areas[:, None]

    def _grid(self, view: np.ndarray) -> tuple[int, int]:
        height, width = view.shape[:2]
        scale = max(min(self.min_side, self.side) / max(height, width), 1) / self.patch
        return max(round(height * scale), 1), max(round(width * scale), 1)

    def _fitted(self, view: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
        import cv2

        return cv2.resize(view, (grid[1] * self.patch, grid[0] * self.patch), interpolation=cv2.INTER_CUBIC)


def _pool_parts(parts: np.ndarray, lattice: NestedLattice) -> np.ndarray:
    from scipy import sparse

    edges, count = lattice.fine.edges, len(parts)
    weights = np.exp(-_COLOUR_FALLOFF * np.linalg.norm(np.diff(lattice.colours[edges], axis=1)[:, 0], axis=1))
    for _ in range(_SHARING_STEPS):
        parts = unit(smooth(parts, edges, weights, np.full(count, _OWN_WEIGHT, np.float32)))
    return sparse.csr_array((lattice.fine.areas, (lattice.groups, np.arange(count)))) @ parts


def add_tokens(sums: np.ndarray, patches: np.ndarray, lattice: Lattice, tile: Tile) -> None:
    """Add a tile's (rows, columns, D) tokens to the (lexes, D) sums, once for each pixel of the tile's core."""
    labels = lattice.labels[tile.view]
    row_cuts, column_cuts = (
        nearest_cuts(cells, pixels).clip(core.start, core.stop) - core.start
        for cells, pixels, core in zip(patches.shape[:2], labels.shape, tile.core, strict=True)
    )
    _add_tokens(sums, np.ascontiguousarray(patches), np.ascontiguousarray(labels[tile.core]), row_cuts, column_cuts)


@kernel
def _add_tokens(
    sums: np.ndarray, patches: np.ndarray, labels: np.ndarray, row_cuts: np.ndarray, column_cuts: np.ndarray
) -> None:
    overlaps, touched = np.zeros(len(sums), np.int32), np.empty(len(sums), np.int32)
    for row in range(patches.shape[0]):
        for column in range(patches.shape[1]):
            found = 0
            for y in range(row_cuts[row], row_cuts[row + 1]):
                for lex in labels[y, column_cuts[column] : column_cuts[column + 1]]:
                    if overlaps[lex] == 0:
                        touched[found] = lex
                        found += 1
                    overlaps[lex] += 1
            token = patches[row, column]
            for lex in touched[:found]:
                total, overlap = sums[lex], np.float32(overlaps[lex])
                for dim in range(len(token)):
                    total[dim] += overlap * token[dim]
                overlaps[lex] = 0
