"""Dense local descriptors: SIFT (grey, RGB, opponent) and colour statistics, at several scales.

Each scale is the image reduced by another factor of sqrt(2) and pooled into cells of 4x4 pixels. A patch is a
square of cells, so overlapping patches share all their work, and a descriptor is read where its cells lie.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from codemaps.core.checks import checked_rgb
from codemaps.core.kernel import kernel
from codemaps.core.simd import LANES, load, splat, store
from codemaps.encoders.cells import BINS, CELL, pool_cells

_FLAT = 1.0  # a patch whose mean gradient is about this many grey levels a pixel counts as half flat

_GREY = np.array([[0.299, 0.587, 0.114]], np.float32)
_RGB = np.eye(3, dtype=np.float32)
_OPPONENT = (np.array([[1, 1, 1], [1, -1, 0], [1, 1, -2]]) / np.sqrt([[3], [2], [6]])).astype(np.float32)
# Chroma varies far less than brightness, and PCA would drop it without this gain.
_VIVID = _OPPONENT * np.array([[1], [2], [2]], np.float32) / 255


class Kind(NamedTuple):
    colours: np.ndarray  # (planes, 3): the planes to describe, as mixtures of R, G and B
    gradients: bool  # RootSIFT, or else means and deviations
    span: int  # cells on a patch's side

    @property
    def depth(self) -> int:
        """Values a cell."""
        return len(self.colours) * (BINS if self.gradients else 2)

    @property
    def dims(self) -> int:
        return self.span**2 * self.depth

    def mirror(self) -> np.ndarray:
        """The permutation that turns a patch's descriptor into that of its left-right mirror image."""
        columns = np.arange(self.dims).reshape(self.span, self.span, len(self.colours), -1)[:, ::-1]
        return (columns[..., (BINS // 2 - np.arange(BINS)) % BINS] if self.gradients else columns).ravel()


KINDS = {
    "sift": Kind(_GREY, True, 4),
    "rgb-sift": Kind(_RGB, True, 4),
    "opponent-sift": Kind(_OPPONENT, True, 4),
    "colour": Kind(_VIVID, False, 2),
}


class Descriptors(NamedTuple):
    """Descriptors left in place: number i is values[starts[i] + offsets] * gains[i]."""

    values: np.ndarray  # flat float32
    offsets: np.ndarray  # (D,)
    starts: np.ndarray  # (n,)
    gains: np.ndarray  # (n,) float32

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Descriptors":
        count, dims = matrix.shape
        values = np.ascontiguousarray(matrix, np.float32).ravel()
        return cls(values, np.arange(dims), np.arange(count) * dims, np.ones(count, np.float32))

    def take(self, which: np.ndarray | slice) -> "Descriptors":
        return Descriptors(self.values, self.offsets, self.starts[which], self.gains[which])


class Grid(NamedTuple):
    """The patches of one scale, in pixels of the image."""

    ys: np.ndarray  # the centres of its rows
    xs: np.ndarray
    height: float  # of a patch
    width: float


@dataclass(frozen=True, eq=False)
class Patches:
    """The patches of one image, finest scale first and row by row within a scale."""

    in_place: Descriptors
    grids: list[Grid]
    shape: tuple[int, int]  # of the image

    def __len__(self) -> int:
        return len(self.in_place.starts)

    def at_centres(self, values: np.ndarray) -> np.ndarray:
        """(n,) what a map of the image's shape holds at the centre of each patch."""
        return np.concatenate([values.take(grid.ys, axis=0).take(grid.xs, axis=1).ravel() for grid in self.grids])

    def descriptors(self, which: np.ndarray | slice = slice(None)) -> np.ndarray:
        """(len(which), D) float32."""
        return _gather(*self.in_place.take(which))


class Pyramid:
    """A (height, width, 3) uint8 image at each scale, in whole cells. Every kind has patches in the same places."""

    def __init__(self, image: np.ndarray, scales: int) -> None:
        import cv2

        levels = [checked_rgb(image)]
        self._shape: tuple[int, int] = image.shape[:2]
        for scale in range(scales):
            rows, columns = (max(round(length / CELL / 2 ** (scale / 2)), 1) for length in self._shape)
            # No step shrinks by more than 2, where bilinear sampling is a box filter and does not alias.
            source = levels[max(scale - 1, 0)]
            levels.append(cv2.resize(source, (columns * CELL, rows * CELL), interpolation=cv2.INTER_LINEAR))
        self._levels = levels[1:]

    def patches(self, kind: Kind, step: int = 1) -> Patches:
        """Patches `step` cells apart. Past the image's borders the outer cells repeat."""
        (height, width), sizes = self._shape, [(len(level) // CELL, level.shape[1] // CELL) for level in self._levels]
        # The scales lie one below the other, so that the same offsets serve every patch.
        spare = kind.span - 1
        cells = np.zeros((sum(rows + spare for rows, _ in sizes), kind.depth, sizes[0][1] + spare), np.float32)
        stride, top = cells[0].size, 0
        starts, gains, grids = [], [], []
        for level, (rows, columns) in zip(self._levels, sizes, strict=True):
            own = cells[top : top + rows + spare]
            pool_cells(level, kind.colours, kind.gradients, kind.span // 2 - 1, own)
            tops, lefts = np.arange(0, rows, step), np.arange(0, columns, step)
            starts.append(((top + tops[:, None]) * stride + lefts).ravel())
            if kind.gradients:
                gains.append(_unit_gains(own, columns, kind.span, _FLAT * kind.dims / BINS)[::step, ::step].ravel())
            else:
                gains.append(np.ones(len(starts[-1]), np.float32))
            ys, xs = (2 * tops + 1) * height // (2 * rows), (2 * lefts + 1) * width // (2 * columns)
            grids.append(Grid(ys, xs, kind.span * height / rows, kind.span * width / columns))
            top += len(own)
        down, across, depth = np.indices((kind.span, kind.span, kind.depth)).reshape(3, -1)
        offsets = down * stride + depth * cells.shape[2] + across
        in_place = Descriptors(cells.ravel(), offsets, np.concatenate(starts), np.concatenate(gains))
        return Patches(in_place, grids, self._shape)


def extract_patches(image: np.ndarray, kind: Kind, scales: int, step: int = 1) -> Patches:
    return Pyramid(image, scales).patches(kind, step)


def sample_descriptors(
    images: Sequence[np.ndarray], kind: Kind, scales: int, words: int, random: np.random.Generator
) -> np.ndarray:
    """Enough descriptors to fit `words` words on, drawn evenly from the images."""
    each = min(max(20_000, 25 * words) // len(images) + 1, 25 * words)
    patches = (extract_patches(image, kind, scales) for image in images)
    return np.concatenate([some.descriptors(random.permutation(len(some))[:each]) for some in patches])


@kernel
def _unit_gains(cells: np.ndarray, columns: int, span: int, floor: float) -> np.ndarray:
    """(rows, columns): 1 / sqrt(floor + length^2) of each patch, which leaves the noise of flat patches short."""
    squares = np.zeros((len(cells), columns + span - 1), np.float32)
    for row in range(len(cells)):
        for depth in range(cells.shape[1]):
            for column in range(0, squares.shape[1], LANES):
                values = load(cells, row, depth, column)
                store(load(squares, row, column) + values * values, squares, row, column)
    energies = np.empty((len(cells) - span + 1, columns), np.float32)
    for row in range(len(energies)):
        for column in range(0, columns, LANES):
            energy = splat(np.float32(floor))
            for down in range(span):
                for across in range(span):
                    energy += load(squares, row + down, column + across)
            store(energy, energies, row, column)
    return np.float32(1) / np.sqrt(energies)


@kernel
def _gather(values: np.ndarray, offsets: np.ndarray, starts: np.ndarray, gains: np.ndarray) -> np.ndarray:
    descriptors = np.empty((len(starts), len(offsets)), np.float32)
    for patch in range(len(starts)):
        start, gain = starts[patch], gains[patch]
        for dim in range(len(offsets)):
            descriptors[patch, dim] = values[np.uint64(start + offsets[dim])] * gain
    return descriptors
