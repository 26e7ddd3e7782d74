"""Lex scores straight from packed codes, for many images at once."""

from itertools import pairwise, starmap
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from codemaps.classify.running import batches
from codemaps.core.bases import in_basis
from codemaps.core.codemap import region_norms
from codemaps.core.kernel import kernel
from codemaps.core.packed import PackedCodemaps
from codemaps.core.quantiser import dequantise

if TYPE_CHECKING:
    from codemaps.collection import Collection

_BLOCK_VALUES = 2**16  # decoded at a time, so that they are still in the cache when they are multiplied
_TINY = np.float32(1e-15)


class Scored(NamedTuple):
    lex_scores: np.ndarray  # (L, classes): w.h_i
    lex_norms: np.ndarray  # (L,): |h_i|, never 0
    pooled: np.ndarray  # (m, D): each whole image's l2-normalised encoding, as `Codemap.pool` gives it


def score_lexes(packed: PackedCodemaps, weights: np.ndarray) -> Scored:
    """For (classes, D) float32 weights."""
    lexes, columns = len(packed.codes), np.ascontiguousarray(weights.T)
    scores, norms = np.empty((lexes, len(weights)), np.float32), np.empty(lexes, np.float32)
    sums, owners = np.zeros((len(packed), packed.columns), np.float32), image_of_lexes(packed.starts)
    step = max(_BLOCK_VALUES // packed.columns, len(weights), 64)
    # Each image has its own basis, into which the weights are turned; without bases, images share blocks.
    cuts = packed.starts.tolist() if packed.bases.rank else [*range(0, lexes, step), lexes]
    for number, block in enumerate(starmap(slice, pairwise(cuts))):
        rows = dequantise(packed.codes[block], packed.scales[block], packed.bits, packed.columns)
        np.matmul(rows, in_basis(packed.bases, number, columns), out=scores[block])
        _add_moments(rows, owners[block], norms[block], sums)
    sums = packed.bases.lift(sums) if packed.bases.rank else sums
    if len(packed.norms):
        image_norms = _stored_image_norms(packed.starts, packed.norms, packed.cosine_starts, packed.cosines)
    else:
        image_norms = np.linalg.norm(sums, axis=1)
    return Scored(scores, norms, sums / np.maximum(image_norms, _TINY)[:, None])


def best_lex_scores(collection: "Collection", ids: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`peak_scores` of indexed images."""
    stored = map(collection.snapshot.read, batches(collection, ids, len(weights)))
    return np.concatenate([peak_scores(*score_lexes(packed, weights)[:2], packed.starts) for packed in stored])


def region_lengths(members: np.ndarray, encodings: np.ndarray, stored_gram: np.ndarray | None) -> np.ndarray:
    """(R,) norms by the Gram matrix, or by summing where deriving it would cost more, as for a tiled scan."""
    if stored_gram is not None:
        return region_norms(members, stored_gram)
    if len(members) > len(encodings):
        return region_norms(members, encodings @ encodings.T)
    return np.maximum(np.linalg.norm(members @ encodings, axis=1), _TINY)


def image_of_lexes(starts: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


@kernel
def peak_scores(lex_scores: np.ndarray, lex_norms: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """(m, classes): the l2-normalised score of each image's best lex."""
    peaks = np.full((len(starts) - 1, lex_scores.shape[1]), -np.inf, np.float32)
    for image in range(len(peaks)):
        peak = peaks[image]
        for lex in range(starts[image], starts[image + 1]):
            row, inverse = lex_scores[lex], np.float32(1) / lex_norms[lex]
            for column in range(len(peak)):
                score = row[column] * inverse
                peak[column] = score if score > peak[column] else peak[column]
    return peaks


@kernel
def best_columns(
    lex_scores: np.ndarray, lex_norms: np.ndarray, starts: np.ndarray, bias: np.ndarray, floors: np.ndarray
) -> np.ndarray:
    """(L,) int16: each lex's best class among those for which it passes its image's (m, classes) floor, or -1."""
    labels = np.full(len(lex_scores), -1, np.int16)
    for image in range(len(floors)):
        floor = floors[image]
        columns = np.flatnonzero(floor < np.inf)
        for lex in range(starts[image], starts[image + 1]):
            best, inverse = -np.inf, np.float32(1) / lex_norms[lex]
            for column in columns:
                score = lex_scores[lex, column] * inverse + bias[column]
                if score > best and score > floor[column]:
                    best, labels[lex] = score, column
    return labels


@kernel
def _add_moments(encodings: np.ndarray, owners: np.ndarray, norms: np.ndarray, sums: np.ndarray) -> None:
    for lex in range(len(encodings)):
        row, total, energy = encodings[lex], sums[owners[lex]], np.float32(0)
        for dim in range(len(row)):
            total[dim] += row[dim]
            energy += row[dim] * row[dim]
        norms[lex] = max(np.sqrt(energy), _TINY)


@kernel
def _stored_image_norms(
    starts: np.ndarray, norms: np.ndarray, cosine_starts: np.ndarray, cosines: np.ndarray
) -> np.ndarray:
    """The root of the sum of each stored Gram matrix."""
    roots = np.empty(len(starts) - 1, np.float32)
    for image in range(len(roots)):
        total, at = 0.0, cosine_starts[image]
        for lex in range(starts[image], starts[image + 1]):
            later = norms[lex + 1 : starts[image + 1]]
            row, shared = cosines[at : at + len(later)], np.float32(0)
            for other in range(len(later)):
                shared += np.float32(row[other]) * later[other]
            total += norms[lex] * (norms[lex] + shared * 2 / 127)
            at += len(later)
        roots[image] = np.sqrt(max(total, 0.0))
    return roots
