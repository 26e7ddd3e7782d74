"""Pixel probability maps: p(c | z) = sum_t p(c | f_t) N(z | m_t, C_t) / sum_t N(z | m_t, C_t).

The sums run over the patches t that contain z. Patches lie on grids and their Gaussians are separable, so the
maps are two matrix products.
"""

import numpy as np

from codemaps.core.kernel import kernel
from codemaps.encoders.descriptors import Patches

SIGMA = 0.3  # of a patch's side


def pixel_maps(posteriors: np.ndarray, patches: Patches) -> np.ndarray:
    """(classes, height, width) float32, from (patches, classes) posteriors."""
    height, width = patches.shape
    downs, acrosses, totals, start = [], [], [], 0
    for grid in patches.grids:
        down, across = _windows(grid.ys, grid.height, height), _windows(grid.xs, grid.width, width)
        values = posteriors[start : (start := start + len(down) * len(across))].T.reshape(-1, len(across))
        downs.append(down)
        acrosses.append((values @ across).reshape(-1, len(down), width))
        totals.append(np.tile(across.sum(axis=0), (len(down), 1)))
    spread = np.concatenate(downs).T
    maps = spread @ np.concatenate(acrosses, axis=1)
    maps /= spread @ np.concatenate(totals)
    return maps


def _windows(centres: np.ndarray, side: float, pixels: int) -> np.ndarray:
    """(patches, pixels): each patch's Gaussian along one axis, cut off at its edges."""
    offsets = (np.arange(pixels) - centres[:, None]) / side
    return (np.exp(-0.5 * (offsets / SIGMA) ** 2) / side * (np.abs(offsets) <= 0.5)).astype(np.float32)


def region_means(maps: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """(classes, regions): the mean of each map over each region of a (height, width) map of ids."""
    ids = regions.ravel()
    ends = np.append(np.flatnonzero(ids[1:] != ids[:-1]) + 1, len(ids))
    owners = ids[ends - 1]
    areas = np.maximum(np.bincount(owners, np.diff(ends, prepend=0)), 1)
    return _sum_runs(maps.reshape(len(maps), -1), ends, owners, len(areas)) / areas.astype(np.float32)


@kernel
def _sum_runs(maps: np.ndarray, ends: np.ndarray, owners: np.ndarray, regions: int) -> np.ndarray:
    sums = np.zeros((len(maps), regions), np.float32)
    for column in range(len(maps)):
        start = np.uint64(0)
        for run in range(len(ends)):
            total = np.float32(0)
            for at in range(start, np.uint64(ends[run])):
                total += maps[column, at]
            sums[column, owners[run]] += total
            start = np.uint64(ends[run])
    return sums
