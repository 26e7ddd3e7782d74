"""Greedy region growing (section 6.3 of the Codemaps paper), straight from packed codes.

A region R scores sum_R w.h_i / sqrt(sum_RxR G_ij). Trying a lex j needs only sum_R G_ij: a few entries of a stored
Gram matrix, or one dot product with the region's running sum. No Gram matrix is ever built.
"""

from typing import NamedTuple

import numpy as np

from codemaps.core.kernel import inlined, kernel
from codemaps.core.packed import PackedCodemaps
from codemaps.core.quantiser import EXACT, code_dots, unpack_row
from codemaps.core.simd import LANES, argmax, load, splat, store, total

SEEDS = 3
SIZE_PRIOR = 0.4
_TINY = 1e-30
_TRIED, _REGION = 0, 1  # the rows of work: the lex that is being tried, and the sum of the region


class Grown(NamedTuple):
    scores: np.ndarray  # (m,) float32: the score of each image's best region
    members: np.ndarray  # (L,) bool: the lexes of those regions
    pooled: np.ndarray  # (m, D) float32: their l2-normalised encodings


def grow(packed: PackedCodemaps, direction: np.ndarray, size_prior: float = SIZE_PRIOR) -> Grown:
    """In each image, grow the lexes most like the unit vector `direction` for as long as their score rises.

    While growing, G_ii counts as (1 + size_prior) G_ii, which favours regions of many lexes. The scores are exact.
    """
    if not len(packed):
        return Grown(np.empty(0, np.float32), np.empty(0, bool), np.empty((0, len(direction)), np.float32))
    direction, bases = np.asarray(direction, np.float32), packed.bases
    lex_scores = _score_lexes(packed, bases.project(direction) if bases.rank else direction[None])
    if len(packed.norms):
        lengths = packed.norms
    elif packed.bits == EXACT:
        lengths = np.linalg.norm(packed.codes.view(np.float32), axis=1)
    else:
        lengths = packed.scales  # within a few percent of a fixed share of the length, and only the order matters
    members, pooled = _grow_images(
        lex_scores,
        lex_scores / np.maximum(lengths, np.float32(_TINY)),
        (packed.starts, packed.edge_starts, packed.cosine_starts),
        packed.edges,
        (packed.codes, packed.scales, packed.bits, packed.columns),
        (packed.norms, packed.cosines),
        float(size_prior),
    )
    pooled = bases.lift(pooled) if bases.rank else pooled
    return Grown(score_pooled(pooled, direction), members, pooled)


