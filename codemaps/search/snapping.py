"""Edge snapping: a graph cut on the photo's colours, free to move an outline only within a narrow band."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from codemaps.formats.masks import mask_box
from codemaps.formats.rle import Rle, decode_rle, encode_rle

_SIDE = 640  # a photo is snapped at this many pixels on its long side, or at twice its lattice's if that is larger
_BAND = 5  # pixels of the lattice, either side of an outline
_FEWEST_PIXELS = 16  # that a colour model can be fitted to


def snap_segments(
    rles: Sequence[Rle], size: tuple[int, int], lattice_side: int, pixels: Callable[[int | None], np.ndarray]
) -> list[Rle]:
    """The refined masks, in the same order, and still disjoint."""
    photo = pixels(max(_SIDE, 2 * lattice_side))
    masks = [decode_rle(rle, photo.shape[1::-1]) for rle in rles]
    taken = np.logical_or.reduce(masks)
    band = max(round(_BAND * max(photo.shape[:2]) / lattice_side), 1)
    snapped = []
    for rle, mask in zip(rles, masks, strict=True):
        moved = _snap(photo, mask, band) & (mask | ~taken)
        taken |= moved
        snapped.append(encode_rle(moved, size) if moved.any() else rle)
    return snapped


def _snap(photo: np.ndarray, mask: np.ndarray, band: int) -> np.ndarray:
    x0, y0, x1, y1 = mask_box(mask)
    window = np.s_[max(y0 - 3 * band, 0) : y1 + 3 * band, max(x0 - 3 * band, 0) : x1 + 3 * band]
    inside = mask[window]
    if min(np.count_nonzero(inside), np.count_nonzero(~inside)) < _FEWEST_PIXELS:
        return mask
    depth, distance = (cv2.distanceTransform(side.astype(np.uint8), cv2.DIST_L2, 3) for side in (inside, ~inside))
    states = np.where(inside, cv2.GC_PR_FGD, cv2.GC_PR_BGD).astype(np.uint8)
    states[depth > min(band, depth.max() / 2)] = cv2.GC_FGD  # a thin object keeps its spine
    states[distance > band] = cv2.GC_BGD
    cv2.setRNGSeed(1)  # of this thread; the colour models start from k-means
    ground, figure = np.zeros((2, 1, 65))
    cv2.grabCut(np.ascontiguousarray(photo[window]), states, (0, 0, 0, 0), ground, figure, 1, cv2.GC_INIT_WITH_MASK)
    moved = np.zeros_like(mask)
    moved[window] = (states == cv2.GC_FGD) | (states == cv2.GC_PR_FGD)
    return moved
