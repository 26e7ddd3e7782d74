"""Completing a grown region, which is only the most typical part of an object, from the codemap alone."""

from itertools import pairwise
from operator import itemgetter

import numpy as np

from codemaps.core.appearance import Appearance
from codemaps.core.bases import Bases, in_basis
from codemaps.core.cues import CORRECTION, DIRECTION, WEIGHT_ROW, cue_values
from codemaps.core.dense import multiply, weighted_sum
from codemaps.core.expansion import corrected_scores
from codemaps.core.kernel import kernel
from codemaps.core.packed import PackedCodemaps
from codemaps.core.quantiser import dequantise
from codemaps.core.units import normalise

_SPECK = 3.0  # a further part needs a lex whose cues have a sum this high


def complete(
    packed: PackedCodemaps, images: np.ndarray, grown: np.ndarray, scores: np.ndarray, appearance: Appearance
) -> list[list[tuple[float, np.ndarray]]]:
    """For each of `images`, the object's connected parts as (score, lex ids), best first.

    `grown` is (L,) bool, for all of `packed`. The part at an image's grown region has its entry of `scores`.
    """
    coded = packed.codes, packed.scales, packed.bits, packed.columns
    lattices = packed.starts, packed.areas, packed.edge_starts, packed.edges
    wanted = appearance.probes, len(appearance.inside), appearance.bias, appearance.area, WEIGHT_ROW
    owners, part_scores, bounds, lex_ids = _complete(coded, packed.bases, lattices, images, grown, scores, wanted)
    outlines: list[list[tuple[float, np.ndarray]]] = [[] for _ in images]
    for owner, score, span in zip(owners.tolist(), part_scores.tolist(), pairwise(bounds.tolist()), strict=True):
        outlines[owner].append((score, lex_ids[slice(*span)]))
    return [sorted(parts, key=itemgetter(0), reverse=True) for parts in outlines]


@kernel
def _complete(
    coded: tuple[np.ndarray, np.ndarray, int, int],
    bases: Bases,
    lattices: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    images: np.ndarray,
    grown: np.ndarray,
    scores: np.ndarray,
    wanted: tuple[np.ndarray, int, float, float, np.ndarray],
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each part, its place in `images` and its score; where each part's lexes start; and those lexes."""
    (codes, scales, bits, columns), (starts, areas, edge_starts, all_edges) = coded, lattices
    probes, inside_looks, bias, area, weights = wanted
    room = 0
    for image in images:
        room += starts[image + 1] - starts[image]
    owners, bounds, lex_ids = np.empty(room, np.int64), np.zeros(room + 1, np.int64), np.empty(room, np.int64)
    cosines, pulls, found = np.empty(room, np.float32), np.empty(room, np.float32), 0
    for place, image in enumerate(images):
        first, stop, edges = starts[image], starts[image + 1], all_edges[edge_starts[image] : edge_starts[image + 1]]
        units, sure = dequantise(codes[first:stop], scales[first:stop], bits, columns), grown[first:stop]
        lengths = normalise(units)
        products, lexes = multiply(units, in_basis(bases, image, probes)), (units, lengths, areas[first:stop], edges)
        values = cue_values(lexes, products, inside_looks, sure, np.float64(scores[place]), bias, area)
        parts, leaders = _choose_parts(weighted_sum(values, weights)[0], sure, edges)
        for leader in leaders:
            shares, end = np.zeros(len(units), np.float32), bounds[found]
            for lex in range(len(units)):
                if parts[lex] == leader:
                    shares[lex], lex_ids[end], end = lengths[lex], lex, end + 1
            pooled, length = weighted_sum(products, shares)[0], weighted_sum(units, shares)[1]
            cosines[found], pulls[found] = pooled[DIRECTION] / length, pooled[CORRECTION] / length
            owners[found], bounds[found + 1], found = place, end, found + 1
    part_scores = corrected_scores(cosines[:found], pulls[:found])
    for part in range(found):
        ceiling, is_further = scores[owners[part]], part > 0 and owners[part - 1] == owners[part]
        part_scores[part] = min(part_scores[part], ceiling) if is_further else ceiling
    return owners[:found], part_scores, bounds[: found + 1], lex_ids[: bounds[found]].copy()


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
