"""Dense local descriptors: SIFT (grey, RGB, opponent) and colour statistics, at several scales.

Each scale is the image reduced by another factor of sqrt(2) and pooled into cells of 4x4 pixels. A patch is a
square of cells, so overlapping patches share all their work, and descriptors are only gathered a batch at a time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from codemaps.core.checks import checked_rgb
from codemaps.core.kernel import kernel

CELL = 4  # pixels a side, at the patch's own scale
_BINS = 8
_FLAT = 1.0  # a patch whose mean gradient is about this many grey levels a pixel counts as half flat

_GREY = np.array([[0.299, 0.587, 0.114]], np.float32)
_RGB = np.eye(3, dtype=np.float32)
_OPPONENT = (np.array([[1, 1, 1], [1, -1, 0], [1, 1, -2]]) / np.sqrt([[3], [2], [6]])).astype(np.float32)
# Chroma varies far less than brightness, and PCA would drop it without this gain.
_VIVID = _OPPONENT * np.array([[1], [2], [2]], np.float32) / 255


class Grid(NamedTuple):
    """The patches of one scale, in pixels of the image."""

    ys: np.ndarray  # the centres of its rows
    xs: np.ndarray
    height: float  # of a patch
    width: float


@dataclass(frozen=True, eq=False)
class Patches:
    """The patches of one image, finest scale first and row by row within a scale."""

    cells: np.ndarray  # the padded cell grids of all scales, flat float32
    corners: np.ndarray  # (n,) where each patch's first cell starts in `cells`
    strides: np.ndarray  # (n,) the length of a row of its grid
    grids: list[Grid]
    shape: tuple[int, int]  # of the image
    kind: "Kind"

    def __len__(self) -> int:
        return len(self.corners)

    def at_centres(self, values: np.ndarray) -> np.ndarray:
        """(n,) what a map of the image's shape holds at the centre of each patch."""
        return np.concatenate([values[grid.ys][:, grid.xs].ravel() for grid in self.grids])

    def descriptors(self, which: np.ndarray | slice = slice(None)) -> np.ndarray:
        """(len(which), D) float32."""
        kind = self.kind
        floor = _FLAT * kind.dims / _BINS if kind.unit_length else 0.0
        return _gather(self.cells, self.corners[which], self.strides[which], kind.span, kind.dims // kind.span, floor)


class Kind(NamedTuple):
    cells: Callable[[np.ndarray, np.ndarray], np.ndarray]
    colours: np.ndarray  # (planes, 3): the planes to describe, as mixtures of R, G and B
    span: int  # cells on a patch's side
    dims: int
    unit_length: bool

    def mirror(self) -> np.ndarray:
        """The permutation that turns a patch's descriptor into that of its left-right mirror image."""
        columns = np.arange(self.dims).reshape(self.span, self.span, len(self.colours), -1)[:, ::-1]
        return (columns[..., (_BINS // 2 - np.arange(_BINS)) % _BINS] if self.unit_length else columns).ravel()


def extract_patches(image: np.ndarray, kind: Kind, scales: int, step: int = 1) -> Patches:
    """Patches of a (height, width, 3) uint8 image, `step` cells apart. Past its borders the outer cells repeat."""
    import cv2

    height, width = image.shape[:2]
    cells, corners, strides, grids = [], [], [], []
    levels, offset = [checked_rgb(image)], 0
    for scale in range(scales):
        rows, columns = (max(round(length / CELL / 2 ** (scale / 2)), 1) for length in (height, width))
        # No step shrinks by more than 2, where bilinear sampling is a box filter and does not alias.
        source = levels[max(scale - 1, 0)]
        levels.append(cv2.resize(source, (columns * CELL, rows * CELL), interpolation=cv2.INTER_LINEAR))
        grid = _pad(kind.cells(levels[-1], kind.colours), kind.span)
        stride, depth = grid[0].size, grid.shape[2]
        cells.append(grid.ravel())
        tops, lefts = np.arange(0, rows, step), np.arange(0, columns, step)
        corners.append((offset + tops[:, None] * stride + lefts * depth).ravel())
        strides.append(np.full(len(corners[-1]), stride))
        ys, xs = (2 * tops + 1) * height // (2 * rows), (2 * lefts + 1) * width // (2 * columns)
        grids.append(Grid(ys, xs, kind.span * height / rows, kind.span * width / columns))
        offset += grid.size
    return Patches(
        np.concatenate(cells), np.concatenate(corners), np.concatenate(strides), grids, (height, width), kind
    )


def sample_descriptors(
    images: Sequence[np.ndarray], kind: Kind, scales: int, words: int, random: np.random.Generator
) -> np.ndarray:
    """Enough descriptors to fit `words` words on, drawn evenly from the images."""
    each = min(max(20_000, 25 * words) // len(images) + 1, 25 * words)
    patches = (extract_patches(image, kind, scales) for image in images)
    return np.concatenate([some.descriptors(random.permutation(len(some))[:each]) for some in patches])


def _pad(grid: np.ndarray, span: int) -> np.ndarray:
    """Cells lie on the corners of the 4x4 blocks, so an even square of them is centred on a block."""
    margin = span // 2 - 1
    return np.pad(grid, ((margin, margin), (margin, margin), (0, 0)), "edge") if margin else grid


def _gradient_cells(image: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Square roots of orientation histograms: at unit length, a patch of them is RootSIFT."""
    cells = _pool_cells(_planes(image, colours), True)
    return np.sqrt(cells, out=cells)


def _colour_cells(image: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """The mean and the standard deviation of each plane."""
    cells = _pool_cells(_planes(image, colours), False)
    cells[..., 1::2] = np.sqrt(np.maximum(cells[..., 1::2] - cells[..., ::2] ** 2, 0))
    return cells


KINDS = {
    "sift": Kind(_gradient_cells, _GREY, 4, 128, True),
    "rgb-sift": Kind(_gradient_cells, _RGB, 4, 384, True),
    "opponent-sift": Kind(_gradient_cells, _OPPONENT, 4, 384, True),
    "colour": Kind(_colour_cells, _VIVID, 2, 24, False),
}


@kernel
def _planes(image: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """(planes, height + 2, width + 2) float32, with the border pixels repeated."""
    height, width = image.shape[:2]
    planes = np.empty((len(colours), height + 2, width + 2), np.float32)
    for plane in range(len(colours)):
        red, green, blue = colours[plane]
        for y in range(height + 2):
            row, out = image[min(max(y - 1, 0), height - 1)].reshape(-1), planes[plane, y]
            for x in range(width):
                r, g, b = np.float32(row[3 * x]), np.float32(row[3 * x + 1]), np.float32(row[3 * x + 2])
                out[x + 1] = red * r + green * g + blue * b
            out[0], out[-1] = out[1], out[-2]
    return planes


@kernel
def _orientations(above: np.ndarray, row: np.ndarray, below: np.ndarray, out: np.ndarray) -> None:
    """Write each gradient as a sum of its two nearest compass directions: SIFT's soft binning with no arctangent."""
    zero, root = np.float32(0), np.float32(2**0.5)
    for turn in range(2):
        sign = np.float32(0.5 - turn)
        east, south_east, south, south_west = out[4 * turn], out[4 * turn + 1], out[4 * turn + 2], out[4 * turn + 3]
        for x in range(len(east)):
            dx, dy = sign * (row[x + 2] - row[x]), sign * (below[x + 1] - above[x + 1])
            east[x], south[x] = max(dx - abs(dy), zero), max(dy - abs(dx), zero)
            south_east[x], south_west[x] = root * max(min(dx, dy), zero), root * max(min(-dx, dy), zero)


@kernel
def _pool_cells(planes: np.ndarray, gradients: bool) -> np.ndarray:
    """(rows + 1, columns + 1, depth): bilinearly weighted means of 8 orientations a plane, or of x and x^2."""
    height, width = planes.shape[1] - 2, planes.shape[2] - 2
    rows, columns, each = height // CELL, width // CELL, _BINS if gradients else 2
    depth = each * len(planes)
    cells = np.empty((rows + 1, columns + 1, depth), np.float32)
    values = np.empty((depth, width), np.float32)
    upper, lower = np.zeros(depth * width, np.float32), np.zeros(depth * width, np.float32)
    flat = values.reshape(-1)
    for row in range(rows):
        for line in range(CELL):
            y = row * CELL + line + 1
            for index in range(len(planes)):
                plane, out = planes[index], values[index * each : (index + 1) * each]
                if gradients:
                    _orientations(plane[y - 1], plane[y], plane[y + 1], out)
                else:
                    for x in range(width):
                        out[0, x], out[1, x] = plane[y, x + 1], plane[y, x + 1] ** 2
            down = np.float32((line + 0.5) / CELL)
            for at in range(len(flat)):
                upper[at] += flat[at] - down * flat[at]
                lower[at] += down * flat[at]
        _pool_across(upper.reshape(depth, width), 1 if row else 2, cells[row])
        upper, lower = lower, upper
        lower[:] = 0
    _pool_across(upper.reshape(depth, width), 2, cells[rows])
    return cells


@kernel
def _pool_across(sums: np.ndarray, gain: int, cells: np.ndarray) -> None:
    """Cells on the image's border see half as many pixels, so they count double."""
    scale = np.float32(gain / CELL**2)
    for depth in range(len(sums)):
        row, carried = sums[depth], np.float32(0)
        for column in range(len(cells) - 1):
            whole = right = np.float32(0)
            for x in range(CELL):
                whole += row[column * CELL + x]
                right += row[column * CELL + x] * np.float32((x + 0.5) / CELL)
            cells[column, depth], carried = (carried + whole - right) * scale, right
        cells[0, depth] *= 2
        cells[-1, depth] = 2 * carried * scale


@kernel
def _gather(
    cells: np.ndarray, corners: np.ndarray, strides: np.ndarray, span: int, run: int, floor: float
) -> np.ndarray:
    """With a `floor`, divide by sqrt(floor + length^2), which leaves the noise of flat patches short."""
    descriptors = np.empty((len(corners), span * run), np.float32)
    for patch in range(len(corners)):
        energy = np.float32(floor)
        for row in range(span):
            source, target = np.uint64(corners[patch] + row * strides[patch]), np.uint64(row * run)
            for at in range(np.uint64(run)):
                value = cells[source + at]
                descriptors[patch, target + at] = value
                energy += value * value
        if floor:
            scale = np.float32(1) / np.sqrt(energy)
            for column in range(span * run):
                descriptors[patch, column] *= scale
    return descriptors
