"""An image pooled into cells of 4x4 pixels: orientation histograms, or the means and deviations of colours.

Cells lie on the corners of the 4x4 blocks, and each is a bilinearly weighted mean of the four blocks around it.
"""

import numpy as np

from codemaps.core.kernel import kernel
from codemaps.core.simd import LANES, load, maximum, splat, store, where

CELL = 4  # pixels a side
BINS = 8


@kernel
def pool_cells(image: np.ndarray, colours: np.ndarray, gradients: bool, margin: int, cells: np.ndarray) -> None:
    """Describe an image of whole blocks, in the planes that `colours` (planes, 3) mixes from R, G and B.

    A plane gives the square roots of its 8 orientations with `gradients`, and otherwise its mean and deviation.
    `cells` is (rows, depth, columns or more), with room for `margin` repeats of the outer cells on each side.
    """
    rows, width, each = image.shape[0] // CELL, image.shape[1], BINS if gradients else 2
    for plane in range(len(colours)):
        pixels = _plane(image, colours[plane])
        lines, sums = np.empty((CELL, each, width), np.float32), np.empty((each, width), np.float32)
        carried = np.zeros((each, width), np.float32)
        for row in range(rows + 1):
            if row == rows:
                sums = carried
            else:
                for line in range(CELL):
                    if gradients:
                        _orientations(pixels, row * CELL + line + 1, lines[line])
                    else:
                        _moments(pixels, row * CELL + line + 1, lines[line])
                _pool_down(lines.reshape(CELL, -1), carried.reshape(-1), sums.reshape(-1))
            out = cells[margin + row][plane * each : (plane + 1) * each]
            _pool_across(sums, 1 if 0 < row < rows else 2, out, margin)
            _take_roots(out, gradients)
    for repeat in range(margin):
        for depth in range(cells.shape[1]):
            for column in range(cells.shape[2]):
                cells[repeat, depth, column] = cells[margin, depth, column]
                cells[-1 - repeat, depth, column] = cells[-1 - margin, depth, column]


@kernel
def _plane(image: np.ndarray, mixture: np.ndarray) -> np.ndarray:
    """(height + 2, width + 2) float32, with the border pixels repeated."""
    height, width = image.shape[:2]
    plane, (red, green, blue) = np.empty((height + 2, width + 2), np.float32), mixture
    for y in range(height + 2):
        row, out = image[min(max(y - 1, 0), height - 1)].reshape(-1), plane[y]
        for x in range(width):
            r, g, b = np.float32(row[3 * x]), np.float32(row[3 * x + 1]), np.float32(row[3 * x + 2])
            out[x + 1] = red * r + green * g + blue * b
        out[0], out[-1] = out[1], out[-2]
    return plane


@kernel
def _orientations(plane: np.ndarray, y: int, out: np.ndarray) -> None:
    """Write each gradient as a sum of its two nearest compass directions: SIFT's soft binning with no arctangent."""
    root = np.float32(0.5**0.5)
    for x in range(0, out.shape[1], LANES):
        dx, dy = load(plane, y, x + 2) - load(plane, y, x), load(plane, y + 1, x + 1) - load(plane, y - 1, x + 1)
        for quarter in range(4):
            store(maximum(dx - maximum(dy, 0 - dy), 0) * 0.5, out, 2 * quarter, x)
            store(maximum(where(dx < dy, dx, dy), 0) * root, out, 2 * quarter + 1, x)
            dx, dy = dy, 0 - dx


@kernel
def _moments(plane: np.ndarray, y: int, out: np.ndarray) -> None:
    for x in range(0, out.shape[1], LANES):
        values = load(plane, y, x + 1)
        store(values, out, 0, x)
        store(values * values, out, 1, x)


@kernel
def _pool_down(lines: np.ndarray, carried: np.ndarray, sums: np.ndarray) -> None:
    """Share a block's lines between the cells above, which `sums` completes, and those below, which are `carried`."""
    for at in range(0, len(sums), LANES):
        above, below = load(carried, at), splat(np.float32(0))
        for line in range(CELL):
            values, down = load(lines, line, at), (line + 0.5) / CELL
            above, below = above + values * (1 - down), below + values * down
        store(above, sums, at)
        store(below, carried, at)


@kernel
def _pool_across(sums: np.ndarray, gain: int, cells: np.ndarray, margin: int) -> None:
    """Cells on the image's border see half as many pixels, so they count double."""
    columns, scale = sums.shape[1] // CELL, np.float32(gain / CELL**2)
    for depth in range(len(sums)):
        first = last = np.float32(0)
        for x in range(CELL):
            first += sums[depth, x] * np.float32(1 - (x + 0.5) / CELL)
            last += sums[depth, (columns - 1) * CELL + x] * np.float32((x + 0.5) / CELL)
        for column in range(columns - 1):
            cell = np.float32(0)
            for x in range(2 * CELL):
                cell += sums[depth, column * CELL + x] * np.float32(1 - abs(x + 0.5 - CELL) / CELL)
            cells[depth, np.uint64(margin + 1 + column)] = cell * scale
        for repeat in range(margin + 1):
            cells[depth, repeat], cells[depth, margin + columns + repeat] = 2 * first * scale, 2 * last * scale


@kernel
def _take_roots(cells: np.ndarray, gradients: bool) -> None:
    """At unit length, a patch of the roots of orientation histograms is RootSIFT."""
    if gradients:
        values = cells.reshape(-1)
        for at in range(len(values)):
            values[at] = np.sqrt(values[at])
    else:
        for column in range(cells.shape[1]):
            cells[1, column] = np.sqrt(max(cells[1, column] - cells[0, column] ** 2, np.float32(0)))
