import numpy as np
import pytest

from codemaps.core.lattice import Lattice
from codemaps.core.pooling import max_scores, pyramid_regions
from codemaps.encoders.base import shared_grid
from codemaps.errors import InputError


@pytest.mark.parametrize("lexes", [12, 50, 170, 400])
@pytest.mark.parametrize("shape", [(60, 90), (333, 217)])
def test_the_shared_grid_holds_the_pyramid_exactly(lexes, shape):
    lattice = Lattice.grid(*shape, *shared_grid(lexes))
    levels = [(1, 1), (2, 2), (3, 1)]
    cells = [Lattice.grid(*shape, *level).labels == cell for level in levels for cell in range(level[0] * level[1])]
    assert np.array_equal(pyramid_regions(lattice)[:, lattice.labels], cells)


def test_max_scores_equal_scoring_the_max_pooled_region():
    random = np.random.default_rng(0)
    encodings, weights, regions = random.random((9, 30)), random.random((4, 30)), random.random((6, 9)) < 0.5
    naive = [(encodings[region].max(axis=0, initial=0) * weights).max(axis=1) for region in regions]
    np.testing.assert_allclose(max_scores(encodings, weights, regions), naive, rtol=1e-6)


def test_max_scores_refuse_negative_weights():
    with pytest.raises(InputError, match="condition 2"):
        max_scores(np.ones((2, 3)), [1, -1, 1], [True, True])
