"""SLIC superpixels (Achanta et al., PAMI 2012): k-means over colour and position, then connected lexes.

Centres settle on a half-size copy, and only the last assignment sees every pixel. A cluster whose colours vary
widely weighs colour less, which keeps borders smooth in texture and noise.
"""

import numpy as np

from codemaps.core.checks import checked_integer, checked_rgb
from codemaps.core.components import connect_clusters
from codemaps.core.kernel import kernel
from codemaps.core.lattice import MAX_LEXES, Lattice

_COMPACTNESS = 14.0  # the paper's m: the colour difference that costs as much as one grid step
_TEXTURE = 0.5  # m^2 grows by this many times a cluster's colour variance
_ITERATIONS = 6
_COARSE_STEP = 10  # lexes narrower than this many pixels are settled at full size
_LANES = 8  # windows are whole SIMD vectors wide, so that no scalar tail is left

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
    least = np.full((height, width), np.inf, np.float32)
    span = min(int(np.ceil(2 * step_x / _LANES)) * _LANES, width)
    across = np.empty(span, np.float32)
    for cluster in range(len(centres)):
        c0, c1, c2, cy, cx, weight = centres[cluster]
        left = min(max(int(cx + 1 - span / 2), 0), width - span)
        for offset in range(span):
            across[offset] = ((left + offset - cx) / step_x) ** 2
        for y in range(max(int(cy + 1 - step_y), 0), min(int(cy + 1 + step_y), height)):
            down = np.float32(((y - cy) / step_y) ** 2)
            for offset in range(span):
                x = np.uint64(left + offset)
                colour = (planes[0, y, x] - c0) ** 2 + (planes[1, y, x] - c1) ** 2 + (planes[2, y, x] - c2) ** 2
                distance, before = colour * weight + across[offset] + down, least[y, x]
                closer = np.int32(-np.int32(distance < before))  # a bit mask: masked stores are slow on AMD
                labels[y, x] ^= (labels[y, x] ^ np.int32(cluster)) & closer
                least[y, x] = min(distance, before)


@kernel
def _update(planes: np.ndarray, labels: np.ndarray, centres: np.ndarray) -> None:
    height, width = labels.shape
    sums = np.zeros((len(centres), 7))  # three colours, y, x, squared colour, pixels
    for y in range(height):
        x = 0
        while x < width:
            cluster, start = labels[y, x], x
            s0 = s1 = s2 = squares = np.float32(0)
            while x < width and labels[y, np.uint64(x)] == cluster:
                at = np.uint64(x)
                c0, c1, c2 = planes[0, y, at], planes[1, y, at], planes[2, y, at]
                s0, s1, s2, squares = s0 + c0, s1 + c1, s2 + c2, squares + (c0 * c0 + c1 * c1 + c2 * c2)
                x += 1
            run = x - start
            for column, value in enumerate((s0 * 1.0, s1 * 1.0, s2 * 1.0, y * 1.0 * run, (start + x - 1) / 2 * run)):
                sums[cluster, column] += value
            sums[cluster, 5] += squares
            sums[cluster, 6] += run
    for cluster in range(len(centres)):
        pixels = sums[cluster, 6]
        if pixels:
            variance = sums[cluster, 5] / pixels
            for column in range(5):
                centres[cluster, column] = sums[cluster, column] / pixels
            for column in range(3):
                variance -= centres[cluster, column] ** 2
            centres[cluster, _COLOUR_WEIGHT] = 1 / (_COMPACTNESS**2 + _TEXTURE * max(variance, 0))
