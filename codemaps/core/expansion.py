"""Correcting a query by the collection: towards its best matches, and away from what any image would offer."""

import numpy as np

from codemaps.core.appearance import Appearance, across
from codemaps.core.kernel import kernel
from codemaps.core.units import unit

MATCHES = 5
_POWER = 3  # a match's weight is its cosine to this power, so that poor matches change little
_USUAL, _CONTRAST = 1.15, 0.1
_GAIN, _MOST = 2.0, 0.9


def correction(appearance: Appearance, matches: np.ndarray, backdrop: np.ndarray, examples: int) -> np.ndarray:
    """What to add to the query's direction, at a right angle to it. `backdrop` is (images, looks, D).

    It turns towards the pooled `matches`, the less the more `examples` there are, and a little towards what tells
    the object from its own background. It turns away from the looks of backdrop images that come nearest the query,
    which are what an image would match by chance, such as any animal for a cat. In a collection where every image
    shows the object, those lie along the query and change nothing.
    """
    direction = appearance.direction
    turned = unit(direction + np.maximum(matches @ direction, 0) ** _POWER @ matches / examples**0.5)
    usual = backdrop[np.arange(len(backdrop)), (backdrop @ turned).argmax(axis=1)].mean(axis=0)
    turned -= _USUAL * across(usual, turned)
    return across(turned / max(float(turned @ direction), 0.5) + _CONTRAST * unit(appearance.weights), direction)


@kernel
def corrected_scores(cosines: np.ndarray, pulls: np.ndarray) -> np.ndarray:
    """`pulls` are the regions' products with the correction.

    Each cosine moves by a share of its distance from 1. So no score passes 1, and a copy of the query keeps it.
    """
    scores = np.empty(len(cosines), np.float32)
    for region in range(len(scores)):
        scores[region] = max(cosines[region] + (1 - cosines[region]) * min(_GAIN * pulls[region], _MOST), -1)
    return scores
