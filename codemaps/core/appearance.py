"""What the examples of a search say the object looks like, and what it does not."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from codemaps.core.dense import STRIP, row_dots, weighted_sum
from codemaps.core.kernel import kernel
from codemaps.core.lattice import mostly, nearest_indices
from codemaps.core.packed import PackedCodemaps
from codemaps.core.units import normalise, unit

_INSIDE_LOOKS, _OUTSIDE_LOOKS = 8, 16
_REJECTION = 0.4  # how far the direction turns away from what sets the negatives apart
_LEAST_OUTSIDE = 0.05
_UNLIKE = 0.8  # a look is background below this share of the object's own likeness to the query
_CROP_AREA = 0.02  # a crop says nothing about how much of a photo its object fills
_RIDGE = 0.02
_RIDGE_STEPS = 6


class Lexes(NamedTuple):
    """One image's lexes, as completion sees them."""

    units: np.ndarray  # (n, D) float32: encodings of unit length
    lengths: np.ndarray  # (n,) float32: their lengths before
    areas: np.ndarray  # (n,) float32: shares of the image
    edges: np.ndarray  # (E, 2) uint16
    basis: np.ndarray | None = None  # (rank, D), if `units` are (n, rank) coordinates in it

    @classmethod
    def of(cls, encodings: np.ndarray, areas: np.ndarray, edges: np.ndarray) -> "Lexes":
        units = np.array(encodings, np.float32, order="C")
        return cls(units, normalise(units), areas, edges)

    @classmethod
    def stored(cls, packed: PackedCodemaps, image: int) -> "Lexes":
        """In the image's own basis, if it has one."""
        units, areas = packed.coordinates(image), packed.areas[packed.lexes_of(image)]
        return cls(units, normalise(units), areas, packed.edges_of(image), packed.basis(image))

    def lift(self, coordinates: np.ndarray) -> np.ndarray:
        """From this image's coordinates to the D dimensions that all images share."""
        return coordinates if self.basis is None else coordinates @ self.basis

    def products(self, columns: np.ndarray) -> np.ndarray:
        """Each unit encoding times a (D,) vector, or the columns of a (D, k) matrix."""
        return self.units @ (columns if self.basis is None else self.basis @ columns)

    def pool(self, shares: np.ndarray) -> np.ndarray:
        """The unit encoding of a region that holds the given share of each lex."""
        return unit(self.lift((shares * self.lengths).astype(np.float32) @ self.units))


class Marked(NamedTuple):
    """An example. A lex may be neither inside nor outside, where the mark says nothing about it."""

    lexes: Lexes
    inside: np.ndarray  # (n,) float32: the share of each lex that is the object
    outside: np.ndarray  # (n,) float32: the share that is known not to be


@dataclass(frozen=True, eq=False)
class Appearance:
    direction: np.ndarray  # (D,) of unit length: regions are grown towards it
    correction: np.ndarray  # (D,) what the collection adds to it; see core.expansion
    weights: np.ndarray  # (D,) and bias: a ridge classifier of lexes, 1 inside and -1 outside
    bias: float
    inside: np.ndarray  # (looks, D) of unit length: typical lexes of the object
    outside: np.ndarray  # and of everything else
    area: float  # the object's typical share of an image

    @cached_property
    def probes(self) -> np.ndarray:
        """All that completion multiplies lexes by, as the columns of one matrix."""
        rows = np.vstack([self.weights, self.correction, self.direction, self.inside, self.outside])
        columns = np.zeros((rows.shape[1], len(rows) + -len(rows) % STRIP), np.float32)  # an empty look is like nothing
        columns[:, : len(rows)] = rows.T
        return columns


