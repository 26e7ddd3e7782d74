"""Segmentation by classifying each lex: the default, since it measures best."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from codemaps.classify.estimators import MAX_SAMPLE_VALUES, NEVER, fit_estimator, linear_form
from codemaps.classify.examples import Examples
from codemaps.classify.model import BACKGROUND, Model, Predictions, paint_lexes
from codemaps.classify.sampling import IMAGE_WEIGHT, neighbour_means, sample_lexes
from codemaps.classify.scoring import image_of_lexes, score_lexes
from codemaps.classify.voting import vote
from codemaps.core.checks import checked_choice
from codemaps.core.packed import PackedCodemaps
from codemaps.errors import InputError

if TYPE_CHECKING:
    from codemaps.collection import Collection

_PENALTY = 2e-5  # on the squared weights, against a loss of total weight 1
_BALANCE = 0.5  # a class weighs its area to the power of 1 minus this
_ITERATIONS = 60
_LEXES_PER_CLASS, _FEWEST_LEXES = 1000, 20_000  # to sample; more take longer and teach no more


@dataclass(kw_only=True, eq=False, repr=False)
class LexSegmenter(Model):
    """A softmax over linear scores of a lex, and with context of its neighbours and its image too.

    The last row of each array of weights is the background's.
    """

    kind = "lexes"

    all_weights: np.ndarray  # (1 or 3, classes + 1, D)
    all_bias: np.ndarray  # (classes + 1,)

    @property
    def weights(self) -> np.ndarray:
        return self.all_weights[0, :-1]

    @property
    def bias(self) -> np.ndarray:
        return self.all_bias[:-1]

    def apply(self, collection: "Collection", ids: np.ndarray, allowed: np.ndarray | None) -> Predictions:
        packed = collection.snapshot.read(ids)
        lex_scores, chances = self._probabilities(packed)
        scores = np.maximum.reduceat(chances[:, :-1], packed.starts[:-1])
        if allowed is not None:
            chances[:, :-1] *= allowed[image_of_lexes(packed.starts)]
        labels = chances.argmax(axis=1).astype(np.int16)
        labels[(labels == len(self.classes)) | (chances[np.arange(len(labels)), labels] == 0)] = BACKGROUND
        return Predictions(scores, packed.starts, labels, lex_scores)

    def probability_maps(self, collection: "Collection", image_id: int) -> np.ndarray:
        return paint_lexes(collection, image_id, self._probabilities(collection.snapshot.read([image_id]))[1][:, :-1])

    def _probabilities(self, packed: PackedCodemaps) -> tuple[np.ndarray, np.ndarray]:
        """The (L, classes) lex scores and (L, classes + 1) probabilities."""
        rows = len(self.all_bias)
        scores, norms, pooled = score_lexes(packed, self.all_weights[:2].reshape(-1, packed.dims))
        logits = scores[:, :rows] / norms[:, None] + self.all_bias
        if len(self.all_weights) == 1:
            return scores[:, : rows - 1], _softmax(logits)
        edges = packed.edges + np.repeat(packed.starts[:-1], np.diff(packed.edge_starts))[:, None]
        logits += neighbour_means(scores[:, rows:] / norms[:, None], edges)
        logits += (IMAGE_WEIGHT * pooled @ self.all_weights[2].T)[image_of_lexes(packed.starts)]
        chances = _softmax(logits)
        chances += vote(packed, chances)
        chances /= 2
        return scores[:, : rows - 1], chances


def _softmax(logits: np.ndarray) -> np.ndarray:
    """In place. Tiny values become 0, as subnormal numbers are slow to multiply."""
    logits -= logits.max(axis=1, keepdims=True)
    live = logits > -60
    np.exp(np.maximum(logits, -60, out=logits), out=logits)
    logits *= live
    logits /= np.einsum("ij->i", logits)[:, None]  # quicker than `sum` over short rows
    return logits


def train_lexes(
    examples: Examples,
    *,
    estimator: Any = None,
    context: bool = True,
    client: Any = None,
    workers: int | None = None,
) -> LexSegmenter:
    """Logistic regression, or `estimator`, on a sample of lexes. Without `context` each lex is judged alone."""
    from sklearn.linear_model import LogisticRegression

    context = checked_choice("context", context, (True, False))
    dims, parts, rows = examples.dims, 3 if context else 1, len(examples.classes) + 1
    count = min(max(_LEXES_PER_CLASS * rows, _FEWEST_LEXES), MAX_SAMPLE_VALUES // max(parts * dims, rows))
    sample = sample_lexes(examples, count, context, client, workers)
    seen, labels = np.unique(sample.labels, return_inverse=True)
    if len(seen) < 2:
        raise InputError("the labels show only one kind of region; mark some background, or a second class")
    weights = sample.weights / np.bincount(labels, sample.weights)[labels] ** _BALANCE
    weights = (weights / weights.mean()).astype(np.float32)

    features, mean, scale = sample.features, np.zeros(parts * dims, np.float32), 1
    if estimator is None:
        # Centred and enlarged, the features are as easy to move as the intercepts, and the solver needs fewer steps.
        mean, scale = weights @ features / len(weights), 10
        features -= mean
        features *= scale
        estimator = LogisticRegression(C=1 / (_PENALTY * len(labels) * scale**2), max_iter=_ITERATIONS)
    found, offsets = linear_form(fit_estimator(estimator, features, labels, weights), parts * dims)
    if len(seen) == 2 and len(found) == 1:
        found, offsets = np.vstack([-found, found]) / 2, np.r_[-offsets, offsets] / 2
    if len(found) != len(seen) or (len(seen) > 2 and hasattr(estimator, "decision_function_shape")):
        raise InputError(f"{type(estimator).__name__} gives no weights for each class; use one such as LinearSVC()")

    all_weights, all_bias = np.zeros((rows, parts * dims), np.float32), np.full(rows, NEVER, np.float32)
    all_weights[seen], all_bias[seen] = found * scale, offsets - scale * found @ mean
    return LexSegmenter(
        all_weights=np.ascontiguousarray(all_weights.reshape(rows, parts, dims).swapaxes(0, 1)),
        all_bias=all_bias,
        encoder=examples.collection.digest,
        **examples.model_fields(),
    )
