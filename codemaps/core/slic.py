"""SLIC superpixels (Achanta et al., PAMI 2012): k-means over colour and position, then connected lexes.

Centres settle on a half-size copy, and only the last assignment sees every pixel. A cluster whose colours vary
widely weighs colour less, which keeps borders smooth in texture and noise.
"""

import numpy as np

from codemaps.core.checks import checked_integer, checked_rgb
from codemaps.core.components import connect_clusters
from codemaps.core.kernel import kernel
from codemaps.core.lattice import MAX_LEXES, Lattice
from codemaps.core.runs import find_runs
from codemaps.core.simd import LANES, load, load_whole, splat, store, total, where

_COMPACTNESS = 14.0  # the paper's m: the colour difference that costs as much as one grid step
_TEXTURE = 0.5  # m^2 grows by this many times a cluster's colour variance
_ITERATIONS = 6
_COARSE_STEP = 10  # lexes narrower than this many pixels are settled at full size
_WINDOW_STEP = 8  # the width of a window is a multiple of this

# The columns of a centre, after its three colours.
_Y, _X, _COLOUR_WEIGHT = 3, 4, 5


def slic(image: np.ndarray, lexes: int) -> Lattice:
    """Cut a (height, width, 3) uint8 RGB image into about `lexes` 4-connected lexes."""
    import cv2

    image, lexes = checked_rgb(image), checked_integer("lexes", lexes, 1, MAX_LEXES)
    height, width = image.shape[:2]
    rows, columns = _grid_shape(height, width, lexes)
    smooth = cv2.GaussianBlur(image, (3, 3), 0)
    planes = _colour_planes(smooth)
    stride = 2 if min(height / rows, width / columns) >= _COARSE_STEP else 1
    centres = _settle(np.ascontiguousarray(planes[:, ::stride, ::stride]), rows, columns)
    centres[:, _Y : _X + 1] *= stride
    clusters = _grid_labels(height, width, rows, columns)
    _assign(planes, centres, height / rows, width / columns, clusters)
    return Lattice(connect_clusters(clusters, planes, rows * columns, MAX_LEXES))


def _grid_shape(height: int, width: int, lexes: int) -> tuple[int, int]:
    if height > width:
        return _grid_shape(width, height, lexes)[::-1]
    rows = min(max(round((lexes * height / width) ** 0.5), 1), height)
    return rows, min(max(round(lexes / rows), 1), width, MAX_LEXES // rows)


@kernel
def _colour_planes(image: np.ndarray) -> np.ndarray:
    """(3, height, width): a linear stand-in for CIELAB, which sRGB's own gamma makes close enough."""
    height, width = image.shape[:2]
    planes = np.empty((3, height, width), np.float32)
    for y in range(height):
        row, light, red_green, yellow_blue = image[y].reshape(-1), planes[0, y], planes[1, y], planes[2, y]
        for x in range(width):
            r, g, b = np.float32(row[3 * x]), np.float32(row[3 * x + 1]), np.float32(row[3 * x + 2])
            light[x] = np.float32(0.09) * r + np.float32(0.28) * g + np.float32(0.03) * b
            red_green[x] = np.float32(0.39) * r - np.float32(0.58) * g + np.float32(0.19) * b
            yellow_blue[x] = np.float32(0.13) * r + np.float32(0.42) * g - np.float32(0.55) * b
    return planes


@kernel
def _grid_labels(height: int, width: int, rows: int, columns: int) -> np.ndarray:
    column_of = (np.arange(width) * columns // width).astype(np.int32)
    labels = np.empty((height, width), np.int32)
    for y in range(height):
        first, row = np.int32(y * rows // height * columns), labels[y]
        for x in range(width):
            row[x] = first + column_of[x]
    return labels


@kernel
def _settle(planes: np.ndarray, rows: int, columns: int) -> np.ndarray:
    height, width = planes.shape[1:]
    labels = _grid_labels(height, width, rows, columns)
    centres = np.zeros((rows * columns, 6), np.float32)
    _update(planes, labels, centres)
    for _ in range(_ITERATIONS):
        _assign(planes, centres, height / rows, width / columns, labels)
        _update(planes, labels, centres)
    return centres


@kernel
def _assign(planes: np.ndarray, centres: np.ndarray, step_y: float, step_x: float, labels: np.ndarray) -> None:
    """Give each pixel to the nearest centre within one grid step. A pixel out of all reach keeps its label."""
    height, width = labels.shape
    least, flat, owners = np.full(labels.size, np.inf, np.float32), planes.reshape(3, -1), labels.reshape(-1)
    span = min(int(np.ceil(2 * step_x / _WINDOW_STEP)) * _WINDOW_STEP, width)
    across = np.full(span + LANES, np.inf, np.float32)  # lanes past the window change nothing
    for cluster in range(len(centres)):
        c0, c1, c2, cy, cx, weight = centres[cluster]
        left = min(max(int(cx + 1 - span / 2), 0), width - span)
        for offset in range(span):
            across[offset] = ((left + offset - cx) / step_x) ** 2
        for y in range(max(int(cy + 1 - step_y), 0), min(int(cy + 1 + step_y), height)):
            down = np.float32(((y - cy) / step_y) ** 2)
            for offset in range(0, span, LANES):
                at = y * width + left + offset
                d0, d1, d2 = load(flat, 0, at) - c0, load(flat, 1, at) - c1, load(flat, 2, at) - c2
                distance = (d0 * d0 + d1 * d1 + d2 * d2) * weight + load_whole(across, offset) + down
                before = load(least, at)
                store(where(distance < before, cluster, load(owners, at)), owners, at)
                store(where(distance < before, distance, before), least, at)


@kernel
def _update(planes: np.ndarray, labels: np.ndarray, centres: np.ndarray) -> None:
    starts, rows, clusters, width = find_runs(labels)
    flat, lanes, zeros = planes.reshape(3, -1), load(np.arange(LANES).astype(np.float32), 0), splat(np.float32(0))
    sums = np.zeros((len(centres), 7))  # three colours, y, x, squared colour, pixels
    for run in range(len(clusters)):
        start, stop, y = starts[run], starts[run + 1], rows[run]
        s0 = s1 = s2 = squares = zeros
        for at in range(start, stop, LANES):
            inside = lanes < stop - at
            c0, c1 = where(inside, load(flat, 0, at), zeros), where(inside, load(flat, 1, at), zeros)
            c2 = where(inside, load(flat, 2, at), zeros)
            s0, s1, s2, squares = s0 + c0, s1 + c1, s2 + c2, squares + (c0 * c0 + c1 * c1 + c2 * c2)
        cluster, length = clusters[run], float(stop - start)
        sums[cluster, 0] += total(s0)
        sums[cluster, 1] += total(s1)
        sums[cluster, 2] += total(s2)
        sums[cluster, _Y] += y * length
        sums[cluster, _X] += ((start + stop - 1) / 2 - y * width) * length
        sums[cluster, 5] += total(squares)
        sums[cluster, 6] += length
    for cluster in range(len(centres)):
        pixels = sums[cluster, 6]
        if pixels:
            variance = sums[cluster, 5] / pixels
            for column in range(5):
                centres[cluster, column] = sums[cluster, column] / pixels
            for column in range(3):
                variance -= centres[cluster, column] ** 2
            centres[cluster, _COLOUR_WEIGHT] = 1 / (_COMPACTNESS**2 + _TEXTURE * max(variance, 0))
