import numpy as np
import pytest

from codemaps.core.runs import Runs


@pytest.mark.parametrize("dtype", [np.uint16, np.int32])
@pytest.mark.parametrize("shape", [(1, 1), (1, 70), (9, 1), (5, 16), (4, 17), (3, 65), (6, 200)])
@pytest.mark.parametrize("changes", [0, 0.1, 1])
def test_runs_equal_a_naive_scan_and_paint_their_map_again(shape, dtype, changes):
    labels = ((np.random.default_rng(0).random(shape) < changes).cumsum(axis=1) % 3).astype(dtype)
    firsts = np.diff(labels.astype(int), prepend=-1) != 0
    runs, ids = Runs.of(labels), firsts.cumsum().reshape(shape) - 1
    assert runs.starts.tolist() == [*np.flatnonzero(firsts), labels.size]
    assert runs.rows.tolist() == np.nonzero(firsts)[0].tolist()
    np.testing.assert_array_equal(runs.painted(runs.labels.astype(dtype)), labels)
    sides = [(ids[:, :-1], ids[:, 1:]), (ids[:-1], ids[1:])]
    pairs = {(a, b) for one, other in sides for a, b in zip(one.flat, other.flat, strict=True) if a != b}
    assert sorted(map(tuple, runs.touching())) == sorted(pairs)