def score_pooled(pooled: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Row by row, so that a score is the same in any batch. A rounded Gram matrix can overshoot 1."""
    return np.minimum(np.einsum("ij,j->i", pooled, direction.astype(np.float32)), 1)


def _score_lexes(packed: PackedCodemaps, directions: np.ndarray) -> np.ndarray:
    """w.h_i for every lex, from one w or from each image's own."""
    if packed.bits == EXACT:
        return packed.codes.view(np.float32) @ directions[0]
    starts = packed.starts if len(directions) > 1 else packed.starts[[0, -1]]
    return code_dots(packed.codes, packed.scales, packed.bits, starts, directions)


@kernel
def _grow_images(
    lex_scores: np.ndarray,
    likeness: np.ndarray,
    offsets: tuple[np.ndarray, np.ndarray, np.ndarray],
    edges: np.ndarray,
    coded: tuple[np.ndarray, np.ndarray, int, int],
    stored: tuple[np.ndarray, np.ndarray],
    size_prior: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Each seed tries its neighbours in order of `likeness`, and keeps those that raise its score.

    No lex is tried twice, so each seed explores another part of the image.
    """
    (starts, edge_starts, cosine_starts), (codes, scales, bits, dims), (norms, cosines) = offsets, coded, stored
    members, pooled = np.zeros(len(codes), np.bool_), np.zeros((len(starts) - 1, dims), np.float32)
    most, work = 0, np.empty((2, dims), np.float32)
    exact = codes.view(np.float32) if bits == EXACT else work
    for image in range(len(pooled)):
        most = max(most, starts[image + 1] - starts[image])
    region, frontier = np.empty(most, np.uint32), np.empty(most + 1, np.uint32)
    free, priorities = np.empty(most + LANES, np.float32), np.full(most + LANES, -np.inf, np.float32)
    for image in range(len(pooled)):
        first, lexes, best_score = starts[image], starts[image + 1] - starts[image], -np.inf
        bounds, neighbours = _neighbours(edges[edge_starts[image] : edge_starts[image + 1]], lexes)
        for place in range(lexes + LANES):
            free[place] = likeness[np.uint64(first + place)] if place < lexes else -np.inf  # also once it is met
        for _ in range(SEEDS):
            seed = argmax(free, lexes)
            if free[seed] == -np.inf:
                break
            frontier[0], priorities[0], free[seed] = seed, 0, -np.inf
            for dim in range(dims):
                work[_REGION, dim] = 0
            waiting, size, numerator, square, diagonal, score = 1, 0, 0.0, 0.0, 0.0, -np.inf
            while waiting:
                top, waiting = argmax(priorities, waiting), waiting - 1
                lex, row = frontier[top], np.uint64(first + frontier[top])
                frontier[top], priorities[top] = frontier[np.uint64(waiting)], priorities[np.uint64(waiting)]
                priorities[np.uint64(waiting)] = -np.inf

                if len(norms):
                    cross = np.float32(0)  # sum_R G_ij
                    for place in range(size):
                        low, high = np.int64(min(lex, region[place])), np.int64(max(lex, region[place]))
                        entry = cosine_starts[image] + low * (2 * lexes - low - 1) // 2 + high - low - 1
                        cross += np.float32(cosines[entry]) * norms[first + region[place]]
                    own, cross = norms[row] * norms[row], cross * norms[row] / np.float32(127)
                else:
                    _decode(codes, exact, row, scales[row], bits, work)
                    owns = crosses = splat(np.float32(0))
                    for dim in range(0, dims, LANES):
                        values = load(work, _TRIED, dim)
                        owns, crosses = owns + values * values, crosses + values * load(work, _REGION, dim)
                    own, cross = total(owns), total(crosses)
                grown_square = square + own + 2 * cross
                length = np.sqrt(max(grown_square + size_prior * (diagonal + own), _TINY))
                if numerator + lex_scores[row] <= score * length:
                    continue

                numerator, square, diagonal = numerator + lex_scores[row], grown_square, diagonal + own
                score, region[size], size = numerator / length, lex, size + 1
                if len(norms):
                    _decode(codes, exact, row, scales[row], bits, work)
                for dim in range(0, dims, LANES):
                    store(load(work, _REGION, dim) + load(work, _TRIED, dim), work, _REGION, dim)
                for place in range(bounds[lex], bounds[lex + np.uint32(1)]):
                    other = neighbours[place]
                    frontier[np.uint64(waiting)], priorities[np.uint64(waiting)] = other, free[other]
                    waiting += free[other] > -np.inf
                    free[other] = -np.inf
            if score > best_score:
                best_score, inverse = score, np.float32(1 / np.sqrt(max(square, _TINY)))
                members[first : first + lexes] = False
                for place in range(size):
                    members[first + region[place]] = True
                for dim in range(dims):
                    pooled[image, dim] = work[_REGION, dim] * inverse
    return members, pooled


@inlined
def _decode(codes: np.ndarray, exact: np.ndarray, row: int, scale: np.float32, bits: int, work: np.ndarray) -> None:
    if bits == EXACT:
        for dim in range(exact.shape[1]):
            work[_TRIED, dim] = exact[row, dim]
    else:
        unpack_row(codes, row, scale, bits, work, _TRIED)


@kernel
def _neighbours(edges: np.ndarray, lexes: int) -> tuple[np.ndarray, np.ndarray]:
    """Lex i touches neighbours[bounds[i] : bounds[i + 1]]."""
    bounds, neighbours, one = np.zeros(lexes + 1, np.uint32), np.empty(2 * len(edges), np.uint16), np.uint32(1)
    for edge in range(len(edges)):
        bounds[edges[edge, 0]] += one
        bounds[edges[edge, 1]] += one
    for lex in range(lexes):
        bounds[lex + 1] += bounds[lex]
    for edge in range(len(edges)):
        for end in range(2):
            bounds[edges[edge, end]] -= one
            neighbours[bounds[edges[edge, end]]] = edges[edge, 1 - end]
    return bounds, neighbours
