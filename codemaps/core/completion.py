"""Completing a grown region, which is only the most typical part of an object, from the codemap alone.

A lex belongs to the object if a weighted sum of cues is positive. Each cue is a dot product with the lex, or a
summary of such products. A first, rough sum of three of them says what the rest of the image looks like, and how
sure each lex's neighbours are. `python -m benchmarks.fit_completion` fits the weights.
"""

import numpy as np

from codemaps.core.appearance import Appearance, Lexes
from codemaps.core.expansion import corrected_scores
from codemaps.core.kernel import kernel
from codemaps.core.units import unit

WEIGHTS = {
    "classifier": 13.3,  # the query's ridge classifier
    "correction": 21.5,  # what the best matches have, and the collection at large has not
    "inside": 28.5,  # the cosine to the nearest look of the query's object
    "outside": -19.6,  # to the nearest look of its background
    "region": 15.9,  # to the grown region
    "region x score": -10.3,  # which counts for less when the query itself is a close likeness
    "rest": -22.2,  # to the rest of this image
    "neighbours": 12.9,  # the rough probability of the lexes around
    "neighbours x log area": 4.0,  # which counts for less when the object is small
    # The same for every lex of an image, so these only set its threshold:
    "peak": -2.3,  # the highest rough sum
    "mean region": 21.3,  # how like the grown region the whole image is
    "region outside": -12.2,  # how like the query's background the grown region is
    "constant": 11.1,  # 1 above the fit, chosen on the benchmark queries
}
_WEIGHTS = np.array(list(WEIGHTS.values()), np.float32)
_ROUGH_CLASSIFIER, _ROUGH_CONTRAST, _ROUGH_REGION, _ROUGH_LOG_AREA, _ROUGH_CONSTANT = 4.6, 3.3, 4.5, 0.45, -2.9
_SPECK = 3.0  # a further part needs a lex with a sum this high


def margins(lexes: Lexes, grown: np.ndarray, score: float, appearance: Appearance) -> np.ndarray:
    """(n,) positive for the lexes that show the object. `grown` is (n,) bool, and `score` is that region's."""
    return _WEIGHTS @ cues(lexes, grown, score, appearance)


def cues(lexes: Lexes, grown: np.ndarray, score: float, appearance: Appearance) -> np.ndarray:
    """(cues, n), in the order of WEIGHTS."""
    products = lexes.products(appearance.probes)
    return _cues(lexes[:4], products, len(appearance.inside), grown, score, appearance.bias, appearance.area)


def complete(lexes: Lexes, grown: np.ndarray, score: float, appearance: Appearance) -> list[tuple[float, np.ndarray]]:
    """The object's connected parts as (score, lex ids), best first. The part at the grown region has its `score`."""
    parts, leaders = _choose_parts(margins(lexes, grown, score, appearance), grown, lexes.edges)
    members = parts == leaders[:, None]
    scores = [score]
    if len(leaders) > 1:
        pooled = unit(lexes.lift((members[1:] * lexes.lengths) @ lexes.units))
        scores += corrected_scores(pooled @ appearance.direction, pooled, appearance.correction).tolist()
    regions = [(min(own, score), region.nonzero()[0]) for own, region in zip(scores, members, strict=True)]
    return sorted(regions, key=lambda region: -region[0])


@kernel
def _choose_parts(sums: np.ndarray, grown: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each lex's part, and the parts to keep: first the one at the grown region's surest lex, then all but specks."""
    anchor, kept = -1, np.empty(len(sums), np.bool_)
    for lex in range(len(sums)):
        if grown[lex] and (anchor < 0 or sums[lex] > sums[anchor]):
            anchor = lex
    for lex in range(len(sums)):
        # A hit always has a mask, even where the cues see no object.
        kept[lex] = sums[lex] > 0 or (sums[anchor] <= 0 and grown[lex] and sums[lex] >= sums[anchor] - _SPECK)
    parts = label_parts(kept, edges)
    leaders, count, chosen = np.empty(len(sums), np.int64), 1, np.zeros(len(sums), np.bool_)
    leaders[0], chosen[parts[anchor]] = parts[anchor], True
    for lex in range(len(sums)):
        if sums[lex] > _SPECK and not chosen[parts[lex]]:
            leaders[count], chosen[parts[lex]], count = parts[lex], True, count + 1
    return parts, leaders[:count]


@kernel
def label_parts(region: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """(n,) the lowest lex of each lex's connected part of `region`, and -1 outside it."""
    parts = np.full(len(region), -1)
    for lex in range(len(region)):
        if region[lex]:
            parts[lex] = lex
    for edge in range(len(edges)):
        first, second = np.int64(edges[edge, 0]), np.int64(edges[edge, 1])
        if region[first] and region[second]:
            while parts[first] != first:
                parts[first] = parts[parts[first]]
                first = parts[first]
            while parts[second] != second:
                parts[second] = parts[parts[second]]
                second = parts[second]
            parts[max(first, second)] = min(first, second)
    for lex in range(len(region)):
        if region[lex]:
            parts[lex] = parts[parts[lex]]
    return parts


@kernel
def _cues(
    lexes: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    products: np.ndarray,
    inside_looks: int,
    grown: np.ndarray,
    score: float,
    bias: float,
    area: float,
) -> np.ndarray:
    units, lengths, areas, edges = lexes
    count, log_area = len(units), np.log(area)
    shares, likely = np.empty(count, np.float32), np.empty(count, np.float32)
    for lex in range(count):
        shares[lex] = lengths[lex] * grown[lex]
    region, region_length = _cosines_to_sum(units, shares)

    out, peak, mean_region = np.zeros((13, count), np.float32), -np.inf, 0.0
    region_products = np.zeros(products.shape[1], np.float32)
    for lex in range(count):
        inside, outside = -1.0, 0.0
        for probe in range(2, products.shape[1]):
            if probe < 2 + inside_looks:
                inside = max(inside, products[lex, probe])
            else:
                outside = max(outside, products[lex, probe])
                region_products[probe] += shares[lex] / region_length * products[lex, probe]
        out[0, lex], out[1, lex], out[2, lex], out[3, lex] = products[lex, 0] + bias, products[lex, 1], inside, outside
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
    for probe in range(len(region_products)):
        region_outside = max(region_outside, float(region_products[probe]))
    for lex in range(count):
        around = out[7, lex] / max(degrees[lex], 1)
        out[6, lex], out[7, lex], out[8, lex] = rest[lex], around, around * log_area
        out[9, lex], out[10, lex], out[11, lex], out[12, lex] = peak, mean_region, region_outside, 1
    return out


@kernel
def _cosines_to_sum(units: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, float]:
    """Each row's cosine to the weighted sum of the rows, and that sum's length."""
    total, square = np.zeros(units.shape[1], np.float32), np.float32(1e-30)
    for lex in range(len(units)):
        share = shares[lex]
        if share > 0:
            for dim in range(len(total)):
                total[dim] += share * units[lex, dim]
    for value in total:
        square += value * value
    cosines = np.empty(len(units), np.float32)
    for lex in range(len(units)):
        dot = np.float32(0)
        for dim in range(len(total)):
            dot += units[lex, dim] * total[dim]
        cosines[lex] = dot / np.sqrt(square)
    return cosines, np.sqrt(square)
