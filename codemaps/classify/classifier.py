"""Training linear image classifiers, from tags and from whatever regions the labels have."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from codemaps.classify.estimators import (
    MAX_SAMPLE_VALUES,
    NEVER,
    fit_estimator,
    fit_ridge,
    fusion_weights,
    linear_form,
)
from codemaps.classify.examples import Examples
from codemaps.classify.linear import LinearModel
from codemaps.classify.sampling import LexSample, sample_lexes
from codemaps.classify.scoring import best_lex_scores, score_lexes
from codemaps.errors import InputError

_FOLDS = 4
_FEWEST_FOR_FOLDS = 12
_IMAGE_RIDGE, _LEX_RIDGE = 1.0, 0.2  # for features of unit length, with each image weighing 1
_MAX_LEX_DIMS = 2048  # above this too few lexes fit in memory to learn from


@dataclass(frozen=True)
class _Features:
    pooled: np.ndarray
    vectors: np.ndarray | None
    targets: np.ndarray  # (n, classes): 1, 0, or a half for a difficult object
    lexes: LexSample | None

    def fit(self, used: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Lex weights, their bias and the vector's weights, from the examples that `used` marks."""
        if self.lexes is None:
            weights, _ = fit_ridge(self.pooled[used], self.targets[used], _IMAGE_RIDGE)
            bias = -weights @ self.pooled[used].mean(axis=0)
        else:
            rows = used[self.lexes.examples]
            is_class = (self.lexes.labels[rows, None] == np.arange(self.targets.shape[1])).astype(np.float32)
            weights, bias = fit_ridge(self.lexes.features[rows], is_class, _LEX_RIDGE, self.lexes.weights[rows])
        if self.vectors is None:
            return weights, bias, None
        return weights, bias, fit_ridge(self.vectors[used], self.targets[used], _IMAGE_RIDGE)[0]


def train_classifier(
    examples: Examples, *, estimator: Any = None, client: Any = None, workers: int | None = None
) -> LinearModel:
    """Ridge regression for three cues, fused by weights learnt on held-out folds; or one `estimator` a class."""
    check_counter_examples(examples)
    pooled = np.concatenate(
        [score_lexes(packed, np.empty((0, packed.dims), "f4")).pooled for packed in examples.packed()]
    )
    fields: dict[str, Any] = examples.model_fields() | {"encoder": examples.collection.digest}
    if estimator is not None:
        weights, bias = one_against_rest(estimator, pooled, examples.tags)
        return LinearModel(weights=weights, bias=bias, **fields)

    lexes = None
    if examples.has_regions and pooled.shape[1] <= _MAX_LEX_DIMS:
        count = MAX_SAMPLE_VALUES // 4 // max(pooled.shape[1], len(examples.classes))
        sample = sample_lexes(examples, count, False, client, workers)
        lexes = sample if len(sample.labels) else None
    targets = np.where(examples.tags < 0, 0.5, examples.tags).astype(np.float32)
    features = _Features(pooled, examples.collection.snapshot.vectors(examples.ids), targets, lexes)
    weights, bias, vector_weights = features.fit(np.ones(len(examples), bool))

    cues, folded = _held_out_cues(examples, features)
    gains, image_bias, held_out = _fuse(cues, examples.tags, folded)
    return LinearModel(
        weights=weights,
        bias=bias,
        pooled_gain=gains[0],
        peak_gain=gains[1],
        vector_weights=None if vector_weights is None else vector_weights * gains[2][:, None],
        image_bias=image_bias,
        held_out=held_out,
        **fields,
    )


def check_counter_examples(examples: Examples) -> None:
    if not (examples.tags == 0).any():
        raise InputError(
            f"every labelled image shows {', '.join(examples.classes.values())}, so there is nothing to tell apart; "
            "label some images of something else"
        )


def one_against_rest(estimator: Any, features: np.ndarray, tags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    weights, bias = np.zeros((tags.shape[1], features.shape[1]), np.float32), np.zeros(tags.shape[1], np.float32)
    for column, present in enumerate(tags.T):
        used = present >= 0
        if present[used].all() or not present[used].any():
            bias[column] = -NEVER if present[used].any() else NEVER
        else:
            fitted = fit_estimator(estimator, features[used], present[used])
            (weights[column],), (bias[column],) = linear_form(fitted, features.shape[1])
    return weights, bias


def _held_out_cues(examples: Examples, features: _Features) -> tuple[np.ndarray, np.ndarray]:
    """(cues, n, classes) scores by models that did not see the image, and the (classes,) for which that holds.

    With a handful of images, or of a class that one fold holds whole, nothing can be held out: those are in-sample.
    """
    everything, present = np.ones(len(examples), bool), examples.tags > 0
    folds = examples.folds(_FOLDS) if len(examples) >= _FEWEST_FOR_FOLDS else np.zeros(len(examples), int)
    held = [folds == fold for fold in range(folds.max() + 1)]
    foldable = np.all([present[~part].any(axis=0) & (~present[~part]).any(axis=0) for part in held], axis=0)
    cues = np.empty((2 + (features.vectors is not None), *present.shape), np.float32)
    if foldable.any():
        for part in held:
            cues[:, part] = _cues(examples, features, ~part, part)
    if not foldable.all():
        cues[:, :, ~foldable] = _cues(examples, features, everything, everything)[:, :, ~foldable]
    return cues, foldable


def _cues(examples: Examples, features: _Features, used: np.ndarray, asked: np.ndarray) -> np.ndarray:
    weights, _, vector_weights = features.fit(used)
    cues = [features.pooled[asked] @ weights.T, best_lex_scores(examples.collection, examples.ids[asked], weights)]
    if features.vectors is not None and vector_weights is not None:
        cues.append(features.vectors[asked] @ vector_weights.T)
    return np.stack(cues)


def _fuse(cues: np.ndarray, tags: np.ndarray, folded: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """(cues, classes) gains and (classes,) biases that give log-odds, and the held-out scores of true classes."""
    from sklearn.linear_model import LogisticRegression

    # Each cue is measured in deviations of the images that lack the class, so that all classes share one fusion.
    absent = (tags == 0) / np.maximum((tags == 0).sum(axis=0), 1)
    centres = (cues * absent).sum(axis=1, keepdims=True)
    spreads = np.sqrt(((cues - centres) ** 2 * absent).sum(axis=1, keepdims=True) + cues.var(axis=1, keepdims=True) / 4)
    scales = np.where(spreads > 1e-6, 1 / np.maximum(spreads, 1e-6), 0)
    standard = (cues - centres) * scales

    used = (tags >= 0) & (folded if folded.any() else True)
    truth = tags[used] > 0
    mixture = fusion_weights(standard[:, used].T, truth) if folded.any() else np.ones(len(cues))
    mixture = mixture / mixture.sum()
    fused = mixture @ standard[:, used]
    calibration = LogisticRegression().fit(fused[:, None], truth)
    slope, offset = max(float(calibration.coef_[0, 0]), 0.1), float(calibration.intercept_[0])
    gains = (slope * mixture[:, None] * scales[:, 0]).astype(np.float32)
    bias = (offset - (gains * centres[:, 0]).sum(axis=0)).astype(np.float32)
    bias[~(tags == 0).any(axis=0)] = -NEVER
    return gains, bias, (slope * fused[truth] + offset).astype(np.float32) if folded.any() else None
