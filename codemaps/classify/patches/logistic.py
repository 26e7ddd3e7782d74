"""Sparse (l1) logistic regression on patch codes, for all classes at once, by proximal AdaGrad."""

from collections.abc import Callable, Sequence

import numpy as np

from codemaps.classify.patches.features import PatchCodes
from codemaps.core.kernel import kernel

_EPOCHS = 4
_MIN_STEPS = 60
_RATE, _BIAS_RATE = 1.0, 0.5


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def fit_logistic(
    batches: Sequence[PatchCodes], targets: Callable[[int], tuple[np.ndarray, np.ndarray]], penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """(words, block, classes) weights and (classes,) biases that minimise the weighted log loss + penalty * |w|_1.

    `targets(b)` gives batch b's (patches, classes) truths and their weights. A class's weights sum to 1 over all
    batches, or to 0 if it has no examples.
    """
    shares = np.zeros((2, targets(0)[0].shape[1]))
    for number in range(len(batches)):
        truths, importance = targets(number)
        shares += (importance * truths).sum(axis=0), (importance * ~truths).sum(axis=0)
    biases = np.log((shares[0] + 1e-3) / (shares[1] + 1e-3)).astype(np.float32)
    weights = np.zeros((len(batches[0].starts) - 1, batches[0].blocks.shape[1], len(biases)), np.float32)
    history, bias_history = np.zeros_like(weights), np.full_like(biases, 0.01 / len(batches) ** 2)
    for step in range(max(_EPOCHS * len(batches), _MIN_STEPS)):
        codes, (truths, importance) = batches[step % len(batches)], targets(step % len(batches))
        residuals = (sigmoid(codes.times(weights) + biases) - truths) * importance
        gradient = codes.transposed_times(residuals)
        _descend(weights.reshape(-1), history.reshape(-1), gradient.reshape(-1), penalty / len(batches))
        slope = residuals.sum(axis=0)
        bias_history += slope**2
        biases -= _BIAS_RATE * slope / np.sqrt(bias_history)
    return weights, biases


@kernel
def _descend(weights: np.ndarray, history: np.ndarray, gradient: np.ndarray, penalty: float) -> None:
    shrink = np.float32(penalty)
    floor = np.float32(1e-20) + np.float32(100) * shrink * shrink  # keeps faint gradients from taking full steps
    for at in range(len(weights)):
        history[at] += gradient[at] ** 2
        rate = np.float32(_RATE) / np.sqrt(history[at] + floor)
        moved = weights[at] - rate * gradient[at]
        weights[at] = np.copysign(max(abs(moved) - rate * shrink, np.float32(0)), moved)
