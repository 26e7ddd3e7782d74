"""Linear image classifiers. An image's score for a class is

bias + pooled_gain * (score of the whole image) + peak_gain * (score of its best lex) + vector_weights . vector

where both scores are l2-normalised, and come from the same lex scores w.h_i.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from codemaps.classify.model import MAX_CLASSES, Model, Predictions
from codemaps.classify.scoring import best_columns, peak_scores, score_lexes
from codemaps.core.packed import PackedCodemaps
from codemaps.errors import InputError

if TYPE_CHECKING:
    from codemaps.collection import Collection

_BY_CLASS = ("weights", "bias", "pooled_gain", "peak_gain", "image_bias", "vector_weights")


@dataclass(kw_only=True, eq=False, repr=False)
class LinearModel(Model):
    """`weights` and `bias` fit `Codemap.score`. By default an image scores exactly as its whole-image region does."""

    kind = "linear"
    even_odds = 0.0
    seconds_per_class = 4e-6

    weights: np.ndarray  # (classes, D)
    bias: Any = 0  # (classes,), or one for all
    classes: Any = None  # also takes a list of names, which get the ids from 1
    # (classes,) each; set by training. Then `bias` puts a lex that is typical of no class at 0.
    pooled_gain: np.ndarray | None = None
    peak_gain: np.ndarray | None = None
    image_bias: np.ndarray | None = None
    vector_weights: np.ndarray | None = None  # (classes, d)
    labels_every_lex: bool = False  # with its best class; otherwise only those that stand out for a class present

    def __post_init__(self) -> None:
        try:
            self.weights = np.array(self.weights, np.float32, ndmin=2)
            self.bias = np.array(np.broadcast_to(np.asarray(self.bias, np.float32), len(self.weights)))
        except (TypeError, ValueError):
            raise InputError("give weights as a (classes, D) array, and one bias or one for each class") from None
        rows = len(self.weights)
        well_shaped = self.weights.ndim == 2 and 0 < rows <= MAX_CLASSES
        if not (well_shaped and np.isfinite(self.weights).all() and np.isfinite(self.bias).all()):
            shape = self.weights.shape
            raise InputError(f"weights of shape {shape} are not 1 to {MAX_CLASSES:,} rows of finite numbers")
        given: Any = [str(row + 1) for row in range(rows)] if self.classes is None else self.classes
        pairs = given.items() if isinstance(given, Mapping) else enumerate(np.atleast_1d(given), 1)
        self.classes = {int(class_id): str(name) for class_id, name in pairs}
        if not len(set(self.names)) == len(self.classes) == rows or min(self.classes) < 0:
            raise InputError(f"the weights have {rows} rows; give as many distinct class names, with ids from 0")
        if self.background in self.classes:
            self.background = max(self.classes) + 1

    def apply(self, collection: "Collection", ids: np.ndarray, allowed: np.ndarray | None) -> Predictions:
        packed = collection.snapshot.read(ids)
        check_dims(self.weights, packed)
        lex_scores, norms, pooled = score_lexes(packed, self.weights)
        scores, peaks = pooled @ self.weights.T, peak_scores(lex_scores, norms, packed.starts)
        if self.image_bias is None:
            scores += self.bias
        else:
            scores = scores * self.pooled_gain + peaks * self.peak_gain + self.image_bias
        if self.vector_weights is not None:
            scores += collection.snapshot.vectors(ids) @ self.vector_weights.T
        if self.labels_every_lex:
            floors = np.full_like(scores, -np.inf)
        else:
            floors = np.where(scores > 0, (peaks + self.bias) / 2, np.float32(np.inf))
        if allowed is not None:
            floors[~allowed] = np.inf
        labels = best_columns(lex_scores, norms, packed.starts, self.bias, floors)
        return Predictions(scores, packed.starts, labels, lex_scores)

    def class_scores(self, collection: "Collection", ids: np.ndarray, column: int) -> np.ndarray:
        rows: dict[str, Any] = {
            name: value[column : column + 1] for name in _BY_CLASS if (value := getattr(self, name)) is not None
        }
        return Model.class_scores(replace(self, classes={1: ""}, prior=None, **rows), collection, ids, 0)

    @property
    def segments(self) -> bool:
        return self.labels_every_lex


def check_dims(weights: np.ndarray, packed: PackedCodemaps) -> None:
    if weights.shape[-1] != packed.dims:
        raise InputError(f"the weights have shape {weights.shape} and this index needs (classes, {packed.dims})")
