"""Ward's agglomeration of neighbours: always merge the adjacent pair that adds the least squared error."""

import numpy as np

from codemaps.core.kernel import kernel
from codemaps.core.simd import LANES, argmax, bits, load, lowest_bit


def ward_merges(means: np.ndarray, sizes: np.ndarray, edges: np.ndarray, count: int = 1) -> np.ndarray:
    """(merges, 2) pairs (kept, absorbed), in order, until `count` groups or no edges are left.

    `means` is (n, D), `sizes` (n,) and `edges` (E, 2). A group goes by its lowest member, so kept < absorbed.
    """
    first, second = (np.array(ends, np.int32) for ends in np.sort(edges, axis=1).T)
    return _merges(np.array(means, np.float32, order="C"), np.array(sizes, np.float32), first, second, count)


def ward_groups(means: np.ndarray, sizes: np.ndarray, edges: np.ndarray, count: int) -> np.ndarray:
    """(n,) the group of each item, numbered from 0 in order of first appearance."""
    return groups_after(ward_merges(means, sizes, edges, count), len(means))


@kernel
def groups_after(merges: np.ndarray, items: int) -> np.ndarray:
    """(items,) the group of each item after the given merges, such as the first few of `ward_merges`."""
    groups = np.arange(items)
    for merge in range(len(merges)):
        groups[merges[merge, 1]] = merges[merge, 0]
    found = 0
    for item in range(items):
        if groups[item] == item:
            groups[item] = found
            found += 1
        else:
            groups[item] = groups[groups[item]]
    return groups


@kernel
def _cost(means: np.ndarray, sizes: np.ndarray, first: int, second: int) -> np.float32:
    distance = np.float32(0)
    for dim in range(means.shape[1]):
        gap = means[first, dim] - means[second, dim]
        distance += gap * gap
    return distance * sizes[first] * sizes[second] / (sizes[first] + sizes[second])


@kernel
def _merges(means: np.ndarray, sizes: np.ndarray, first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    live = len(first)
    gains = np.full(live + LANES, -np.inf, np.float32)  # the costs, negated
    for edge in range(live):
        gains[edge] = -_cost(means, sizes, first[edge], second[edge])
    merges = np.empty((max(len(means) - count, 0), 2), np.int64)
    met = np.full(len(means), -1)  # the last step at which a neighbour's edge to the new group was kept
    touching = np.empty(live + LANES, np.int64)
    for step in range(len(merges)):
        if live == 0:
            return merges[:step]
        best = argmax(gains, live)
        kept, absorbed = first[best], second[best]
        merges[step, 0], merges[step, 1] = kept, absorbed
        sizes[kept] += sizes[absorbed]
        share = sizes[absorbed] / sizes[kept]
        for dim in range(means.shape[1]):
            means[kept, dim] += share * (means[absorbed, dim] - means[kept, dim])

        met[kept] = met[absorbed] = step
        for edge in touching[: _list_edges(first[:live], second[:live], kept, absorbed, touching)][::-1]:
            other = second[edge] if first[edge] in (kept, absorbed) else first[edge]
            if met[other] == step:
                live -= 1
                first[edge], second[edge], gains[edge] = first[live], second[live], gains[live]
                gains[live] = -np.inf
            else:
                met[other] = step
                first[edge], second[edge] = min(kept, other), max(kept, other)
                gains[edge] = -_cost(means, sizes, kept, other)
    return merges


@kernel
def _list_edges(first: np.ndarray, second: np.ndarray, one: int, other: int, edges: np.ndarray) -> int:
    """Write the edges that end in either of two groups to `edges`, in order, and count them."""
    count = 0
    for start in range(0, len(first), LANES):
        low, high = load(first, start), load(second, start)
        found = bits(low == one) | bits(low == other) | bits(high == one) | bits(high == other)
        while found:
            edges[count] = start + lowest_bit(found)
            count, found = count + (edges[count] < len(first)), found & found - 1
    return count
