"""MAP-adapted Gaussian mixtures, and the one-to-one probability product kernel (Liu and Perronnin, CVPR 2008)."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from codemaps.core.kernel import kernel
from codemaps.encoders.codebook import Assigned, Codebook
from codemaps.encoders.statistics import add_codes


class Mixture(NamedTuple):
    """One mixture, or many along a leading axis."""

    weights: np.ndarray  # (K,)
    means: np.ndarray  # (K, d)
    deviations: np.ndarray  # (K, d)


def adapt(assigned: Assigned, book: Codebook, relevance: float) -> Mixture:
    """One MAP step from the universal mixture, with `relevance` as tau.

    Each Gaussian is given in the units of its universal one, where that has mean 0 and deviation 1. Otherwise the
    narrowest Gaussian alone would decide the kernel at rho = 1.
    """
    words, dims = book.means.shape
    counts, sums = np.zeros((words, 1), np.float32), np.zeros((words, 2 * dims), np.float32)
    for blocks in (counts, sums):
        add_codes(blocks, assigned.words.astype(np.int64), assigned, book)
    counts += relevance
    sums *= np.sqrt(book.weights)[:, None] / counts
    means = sums[:, :dims]
    variances = 1 + 2**0.5 * sums[:, dims:] - means**2
    return Mixture(counts[:, 0] / counts.sum(), means.copy(), np.sqrt(np.maximum(variances, 1e-6)))


def stack(mixtures: Iterable[Mixture]) -> Mixture:
    return Mixture(*map(np.stack, zip(*mixtures, strict=True)))


def product_kernel(some: Mixture, others: Mixture, rho: float, *, normalise: bool = False) -> np.ndarray:
    """(m, n) sum_i integral (alpha_i p_i)^rho (beta_i q_i)^rho, between stacks of m and of n mixtures.

    That is the kernel of the whole mixtures wherever only matching Gaussians overlap.
    """
    masses, other_masses = (_masses(mixtures, rho, normalise) for mixtures in (some, others))
    rows = zip(masses, some.means, some.deviations, strict=True)
    return np.array([(_overlaps(*gaussians, *others[1:], rho) * other_masses) @ mass for mass, *gaussians in rows])


def _masses(mixtures: Mixture, rho: float, normalise: bool) -> np.ndarray:
    """(n, K): the root of each weighted Gaussian's kernel with itself."""
    logs = (0.5 - rho) * np.log((2 * np.pi) ** 0.5 * mixtures.deviations) - float(np.log(2 * rho)) / 4
    masses = mixtures.weights**rho * np.exp(logs.sum(axis=-1, dtype=np.float64))
    return masses / np.linalg.norm(masses, axis=1, keepdims=True) if normalise else masses


@kernel
def _overlaps(
    means: np.ndarray, deviations: np.ndarray, other_means: np.ndarray, other_deviations: np.ndarray, rho: float
) -> np.ndarray:
    """(n, K): the integral for each pair of Gaussians, over the root of those of each with itself."""
    count, words, dims = other_means.shape
    overlaps = np.empty((count, words), np.float32)
    for other in range(count):
        for word in range(words):
            likeness, distance = np.float32(1), np.float32(0)
            for dim in range(dims):
                first, second = deviations[word, dim], other_deviations[other, word, dim]
                inverse = np.float32(1) / (first * first + second * second)
                likeness *= np.float32(2) * first * second * inverse
                distance += (means[word, dim] - other_means[other, word, dim]) ** 2 * inverse
            overlaps[other, word] = np.sqrt(likeness) * np.exp(np.float32(-rho / 2) * distance)
    return overlaps