def learn_appearance(
    positives: Sequence[Marked], negatives: Sequence[Marked] = (), usual: np.ndarray | None = None
) -> Appearance:
    """The `inside` of a negative is a region that the user rejected.

    `usual` holds (images, looks, D) looks of other images. They stand in for the background where the examples
    show none, as a whole image or a tight crop does.
    """
    direction = unit(np.sum([example.lexes.pool(example.inside) for example in positives], axis=0))
    if negatives:
        rejected = np.mean([example.lexes.pool(example.inside) for example in negatives], axis=0)
        direction = unit(direction - _REJECTION * across(rejected, direction))
    sides = [(example.lexes, example.inside, example.outside) for example in positives]
    sides += [(example.lexes, np.zeros_like(example.inside), example.inside) for example in negatives]
    area = math.exp(sum(math.log(example.inside @ example.lexes.areas) for example in positives) / len(positives))
    if usual is not None and len(usual) and max(e.outside @ e.lexes.areas for e in positives) < _LEAST_OUTSIDE:
        looks = np.concatenate(usual)
        likeness = looks @ direction
        typical = np.mean(np.concatenate([e.lexes.products(direction)[mostly(e.inside)] for e in positives]))
        unlike, area = looks[likeness <= max(_UNLIKE * typical, np.median(likeness))], _CROP_AREA
        ones = np.ones(len(unlike), np.float32)
        sides.append((Lexes(unlike, ones, ones, np.empty((0, 2), np.uint16)), 0 * ones, ones))

    frame = sides[0][0]  # all that one image teaches lies within its basis
    if len(sides) > 1:
        frame = frame._replace(units=np.concatenate([lexes.lift(lexes.units) for lexes, _, _ in sides]), basis=None)
    units, lift = frame.units, frame.lift
    pro = _total_of_one(np.concatenate([_total_of_one(inside * lexes.areas) for lexes, inside, _ in sides]))
    contra = _total_of_one(np.concatenate([_total_of_one(outside * lexes.areas) for lexes, _, outside in sides]))
    is_inside = np.concatenate([mostly(inside) for _, inside, _ in sides])
    is_outside = np.concatenate([outside > 0.8 for _, _, outside in sides]) & ~is_inside
    weights, bias = _ridge(units, pro, contra)
    return Appearance(
        direction,
        np.zeros_like(direction),
        lift(weights),
        bias,
        lift(typical_looks(units[is_inside], pro[is_inside], _INSIDE_LOOKS)),
        lift(typical_looks(units[is_outside], contra[is_outside], _OUTSIDE_LOOKS)),
        area,
    )


def across(vector: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """The part of `vector` at a right angle to the unit vector `direction`."""
    return vector - (vector @ direction) * direction


def _total_of_one(weights: np.ndarray) -> np.ndarray:
    return (weights / max(weights.sum(), 1e-20)).astype(np.float32)


@kernel
def _ridge(units: np.ndarray, pro: np.ndarray, contra: np.ndarray) -> tuple[np.ndarray, float]:
    """Class-balanced ridge regression by a few steps of conjugate gradients, so the cost is linear in the lexes."""
    weights, half = np.zeros(units.shape[1], np.float32), np.float32(0.5)
    if not contra.any():
        return weights, 0.0
    mass = (pro + contra) * half
    centre = weighted_sum(units, mass)[0]
    residual, length = weighted_sum(units, (pro - contra) * half)
    step, square = residual.copy(), length**2
    for _ in range(_RIDGE_STEPS):
        if square < 1e-12:
            break
        image = weighted_sum(units, mass * (row_dots(units, step) - (centre * step).sum()))[0]
        image += np.float32(_RIDGE) * step
        size = square / (step * image).sum()
        weights, residual = weights + size * step, residual - size * image
        square, previous = (residual * residual).sum(), square
        step = residual + square / previous * step
    return weights, -float((centre * weights).sum())


def typical_looks(units: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """One round of spherical k-means, started from lexes that are spread over the image."""
    if len(units) <= count:
        return units
    homes = (units @ units[nearest_indices(len(units), count)].T).argmax(axis=1)
    return unit(((homes == np.bincount(homes).nonzero()[0][:, None]) * weights) @ units)
