"""A visual vocabulary: PCA, then a mixture of diagonal Gaussians, to whose words patches are sparsely assigned."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from codemaps.core.kernel import kernel
from codemaps.encoders.descriptors import Patches

_BATCH = 1024  # patches at a time, so that every intermediate array stays in the cache
_ITERATIONS = 20
_VARIANCE_FLOOR = 1e-3  # of the mean variance: flat patches would otherwise collapse a Gaussian
_JITTER = 1e-3
_BITS = np.uint32(1) << np.arange(32, dtype=np.uint32)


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
        points = sample @ basis
        _features(points, centre @ basis, odd, dims)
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

    def assign(self, descriptors: np.ndarray, cutoff: float) -> Assigned:
        """Keep the words whose posterior is at least `cutoff` times the best one's: 1 is hard assignment, 0 exact."""
        points = descriptors @ self.basis
        matrix, bias, shift = self._log_density
        logits = _features(points, shift, self.odd, len(matrix)) @ matrix
        return Assigned(points, *_posteriors(logits, bias, -np.log(cutoff) if cutoff else np.inf))

    def batches(self, patches: Patches, order: np.ndarray, cutoff: float) -> Iterator[tuple[slice, Assigned]]:
        """Assign the patches listed in `order`, a slice of it at a time."""
        for start in range(0, len(order), _BATCH):
            batch = slice(start, start + _BATCH)
            yield batch, self.assign(patches.descriptors(order[batch]), cutoff)

    @cached_property
    def _log_density(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """log w_k N(x | k) = [x, x^2] @ matrix + bias, up to what all words share. x is descriptor @ basis - shift."""
        means, variances = self.means.astype(np.float64), self.variances.astype(np.float64)
        shared = (variances == variances[0]).all()
        matrix = means / variances if shared else np.hstack([means / variances, -0.5 / variances])
        bias = np.log(self.weights) - (means**2 / variances + np.log(variances)).sum(axis=1) / 2
        return np.ascontiguousarray(matrix.T, np.float32), bias.astype(np.float32), self.centre @ self.basis


def _principal_axes(sample: np.ndarray, dims: int, mirror: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """The centre, the axes and which are odd. Over a sample and its mirror image, each axis is even or odd."""
    order = np.arange(sample.shape[1]) if mirror is None else mirror
    centre = sample.mean(axis=0)
    centre = (centre + centre[order]) / 2
    centred = sample - centre
    scatter = (centred.T @ centred).astype(np.float64)
    basis = np.linalg.eigh(scatter + scatter[order][:, order])[1][:, ::-1][:, :dims].astype(np.float32)
    return centre, basis, ((basis * basis[order]).sum(axis=0) < 0).astype(np.float32)


@kernel
def _features(points: np.ndarray, shift: np.ndarray, odd: np.ndarray, columns: int) -> np.ndarray:
    """Centre `points` in place, mirroring those whose first odd coordinate is negative.

    Returns them followed by their squares, if `columns` has room.
    """
    count, dims = points.shape
    both, pivot = np.empty((count, columns), np.float32), np.argmax(odd)
    for patch in range(count):
        flip = np.float32(2 * (points[patch, pivot] < shift[pivot]))
        for dim in range(dims):
            points[patch, dim] = (points[patch, dim] - shift[dim]) * (np.float32(1) - flip * odd[dim])
            both[patch, dim] = points[patch, dim]
        for dim in range(columns - dims):
            both[patch, np.uint64(dims + dim)] = points[patch, dim] ** 2
    return both


@kernel
def _posteriors(logits: np.ndarray, bias: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A softmax over the words whose logit is within `reach` of the best. Overwrites `logits`."""
    count, size = logits.shape
    patches, stop = np.empty(count * size, np.int32), np.uint64(0)
    words, gammas = np.empty(count * size, np.uint16), np.empty(count * size, np.float32)
    bits = logits.view(np.int32)
    for patch in range(count):
        for word in range(size):
            logits[patch, word] += bias[word]
        # A maximum of floats does not vectorise, but one of integers in the same order does.
        top = np.int32(-(2**31))
        for word in range(size):
            top = max(top, _ordered(bits[patch, word]))
        best = np.int32(_ordered(top)).view(np.float32)
        least, start = best - np.float32(reach), stop
        # Few words pass, so they are marked in a bit mask, which vectorises, and only those are visited.
        for first in range(0, size, 32):
            passed = np.uint32(0)
            for bit in range(min(32, size - first)):
                passes = np.uint32(logits[patch, np.uint64(first + bit)] >= least)
                passed = np.uint32(passed | np.uint32(passes * _BITS[bit]))
            while passed:
                rest = np.uint32(passed & (passed - np.uint32(1)))
                exponent = (np.float32(passed ^ rest).view(np.int32) >> 23) - 127  # of the lowest bit
                words[stop], stop, passed = first + exponent, stop + np.uint64(1), rest
        total = np.float32(0)
        for at in range(start, stop):
            gammas[at] = np.exp(logits[patch, words[at]] - best)
            total += gammas[at]
        for at in range(start, stop):
            patches[at], gammas[at] = patch, gammas[at] / total
    return patches[:stop], words[:stop], gammas[:stop]


@kernel
def _ordered(bits: np.int32) -> np.int32:
    """Map the bits of floats to integers that sort as the floats do. It is its own inverse."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))
