import numpy as np

from codemaps.core.lattice import Lattice
from codemaps.core.smoothing import smooth


def test_smoothing_equals_the_row_normalised_matrix():
    rng = np.random.default_rng(0)
    edges = Lattice.grid(4, 5, 4, 5).edges
    values, weights, own = (rng.random(shape, np.float32) for shape in ((20, 7), len(edges), 20))
    matrix = np.diag(own)
    matrix[edges[:, 0], edges[:, 1]] = matrix[edges[:, 1], edges[:, 0]] = weights
    expected = matrix @ values / matrix.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(smooth(values, edges, weights, own), expected, rtol=1e-5)
