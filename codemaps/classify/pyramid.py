"""Image classification over a spatial pyramid (section 6.2 of the Codemaps paper), from one lattice."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from codemaps.classify.classifier import check_counter_examples, one_against_rest
from codemaps.classify.estimators import fit_ridge
from codemaps.classify.examples import Examples
from codemaps.classify.model import Model, Predictions
from codemaps.classify.scoring import region_lengths
from codemaps.core.pooling import PYRAMID, pyramid_regions
from codemaps.storage.lattice_codec import decode_lattice

if TYPE_CHECKING:
    from codemaps.collection import Collection

# Each level weighs the same, and the whole feature has unit length.
CELL_WEIGHTS = np.concatenate([np.full(r * c, (r * c * len(PYRAMID)) ** -0.5, np.float32) for r, c in PYRAMID])
_RIDGE = 1.0


@dataclass(kw_only=True, eq=False, repr=False)
class PyramidModel(Model):
    """Adds up a linear, l2-normalised score for each of the 1x1, 2x2 and 3x1 cells."""

    kind = "pyramid"
    even_odds = 0.0

    cell_weights: np.ndarray  # (classes, cells * D)
    image_bias: np.ndarray  # (classes,)

    def apply(self, collection: "Collection", ids: np.ndarray, allowed: np.ndarray | None) -> Predictions:
        return Predictions.of_images(np.stack(list(_features(collection, ids))) @ self.cell_weights.T + self.image_bias)


def train_pyramid(
    examples: Examples, *, estimator: Any = None, client: Any = None, workers: int | None = None
) -> PyramidModel:
    check_counter_examples(examples)
    features = np.stack(examples.map(_example_features, "Pooling", client, workers))
    if estimator is None:
        weights, bias = fit_ridge(features, np.where(examples.tags < 0, 0, 2 * examples.tags - 1).astype("f4"), _RIDGE)
    else:
        weights, bias = one_against_rest(estimator, features, examples.tags)
    fields = examples.model_fields()
    return PyramidModel(cell_weights=weights, image_bias=bias, encoder=examples.collection.digest, **fields)


def _example_features(examples: Examples, number: int) -> np.ndarray:
    return next(_features(examples.collection, examples.ids[number : number + 1]))


def _features(collection: "Collection", ids: np.ndarray) -> Iterator[np.ndarray]:
    packed = collection.snapshot.read(ids)
    for image, lattice in enumerate(collection.snapshot.lattices_bytes(ids)):
        cells, encodings = _cells(lattice), packed.encodings(image)
        norms = region_lengths(cells, encodings, packed.stored_gram(image))
        yield (cells @ encodings * (CELL_WEIGHTS / norms)[:, None]).ravel()


@lru_cache(maxsize=256)
def _cells(lattice: bytes) -> np.ndarray:
    """Images of one size share their grid lattice."""
    return pyramid_regions(decode_lattice(lattice)).astype(np.float32)
