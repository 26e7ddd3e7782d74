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
    lex_scores = _score_lexes(packed, direction)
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
        (packed.codes, packed.scales, packed.bits, packed.dims),
        (packed.norms, packed.cosines),
        float(size_prior),
    )
    return Grown(score_pooled(pooled, direction), members, pooled)


def score_pooled(pooled: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Row by row, so that a score is the same in any batch. A rounded Gram matrix can overshoot 1."""
    return np.minimum(np.einsum("ij,j->i", pooled, direction.astype(np.float32)), 1)


def _score_lexes(packed: PackedCodemaps, direction: np.ndarray) -> np.ndarray:
    """w.h_i for every lex, with w rounded to 8 bits or more. These only steer the growing."""
    direction = np.asarray(direction, np.float32)
    if packed.bits == EXACT:
        return packed.codes.view(np.float32) @ direction
    # Masking a byte leaves a level times 2**shift, which the weights undo. Planes are read four at a time.
    top, width, planes = 2**packed.bits - 1, packed.codes.shape[1], 8 // packed.bits
    shifts = (np.arange(max(planes, 4)) % planes * packed.bits)[:, None]
    padded = np.zeros((len(shifts), width), np.float32)
    padded.ravel()[: packed.dims] = direction
    sizes = np.abs(direction)
    step = float(max(sizes.max() / 32_000, sizes.sum() * top / 2**30, _TINY))
    weights = np.rint(padded / (step * (1 << shifts))).astype(np.int16)
    dots = _masked_dots(packed.codes, (top << shifts).astype(np.uint8).ravel(), weights)
    return (dots - np.float32((weights * (1 << shifts)).sum() * top / 2)) * packed.scales * np.float32(step)


@kernel
def _masked_dots(codes: np.ndarray, masks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The casts keep every product 16 bits by 16, which is twice as fast as floats."""
    dots = np.empty(len(codes), np.float32)
    for lex in range(len(codes)):
        total = np.int32(0)
        for plane in range(0, len(masks), 4):
            m0, m1, m2, m3 = masks[plane], masks[plane + 1], masks[plane + 2], masks[plane + 3]
            for byte in range(codes.shape[1]):
                code = codes[lex, byte]
                total = np.int32(
                    total
                    + np.int32(np.uint8(code & m0)) * np.int32(weights[plane, byte])
                    + np.int32(np.uint8(code & m1)) * np.int32(weights[plane + 1, byte])
                    + np.int32(np.uint8(code & m2)) * np.int32(weights[plane + 2, byte])
                    + np.int32(np.uint8(code & m3)) * np.int32(weights[plane + 3, byte])
                )
        dots[lex] = total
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
