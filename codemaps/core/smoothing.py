"""Averaging values over the adjacency graph of a lattice."""

import numpy as np

from codemaps.core.kernel import kernel


@kernel
def smooth(values: np.ndarray, edges: np.ndarray, weights: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Average each row of `values` (n, D), at weight `own` (n,), with its neighbours at `weights` (E,); float32."""
    totals, means = own.copy(), np.empty_like(values)
    for edge in range(len(edges)):
        totals[edges[edge, 0]] += weights[edge]
        totals[edges[edge, 1]] += weights[edge]
    for item in range(len(values)):
        share = own[item] / totals[item]
        for dim in range(values.shape[1]):
            means[item, dim] = share * values[item, dim]
    for edge in range(len(edges)):
        for end in range(2):
            item, other = edges[edge, end], edges[edge, 1 - end]
            mean, value, share = means[item], values[other], weights[edge] / totals[item]
            for dim in range(len(mean)):
                mean[dim] += share * value[dim]
    return means
