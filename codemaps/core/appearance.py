"""What the examples of a search say the object looks like, and what it does not."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_INSIDE_LOOKS, _OUTSIDE_LOOKS = 8, 16
_RIDGE = 0.02
_RIDGE_STEPS = 6


class Lexes(NamedTuple):
    """One image's lexes, as completion sees them."""

    units: np.ndarray  # (n, D) float32: encodings of unit length
    lengths: np.ndarray  # (n,) float32: their lengths before
    areas: np.ndarray  # (n,) float32: shares of the image
    edges: np.ndarray  # (E, 2) uint16

    @classmethod
    def of(cls, encodings: np.ndarray, areas: np.ndarray, edges: np.ndarray) -> "Lexes":
        lengths = np.sqrt(np.einsum("ij,ij->i", encodings, encodings))
        return cls(encodings * (1 / np.maximum(lengths, np.float32(1e-20)))[:, None], lengths, areas, edges)

    def pool(self, shares: np.ndarray) -> np.ndarray:
        """The unit encoding of a region that holds the given share of each lex."""
        return unit((shares * self.lengths).astype(np.float32) @ self.units)


class Marked(NamedTuple):
    """An example. A lex may be neither inside nor outside, where the mark says nothing about it."""

    lexes: Lexes
    inside: np.ndarray  # (n,) float32: the share of each lex that is the object
    outside: np.ndarray  # (n,) float32: the share that is known not to be


class Appearance(NamedTuple):
    direction: np.ndarray  # (D,) of unit length: regions are grown towards it
    weights: np.ndarray  # (D,) and bias: a ridge classifier of lexes, 1 inside and -1 outside
    bias: float
    inside: np.ndarray  # (looks, D) of unit length: typical lexes of the object
    outside: np.ndarray  # and of everything else; none if the examples show nothing else
    area: float  # the object's typical share of an image


def learn_appearance(positives: Sequence[Marked], negatives: Sequence[Marked] = ()) -> Appearance:
    """The `inside` of a negative is a region that the user rejected."""
    pooled = np.array([example.lexes.pool(example.inside) for example in positives])
    direction = unit(pooled.mean(axis=0))
    if negatives:
        rejected = np.array([example.lexes.pool(example.inside) for example in negatives])
        direction = unit(direction - 0.3 * rejected.mean(axis=0))
    examples = [*positives, *negatives]
    units = np.concatenate([example.lexes.units for example in examples])
    inside = [_shares(example.inside, example) for example in positives]
    outside = [_shares(example.outside, example) for example in positives]
    inside += [np.zeros_like(example.inside) for example in negatives]
    outside += [_shares(example.inside, example) for example in negatives]
    pro, contra = _total_of_one(np.concatenate(inside)), _total_of_one(np.concatenate(outside))
    is_inside = np.concatenate([e.inside >= min(0.5, e.inside.max()) for e in examples]) & (pro > 0)
    is_outside = np.concatenate([e.outside > 0.8 for e in positives] + [e.inside > 0.8 for e in negatives])
    is_outside &= ~is_inside
    area = np.exp(np.mean([np.log(example.inside @ example.lexes.areas) for example in positives]))
    return Appearance(
        direction,
        *_ridge(units, pro, contra),
        typical_looks(units[is_inside], pro[is_inside], _INSIDE_LOOKS),
        typical_looks(units[is_outside], contra[is_outside], _OUTSIDE_LOOKS),
        float(area),
    )


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.sqrt(np.einsum("...i,...i", vectors, vectors)), 1e-20)[..., None]


def _shares(marks: np.ndarray, example: Marked) -> np.ndarray:
    return _total_of_one(marks * example.lexes.areas)


def _total_of_one(weights: np.ndarray) -> np.ndarray:
    return (weights / max(weights.sum(), 1e-20)).astype(np.float32)


def _ridge(units: np.ndarray, pro: np.ndarray, contra: np.ndarray) -> tuple[np.ndarray, float]:
    """Class-balanced ridge regression by a few steps of conjugate gradients, so the cost is linear in the lexes."""
    weights = np.zeros(units.shape[1], np.float32)
    if not contra.any():
        return weights, 0.0
    mass = (pro + contra) / 2
    centre = mass @ units
    step = residual = (pro - contra) / 2 @ units
    square = residual @ residual
    for _ in range(_RIDGE_STEPS):
        if square < 1e-12:
            break
        image = (mass * (units @ step - centre @ step)) @ units + _RIDGE * step
        size = square / (step @ image)
        weights, residual = weights + size * step, residual - size * image
        square, previous = residual @ residual, square
        step = residual + square / previous * step
    return weights, float(-centre @ weights)


def typical_looks(units: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """One round of spherical k-means, started from lexes that are spread over the image."""
    if len(units) <= count:
        return units
    homes = (units @ units[(2 * np.arange(count) + 1) * len(units) // (2 * count)].T).argmax(axis=1)
    return unit(((homes == np.unique(homes)[:, None]) * weights) @ units)
