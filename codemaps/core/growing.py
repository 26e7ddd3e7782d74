"""Greedy region growing (section 6.3 of the Codemaps paper), straight from packed codes.

A region R scores sum_R w.h_i / sqrt(sum_RxR G_ij). Trying a lex j needs only sum_R G_ij: a few entries of a stored
Gram matrix, or one dot product with the region's running sum. No Gram matrix is ever built.
"""

from typing import Any, NamedTuple

import numpy as np

from codemaps.core.kernel import kernel
from codemaps.core.packed import PackedCodemaps
from codemaps.core.quantiser import EXACT, unpack_row

SEEDS = 3
SIZE_PRIOR = 0.4
_TINY = 1e-30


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
    """w.h_i for every lex, from one w or from each image's own. These only steer the growing."""
    if packed.bits == EXACT:
        return packed.codes.view(np.float32) @ directions[0]
    starts = packed.starts if len(directions) > 1 else packed.starts[[0, -1]]
    return _rounded_dots(packed.codes, packed.scales, packed.bits, starts, directions)


@kernel
def _rounded_dots(
    codes: np.ndarray, scales: np.ndarray, bits: int, starts: np.ndarray, directions: np.ndarray
) -> np.ndarray:
    """With w rounded to 8 bits or more. The casts keep every product 16 bits by 16, twice as fast as floats."""
    top, width, planes = (1 << bits) - 1, codes.shape[1], 8 // bits
    dots, weights = np.empty(len(codes), np.float32), np.zeros((max(planes, 2), width), np.int16)
    for run in range(len(directions)):
        peak, mass, offset = 0.0, 0.0, 0.0
        for value in directions[run]:
            peak, mass = max(peak, abs(value)), mass + abs(value)
        step = max(peak / 32_000, mass * top / 2**30, _TINY)
        for plane in range(planes):  # masking a byte leaves a level times 2**shift, which the weights undo
            values, gain = directions[run, plane * width : (plane + 1) * width], 1 << plane * bits
            for byte in range(len(values)):
                weights[plane, byte] = np.rint(values[byte] / (step * gain))
                offset += weights[plane, byte] * gain * top / 2
        for lex in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
            total = np.int32(0)
            for plane in range(0, planes, 2):
                low, high = np.uint8(top << plane * bits), np.uint8(top << (plane + 1) * bits)
                for byte in range(width):
                    total = np.int32(
                        total
                        + np.int32(np.uint8(codes[lex, byte] & low)) * np.int32(weights[plane, byte])
                        + np.int32(np.uint8(codes[lex, byte] & high)) * np.int32(weights[plane + 1, byte])
                    )
            dots[lex] = (total - offset) * step * scales[lex]
    return dots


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
    row, total = np.empty(codes.shape[1] * 8 // bits, np.float32), np.empty(dims, np.float32)
    for image in range(len(pooled)):
        first, lexes = starts[image], starts[image + 1] - starts[image]
        bounds, neighbours = _neighbours(edges[edge_starts[image] : edge_starts[image + 1]], lexes)
        region, frontier = np.empty(lexes, np.int64), np.empty(lexes, np.int64)
        free, priorities = likeness[first : first + lexes].copy(), np.empty(lexes, np.float32)  # -inf once met
        best_score = -np.inf
        for _ in range(SEEDS):
            seed = 0
            for lex in range(1, lexes):
                if free[lex] > free[seed]:
                    seed = lex
            if free[seed] == -np.inf:
                break
            frontier[0], free[seed] = seed, -np.inf
            for dim in range(dims):
                total[dim] = 0
            waiting, size, numerator, square, diagonal, score = 1, 0, 0.0, 0.0, 0.0, -np.inf
            while waiting:
                top = 0
                for place in range(1, waiting):
                    if priorities[place] > priorities[top]:
                        top = place
                lex, waiting = frontier[top], waiting - 1
                frontier[top], priorities[top] = frontier[waiting], priorities[waiting]

                own: Any = np.float32(0)  # G_jj
                cross: Any = np.float32(0)  # sum_R G_ij
                if len(norms):
                    for place in range(size):
                        low, high = min(lex, region[place]), max(lex, region[place])
                        entry = cosine_starts[image] + low * (2 * lexes - low - 1) // 2 + high - low - 1
                        cross += np.float32(cosines[entry]) * norms[first + region[place]]
                    own, cross = norms[first + lex] * norms[first + lex], cross * norms[first + lex] / np.float32(127)
                else:
                    _decode(codes[first + lex], scales[first + lex], bits, row)
                    for dim in range(dims):
                        own += row[dim] * row[dim]
                        cross += row[dim] * total[dim]
                grown_square = square + own + 2 * cross
                length = np.sqrt(max(grown_square + size_prior * (diagonal + own), _TINY))
                if (numerator + lex_scores[first + lex]) / length <= score:
                    continue

                numerator, square, diagonal = numerator + lex_scores[first + lex], grown_square, diagonal + own
                score, region[size], size = numerator / length, lex, size + 1
                if len(norms):
                    _decode(codes[first + lex], scales[first + lex], bits, row)
                for dim in range(dims):
                    total[dim] += row[dim]
                for place in range(bounds[lex], bounds[lex + 1]):
                    other = neighbours[place]
                    frontier[waiting], priorities[waiting] = other, free[other]
                    waiting += free[other] > -np.inf
                    free[other] = -np.inf
            if score > best_score:
                best_score, inverse = score, np.float32(1 / np.sqrt(max(square, _TINY)))
                for lex in range(lexes):
                    members[first + lex] = False
                for place in range(size):
                    members[first + region[place]] = True
                for dim in range(dims):
                    pooled[image, dim] = total[dim] * inverse
    return members, pooled


@kernel
def _decode(row: np.ndarray, scale: np.float32, bits: int, out: np.ndarray) -> None:
    if bits == EXACT:
        values = row.view(np.float32)
        for dim in range(len(values)):
            out[dim] = values[dim]
    else:
        unpack_row(row, scale, bits, out)


@kernel
def _neighbours(edges: np.ndarray, lexes: int) -> tuple[np.ndarray, np.ndarray]:
    """Lex i touches neighbours[bounds[i] : bounds[i + 1]]."""
    bounds, neighbours = np.zeros(lexes + 2, np.int64), np.empty(2 * len(edges), np.int64)
    for edge in range(len(edges)):
        bounds[edges[edge, 0] + 2] += 1
        bounds[edges[edge, 1] + 2] += 1
    for lex in range(lexes):
        bounds[lex + 2] += bounds[lex + 1]
    for edge in range(len(edges)):
        for end in range(2):
            neighbours[bounds[edges[edge, end] + 1]] = edges[edge, 1 - end]
            bounds[edges[edge, end] + 1] += 1
    return bounds, neighbours
