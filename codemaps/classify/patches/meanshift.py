"""Mean-shift segmentation in the joint space of position and colour (Comaniciu and Meer, PAMI 2002).

Small superpixels stand in for their pixels, weighted by area, which takes the cost from seconds to milliseconds.
"""

import numpy as np

from codemaps.core.kernel import kernel
from codemaps.core.lattice import Lattice
from codemaps.core.nested import colours_and_centres
from codemaps.core.slic import slic

_POINTS = 600
_SPATIAL = 0.12  # bandwidth, as a share of the image's long side
_RANGE = 0.1  # bandwidth in colour, with R, G and B up to 1
_SAME_MODE = 0.5  # bandwidths
_MAX_STEPS = 12


def mean_shift(image: np.ndarray) -> Lattice:
    """Connected segments of a (height, width, 3) uint8 image: neighbours that climb to the same mode."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    fine = slic(image, _POINTS)
    colours, centres = colours_and_centres(image, fine)
    points = np.hstack([colours / _RANGE, centres / (_SPATIAL * max(image.shape[:2]))])
    modes = climb(np.ascontiguousarray(points.T, np.float32), fine.areas)
    first, second = fine.edges.T.astype(np.int32)
    joined = np.linalg.norm(modes[first] - modes[second], axis=1) < _SAME_MODE
    graph = coo_array((np.ones(joined.sum()), (first[joined], second[joined])), shape=(fine.lexes, fine.lexes))
    return Lattice(connected_components(graph, directed=False)[1].astype(np.uint16).take(fine.labels))


@kernel
def climb(points: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """(n, dims): where each of the (dims, n) points ends up under a flat kernel of radius 1."""
    dims, count = points.shape
    modes, weights = points.T.copy(), np.empty(count, np.float32)
    for mode in modes:
        for _ in range(_MAX_STEPS):
            weights[:] = 0
            for dim in range(dims):
                position = mode[dim]
                for other in range(count):
                    weights[other] += (points[dim, other] - position) ** 2
            total = moved = np.float32(0)
            for other in range(count):
                weights[other] = masses[other] * np.float32(weights[other] <= 1)
                total += weights[other]
            for dim in range(dims):
                mean = np.float32(0)
                for other in range(count):
                    mean += weights[other] * points[dim, other]
                moved += (mean / total - mode[dim]) ** 2
                mode[dim] = mean / total
            if moved < 1e-4:
                break
    return modes
