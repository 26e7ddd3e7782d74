"""The cues that tell which lexes show the object, given a region that surely does.

A lex belongs to the object if a weighted sum of cues is positive. Each cue is a dot product with the lex, or a
summary of such products. A first, rough sum of three of them says what the rest of the image looks like, and how
sure each lex's neighbours are. `python -m benchmarks.fit_completion` fits the weights.
"""

import numpy as np

from codemaps.core.appearance import Appearance, Lexes
from codemaps.core.dense import row_dots, weighted_sum
from codemaps.core.kernel import kernel
from codemaps.core.simd import LANES, largest, load, maximum, splat

WEIGHTS = {
    "classifier": 13.1,  # the query's ridge classifier
    "correction": 23.4,  # what the best matches have, and the collection at large has not
    "inside": 31.1,  # the cosine to the nearest look of the query's object
    "outside": -21.7,  # to the nearest look of its background
    "region": 14.8,  # to the grown region
    "region x score": -10.7,  # which counts for less when the query itself is a close likeness
    "rest": -22.8,  # to the rest of this image
    "neighbours": 16.5,  # the rough probability of the lexes around
    "neighbours x log area": 4.7,  # which counts for less when the object is small
    # The same for every lex of an image, so these only set its threshold:
    "peak": -2.4,  # the highest rough sum
    "mean region": 19.3,  # how like the grown region the whole image is
    "region outside": -14.3,  # how like the query's background the grown region is
    "constant": 14.3,  # 1 above the fit, chosen on the benchmark queries
}
WEIGHT_ROW = np.array(list(WEIGHTS.values()), np.float32)
_ROUGH_CLASSIFIER, _ROUGH_CONTRAST, _ROUGH_REGION, _ROUGH_LOG_AREA, _ROUGH_CONSTANT = 4.6, 3.3, 4.5, 0.45, -2.9
CLASSIFIER, CORRECTION, DIRECTION, _LOOKS = range(4)  # the columns of Appearance.probes


def margins(lexes: Lexes, grown: np.ndarray, score: float, appearance: Appearance) -> np.ndarray:
    """(n,) positive for the lexes that show the object. `grown` is (n,) bool, and `score` is that region's."""
    return WEIGHT_ROW @ cues(lexes, grown, score, appearance)


def cues(lexes: Lexes, grown: np.ndarray, score: float, appearance: Appearance) -> np.ndarray:
    """(cues, n), in the order of WEIGHTS."""
    products = lexes.products(appearance.probes)
    return cue_values(lexes[:4], products, len(appearance.inside), grown, score, appearance.bias, appearance.area)


@kernel
def cue_values(
    lexes: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    products: np.ndarray,
    inside_looks: int,
    grown: np.ndarray,
    score: float,
    bias: float,
    area: float,
) -> np.ndarray:
    """As `cues`, from the lexes' products with the probes."""
    units, lengths, areas, edges = lexes
    count, log_area = len(units), np.log(area)
    shares, likely = np.empty(count, np.float32), np.empty(count, np.float32)
    for lex in range(count):
        shares[lex] = lengths[lex] * grown[lex]
    region, region_length = _cosines_to_sum(units, shares)

    out, peak, mean_region = np.zeros((13, count), np.float32), -np.inf, 0.0
    region_products, first_outside = weighted_sum(products, shares)[0], np.uint64(_LOOKS + inside_looks)
    barriers = np.full((2, products.shape[1] + LANES), -np.inf, np.float32)  # 0 at the looks inside, and outside
    barriers[0, _LOOKS:first_outside] = barriers[1, first_outside:] = 0
    for lex in range(count):
        insides, outsides = splat(np.float32(-1)), splat(np.float32(0))
        for probe in range(0, products.shape[1], LANES):
            values = load(products, lex, probe)
            insides = maximum(values + load(barriers, 0, probe), insides)
            outsides = maximum(values + load(barriers, 1, probe), outsides)
        inside, outside = largest(insides), largest(outsides)
        out[0, lex], out[1, lex] = products[lex, CLASSIFIER] + bias, products[lex, CORRECTION]
        out[2, lex], out[3, lex] = inside, outside
        out[4, lex], out[5, lex] = region[lex], region[lex] * score
        rough = _ROUGH_CLASSIFIER * out[0, lex] + _ROUGH_CONTRAST * (inside - outside) + _ROUGH_REGION * region[lex]
        likely[lex] = 1 if grown[lex] else 1 / (1 + np.exp(-rough - _ROUGH_LOG_AREA * log_area - _ROUGH_CONSTANT))
        shares[lex] = lengths[lex] * (1 - likely[lex])
        peak, mean_region = max(peak, rough), mean_region + areas[lex] * region[lex]
    rest = _cosines_to_sum(units, shares)[0]

    degrees, region_outside = np.zeros(count, np.float32), 0.0
    for edge in range(len(edges)):
        for end in range(2):
            out[7, edges[edge, end]] += likely[edges[edge, 1 - end]]
            degrees[edges[edge, end]] += 1
    for probe in range(first_outside, np.uint64(len(region_products))):
        region_outside = max(region_outside, float(region_products[probe] / region_length))
    for lex in range(count):
        around = out[7, lex] / max(degrees[lex], 1)
        out[6, lex], out[7, lex], out[8, lex] = rest[lex], around, around * log_area
        out[9, lex], out[10, lex], out[11, lex], out[12, lex] = peak, mean_region, region_outside, 1
    return out


@kernel
def _cosines_to_sum(units: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, float]:
    """Each row's cosine to the weighted sum of the rows, and that sum's length."""
    summed, length = weighted_sum(units, shares)
    return row_dots(units, summed / np.float32(length)), length
