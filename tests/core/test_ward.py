import numpy as np
import pytest

from codemaps.core.lattice import Lattice
from codemaps.core.ward import groups_after, ward_groups, ward_merges


def naive_groups(means, sizes, edges, count):
    groups = np.arange(len(means))

    def error(members):
        centre = np.average(means[members], axis=0, weights=sizes[members])
        return sizes[members] @ ((means[members] - centre) ** 2).sum(axis=1)

    while len(set(groups)) > count:
        pairs = {tuple(sorted(pair)) for pair in groups[edges] if pair[0] != pair[1]}
        low, high = min(pairs, key=lambda p: error(np.isin(groups, p)) - error(groups == p[0]) - error(groups == p[1]))
        groups[groups == high] = low
    return np.unique(groups, return_inverse=True)[1]


@pytest.mark.parametrize("seed", range(5))
def test_groups_equal_those_of_the_definition(seed):
    rng = np.random.default_rng(seed)
    means, sizes, edges = rng.normal(size=(30, 5)), rng.uniform(1, 9, 30), Lattice.grid(5, 6, 5, 6).edges
    count = int(rng.integers(1, 30))
    expected = naive_groups(means, sizes, edges, count)
    np.testing.assert_array_equal(ward_groups(means, sizes, edges, count), expected)
    np.testing.assert_array_equal(groups_after(ward_merges(means, sizes, edges)[: 30 - count], 30), expected)


def test_items_that_no_edge_joins_stay_apart():
    assert ward_groups(np.zeros((4, 2)), np.ones(4), np.array([[2, 0]]), 1).tolist() == [0, 1, 0, 2]
    assert ward_groups(np.zeros((1, 2)), np.ones(1), np.empty((0, 2), int), 5).tolist() == [0]
