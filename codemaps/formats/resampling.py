"""Reducing an image with a Hamming filter. Pillow gives the same, up to rounding, in several times as long."""

import math
from functools import lru_cache

import numpy as np
from PIL import Image

from codemaps.core.kernel import kernel

BAND_PIXELS = 1 << 22  # a large scan is worked on in bands of this size, so that no second copy of it is made
_FRACTION_BITS = 22
_TAPS_AT_ONCE = 3


def resample(image: Image.Image, extent: tuple[float, ...], size: tuple[int, int]) -> Image.Image:
    """The part of an L, RGB or CMYK image up to `extent` = (right, bottom), at `size` = (width, height)."""
    import cv2

    across, down = (_taps(*axis) for axis in zip(image.size, extent, size, strict=True))
    narrow, rows = np.empty((image.height, size[0], len(image.mode)), np.uint8), max(BAND_PIXELS // image.width, 1)
    for top in range(0, image.height, rows):
        band = image if rows >= image.height else image.crop((0, top, image.width, min(top + rows, image.height)))
        # Rows are mixed many pixels at a time, so the columns are turned into rows for their pass.
        columns = _mix_rows(cv2.transpose(np.asarray(band)).reshape(image.width, -1), *across)
        cv2.transpose(columns.reshape(size[0], band.height, -1), narrow[top : top + rows])
    return Image.frombytes(image.mode, size, _mix_rows(narrow.reshape(image.height, -1), *down))


@lru_cache(maxsize=64)
def _taps(rows: int, extent: float, target: int) -> tuple[np.ndarray, np.ndarray]:
    """(target, taps) each: the rows that make up each new one, and their weights in fixed point."""
    scale = extent / target
    reach, centres = max(scale, 1), (np.arange(target)[:, None] + 0.5) * scale
    sources = np.floor(centres - reach + 0.5).astype(np.int64) + np.arange(
        _TAPS_AT_ONCE * math.ceil(2 * reach / _TAPS_AT_ONCE)
    )
    gaps = (sources + 0.5 - centres) / reach
    weights = np.sinc(gaps) * (0.54 + 0.46 * np.cos(np.pi * gaps)) * ((gaps < 1) & (sources >= 0) & (sources < rows))
    weights *= 2**_FRACTION_BITS / weights.sum(axis=1, keepdims=True)
    return sources.clip(0, rows - 1), np.rint(weights).astype(np.int32)


@kernel
def _mix_rows(rows: np.ndarray, sources: np.ndarray, weights: np.ndarray) -> np.ndarray:
    mixed, sums = np.empty((len(sources), rows.shape[1]), np.uint8), np.empty(rows.shape[1], np.int32)
    for y in range(len(mixed)):
        sums[:] = 1 << _FRACTION_BITS - 1
        for tap in range(0, sources.shape[1], _TAPS_AT_ONCE):
            a, b, c = rows[sources[y, tap]], rows[sources[y, tap + 1]], rows[sources[y, tap + 2]]
            wa, wb, wc = weights[y, tap], weights[y, tap + 1], weights[y, tap + 2]
            for x in range(len(sums)):
                sums[x] += wa * a[x] + wb * b[x] + wc * c[x]
        for x in range(len(sums)):
            mixed[y, x] = sums[x] >> _FRACTION_BITS
    return mixed
