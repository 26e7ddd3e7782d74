"""From descriptors to sparse posteriors in one pass, a few patches at a time, which stay in the nearest cache."""

import numpy as np

from codemaps.core.kernel import kernel
from codemaps.core.products import add_products, aligned_zeros
from codemaps.core.simd import LANES, bits, largest, load, load_whole, lowest_bit, maximum, splat, store

_FEW = 32
_LOWEST_LOGIT = -1e37


@kernel
def assign_words(
    values: np.ndarray,
    offsets: np.ndarray,
    starts: np.ndarray,
    gains: np.ndarray,
    basis: np.ndarray,
    shift: np.ndarray,
    odd: np.ndarray,
    densities: np.ndarray,
    bias: np.ndarray,
    reach: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The fields of `Assigned`, from those of `Descriptors`. `basis` and `densities` are packed.

    A point x is descriptor @ basis + shift, with its `odd` coordinates negated if the first of them is negative.
    Its logits are [x, x^2] @ densities + bias, and the softmax is over those within `reach` of the best.
    """
    count, dims, room = len(starts), len(shift), len(starts) * len(bias)
    points, pivot, stop = np.empty((count, dims), np.float32), np.argmax(odd), np.int64(0)
    patches, words, gammas = np.empty(room, np.int32), np.empty(room, np.uint16), np.empty(room, np.float32)
    projected, logits = aligned_zeros(_FEW, dims), aligned_zeros(_FEW, len(bias))
    powers, all_rows = np.empty((_FEW, 2, dims), np.float32), np.arange(_FEW).astype(np.uint64)
    power_starts, power_offsets = np.arange(_FEW) * 2 * dims, np.arange(2 * dims)[: densities.shape[1]]
    for first in range(0, count, _FEW):
        rows = all_rows[: count - first]
        projected.fill(0)
        add_products(projected, rows, values, starts[first:], offsets, basis)
        for row in range(len(rows)):
            gain = gains[first + row]
            flip = np.float32(2 * (projected[row, pivot] * gain + shift[pivot] < 0))
            for dim in range(0, dims, LANES):
                x = (load_whole(projected, row, dim) * gain + load(shift, dim)) * (1 - flip * load(odd, dim))
                store(x, points, first + row, dim)
                store(x, powers, row, 0, dim)
                store(x * x, powers, row, 1, dim)
        _fill_rows(logits, bias)
        add_products(logits, rows, powers.reshape(-1), power_starts, power_offsets, densities)
        stop = _list_likely(logits[: len(rows)], reach, first, patches, words, gammas, stop)
    _normalise(patches[:stop], gammas[:stop], count)
    return points, patches[:stop], words[:stop], gammas[:stop]


@kernel
def _fill_rows(rows: np.ndarray, values: np.ndarray) -> None:
    for column in range(0, len(values), LANES):
        some = load(values, column)
        for row in range(len(rows)):
            store(some, rows, row, column)


@kernel
def _list_likely(
    logits: np.ndarray, reach: float, first: int, patches: np.ndarray, words: np.ndarray, gaps: np.ndarray, stop: int
) -> int:
    """From `stop` on, list the words within `reach` of their patch's best logit, and their gaps. Returns the end."""
    count, size = logits.shape
    bests, masks = np.empty(count, np.float32), np.zeros((count, -(-size // 64)), np.int64)
    for row in range(count):
        tops = splat(np.float32(_LOWEST_LOGIT))
        for word in range(0, size, LANES):
            tops = maximum(load_whole(logits, row, word), tops)
        bests[row] = largest(tops)
    # Few words pass, so they are marked in bit masks, which takes no branch, and only those are visited.
    for word in range(0, size, LANES):
        for row in range(count):
            passed = bits(load_whole(logits, row, word) >= bests[row] - np.float32(reach))
            masks[row, word // 64] |= passed << word % 64
    for row in range(count):
        for part in range(masks.shape[1]):
            likely = masks[row, part]
            while likely:
                at, chosen = np.uint64(stop), np.uint64(64 * part + lowest_bit(likely))
                patches[at], words[at], gaps[at] = first + row, chosen, logits[row, chosen] - bests[row]
                likely, stop = likely & likely - 1, stop + 1
    return stop


@kernel
def _normalise(patches: np.ndarray, gammas: np.ndarray, count: int) -> None:
    """A softmax over each patch's entries, in place."""
    totals = np.zeros(count, np.float32)
    for entry in range(len(gammas)):
        gammas[entry] = np.exp(gammas[entry])
        totals[np.uint32(patches[entry])] += gammas[entry]
    for entry in range(len(gammas)):
        gammas[entry] /= totals[np.uint32(patches[entry])]
