"""Correcting a query by the collection: towards its best matches, and away from what any image would offer."""

import numpy as np

from codemaps.core.appearance import unit
from codemaps.core.growing import score_pooled

MATCHES = 5
_POWER = 3  # a match's weight is its cosine to this power, so that poor matches change little
_USUAL = 1.3  # how much of the usual look is taken off
_GAIN, _MOST = 2.0, 0.9


def correction(direction: np.ndarray, matches: np.ndarray, backdrop: np.ndarray, examples: int) -> np.ndarray:
    """What to add to `direction`, at a right angle to it, given pooled `matches` and (images, looks, D) `backdrop`.

    The looks of a backdrop image that come nearest the query are what it would match by chance, such as any animal
    for a cat. Their mean is taken off. In a collection where every image shows the object, that leaves nothing.
    """
    expanded = unit(direction + np.maximum(matches @ direction, 0) ** _POWER @ matches / examples**0.5)
    usual = backdrop[np.arange(len(backdrop)), (backdrop @ expanded).argmax(axis=1)].mean(axis=0)
    expanded = expanded - _USUAL * (usual - (usual @ expanded) * expanded)
    return expanded / max(float(expanded @ direction), 0.5) - direction


def corrected_scores(cosines: np.ndarray, pooled: np.ndarray, correction: np.ndarray) -> np.ndarray:
    """Each cosine moves by a share of its distance from 1. So no score passes 1, and a copy of the query keeps it."""
    shares = np.minimum(_GAIN * score_pooled(pooled, correction), _MOST)
    return np.maximum(cosines + (1 - cosines) * shares, -1)
