"""A visual vocabulary: PCA, then a mixture of diagonal Gaussians, to whose words patches are sparsely assigned."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from codemaps.core.products import pack
from codemaps.core.simd import LANES
from codemaps.encoders.descriptors import Descriptors
from codemaps.encoders.posteriors import assign_words

_ITERATIONS = 20
_VARIANCE_FLOOR = 1e-3  # of the mean variance: flat patches would otherwise collapse a Gaussian
_JITTER = 1e-3
_ANY_REACH = 1e30  # finite, so that it never reaches an impossible word


class Assigned(NamedTuple):
    """A sparse matrix of posteriors: patch patches[e] belongs to word words[e] with the probability gammas[e]."""

    points: np.ndarray  # (n, d) float32 reduced descriptors
    patches: np.ndarray
    words: np.ndarray
    gammas: np.ndarray


@dataclass(frozen=True, eq=False)
class Codebook:
    centre: np.ndarray  # (D,)
    basis: np.ndarray  # (D, d)
    odd: np.ndarray  # (d,) 1 where mirroring a patch negates the coordinate; all 0 if mirror images are told apart
    weights: np.ndarray  # (K,)
    means: np.ndarray  # (K, d)
    variances: np.ndarray  # (K, d)

    @classmethod
    def fit(
        cls, descriptors: np.ndarray, dims: int, words: int, *, spherical: bool, mirror: np.ndarray | None, seed: int
    ) -> "Codebook":
        """Fit by EM, or by k-means if `spherical`. Few or identical descriptors are spread out with a little noise.

        With `mirror`, the permutation that mirrors a descriptor, a patch and its mirror image get the same code.
        """
        from sklearn.cluster import KMeans
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import GaussianMixture

        random = np.random.default_rng(seed)
        sample = np.resize(descriptors, (max(len(descriptors), 4 * words), descriptors.shape[1]))
        sample = sample + _JITTER * random.standard_normal(sample.shape, np.float32)
        centre, basis, odd = _principal_axes(sample, dims, mirror)
        points = sample @ basis - centre @ basis
        points[points[:, odd.argmax()] < 0] *= 1 - 2 * odd
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            clusters = KMeans(words, init="random", n_init=1, max_iter=_ITERATIONS, random_state=seed).fit(points)
            weights, means = np.full(words, 1 / words), clusters.cluster_centers_
            floor = _VARIANCE_FLOOR * float(points.var(axis=0).mean())
            variances = np.full(means.shape, clusters.inertia_ / points.size + floor)
            if not spherical:
                mixture = GaussianMixture(
                    words,
                    covariance_type="diag",
                    reg_covar=floor,
                    max_iter=_ITERATIONS,
                    tol=0.02,
                    weights_init=weights,
                    means_init=means,
                    precisions_init=1 / variances,
                    random_state=seed,
                ).fit(points.astype(np.float64))
                weights, means, variances = mixture.weights_, mixture.means_, mixture.covariances_
                weights = np.maximum(weights, 1 / len(points))  # the gradients divide by them
        return cls(*(np.ascontiguousarray(a, np.float32) for a in (centre, basis, odd, weights, means, variances)))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], prefix: str) -> "Codebook":
        return cls(*(np.array(arrays[f"{prefix}_{field.name}"], np.float32) for field in fields(cls)))

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        return {f"{prefix}_{field.name}": getattr(self, field.name) for field in fields(self)}

    @cached_property
    def precisions(self) -> np.ndarray:
        """(K, d): 1 / sigma."""
        return 1 / np.sqrt(self.variances)

    def assign(self, descriptors: np.ndarray | Descriptors, cutoff: float) -> Assigned:
        """Keep the words whose posterior is at least `cutoff` times the best one's: 1 is hard assignment, 0 exact."""
        reach = -math.log(cutoff) if cutoff else _ANY_REACH
        in_place = descriptors if isinstance(descriptors, Descriptors) else Descriptors.of(descriptors)
        return Assigned(*assign_words(*in_place, *self._projection, self.odd, *self._log_density, reach))

    @cached_property
    def _projection(self) -> tuple[np.ndarray, np.ndarray]:
        """x = descriptor @ matrix + bias, before mirroring."""
        return pack(self.basis), -self.centre @ self.basis

    @cached_property
    def _log_density(self) -> tuple[np.ndarray, np.ndarray]:
        """log w_k N(x | k) = [x, x^2] @ matrix + bias, up to what all words share. Impossible words fill the lanes."""
        means, variances = self.means.astype(np.float64), self.variances.astype(np.float64)
        shared = (variances == variances[0]).all()
        matrix = means / variances if shared else np.hstack([means / variances, -0.5 / variances])
        bias = np.log(self.weights) - (means**2 / variances + np.log(variances)).sum(axis=1) / 2
        return pack(matrix.T), np.pad(bias.astype(np.float32), (0, -len(bias) % LANES), constant_values=-np.inf)


def _principal_axes(sample: np.ndarray, dims: int, mirror: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """The centre, the axes and which are odd. Over a sample and its mirror image, each axis is even or odd."""
    order = np.arange(sample.shape[1]) if mirror is None else mirror
    centre = sample.mean(axis=0)
    centre = (centre + centre[order]) / 2
    centred = sample - centre
    scatter = (centred.T @ centred).astype(np.float64)
    basis = np.linalg.eigh(scatter + scatter[order][:, order])[1][:, ::-1][:, :dims].astype(np.float32)
    return centre, basis, ((basis * basis[order]).sum(axis=0) < 0).astype(np.float32)
