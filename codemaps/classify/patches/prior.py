"""The image-level prior: sparse logistic regression on the product kernel between MAP-adapted mixtures."""

import warnings
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from codemaps.classify.examples import Examples
from codemaps.classify.model import Model, Predictions
from codemaps.classify.patches.adaptation import Mixture, adapt, product_kernel, stack
from codemaps.classify.patches.features import CHANNELS, CUTOFF, SECONDS_EACH, SIDE, fit_codebook, grid_patches
from codemaps.classify.patches.logistic import sigmoid
from codemaps.core.checks import checked_choice, checked_integer, checked_number
from codemaps.encoders.codebook import Codebook
from codemaps.errors import InputError

if TYPE_CHECKING:
    from codemaps.collection import Collection

MAX_KERNEL_IMAGES = 20_000
_ANCHORS = 1000  # the training images that others are compared with
_VOCABULARY_IMAGES = 96
_VOCABULARY_PATCHES = 320  # an image
_INVERSE_PENALTY = 1000.0
_FOLDS = 10
_IMAGES_AT_ONCE = 32


@dataclass(kw_only=True, eq=False, repr=False)
class KernelClassifier(Model):
    """Its scores are probabilities. It reads pixels and no codes, so it fits any index."""

    kind = "kernel"
    reads_pixels = True

    vocabulary: dict[str, np.ndarray]
    anchors: dict[str, list[np.ndarray]]  # per channel: the fields of a stack of mixtures
    weights: np.ndarray  # (anchors, classes)
    biases: np.ndarray
    rho: float
    relevance: float
    side: int

    def apply(self, collection: "Collection", ids: np.ndarray, allowed: np.ndarray | None) -> Predictions:
        scores = np.empty((len(ids), len(self.classes)), np.float32)
        for start in range(0, len(ids), _IMAGES_AT_ONCE):
            some = slice(start, start + _IMAGES_AT_ONCE)
            scores[some] = self.probabilities([collection.photo(int(each), self.side).pixels for each in ids[some]])
        return Predictions.of_images(scores if allowed is None else scores * allowed)

    def probabilities(self, images: list[np.ndarray]) -> np.ndarray:
        """(images, classes), for images at the working size."""
        mixtures = [_mixtures(image, self._books, self.relevance) for image in images]
        return sigmoid(_similarities(mixtures, self._anchors, self.rho) @ self.weights + self.biases)

    @cached_property
    def _books(self) -> dict[str, Codebook]:
        return {channel: Codebook.from_arrays(self.vocabulary, channel) for channel in CHANNELS}

    @cached_property
    def _anchors(self) -> dict[str, Mixture]:
        return {name: Mixture(*(part.astype(np.float32) for part in parts)) for name, parts in self.anchors.items()}


def train_kernel(
    examples: Examples,
    *,
    client: Any = None,
    workers: int | None = None,
    rho: float = 0.5,
    relevance: float = 25.0,
    gaussians: int = 128,
    side: int = SIDE,
    seed: int = 0,
) -> KernelClassifier:
    """`rho` is 0.5 for the Bhattacharyya kernel and 1 for expected likelihood. `relevance` is MAP's tau."""
    rho, relevance = checked_choice("rho", rho, (0.5, 1.0)), checked_number("relevance", relevance, 1, 1e4)
    gaussians, side = checked_integer("gaussians", gaussians, 2, 1024), checked_integer("side", side, 32, 2048)
    seed = checked_integer("seed", seed, 0, 2**32 - 1)
    if len(examples) > MAX_KERNEL_IMAGES:
        raise InputError(
            f"there are {len(examples):,} labelled images and the kernel classifier takes {MAX_KERNEL_IMAGES:,}; "
            "use the linear one, or choose some with images="
        )
    shuffled = np.random.default_rng(seed).permutation(len(examples))
    books = _fit_books(examples.subset(shuffled[:_VOCABULARY_IMAGES]), gaussians, side, seed)
    describe = partial(_example_mixtures, books=books, relevance=relevance, side=side)
    mixtures = examples.map(describe, "Adapting", client, workers, SECONDS_EACH)
    chosen = np.sort(shuffled[:_ANCHORS])
    anchors = {name: stack(mixtures[number][name] for number in chosen) for name in books}
    rows = range(0, len(mixtures), _ANCHORS)
    similarities = np.concatenate([_similarities(mixtures[at : at + _ANCHORS], anchors, rho) for at in rows])

    folds, held_out = examples.folds(_FOLDS), np.zeros(examples.tags.shape, np.float32)
    for fold in np.unique(folds) if len(examples) > 1 else ():
        usable = similarities[:, folds[chosen] != fold]
        weights, biases = _fit(usable[folds != fold], examples.tags[folds != fold], seed)
        held_out[folds == fold] = sigmoid(usable[folds == fold] @ weights + biases)
    weights, biases = _fit(similarities, examples.tags, seed)
    return KernelClassifier(
        **examples.model_fields(),
        held_out=held_out[examples.tags > 0],
        vocabulary={key: array for name, book in books.items() for key, array in book.arrays(name).items()},
        anchors={name: [part.astype(np.float16) for part in anchors[name]] for name in books},
        weights=weights,
        biases=biases,
        rho=rho,
        relevance=relevance,
        side=side,
    )


def _fit_books(examples: Examples, gaussians: int, side: int, seed: int) -> dict[str, Codebook]:
    random, each = np.random.default_rng(seed), _VOCABULARY_PATCHES * _VOCABULARY_IMAGES // len(examples)
    images = [examples.collection.photo(int(image_id), side).pixels for image_id in examples.ids]
    books = {}
    for name in CHANNELS:
        patches = (grid_patches(image, name) for image in images)
        sample = np.concatenate([some.descriptors(random.permutation(len(some))[:each]) for some in patches])
        books[name] = fit_codebook(sample, name, gaussians, seed)
    return books


def _mixtures(image: np.ndarray, books: dict[str, Codebook], relevance: float) -> dict[str, Mixture]:
    return {
        name: adapt(book.assign(grid_patches(image, name).descriptors(), CUTOFF), book, relevance)
        for name, book in books.items()
    }


def _example_mixtures(
    examples: Examples, number: int, books: dict[str, Codebook], relevance: float, side: int
) -> dict[str, Mixture]:
    return _mixtures(examples.collection.photo(int(examples.ids[number]), side).pixels, books, relevance)


def _similarities(mixtures: list[dict[str, Mixture]], anchors: dict[str, Mixture], rho: float) -> np.ndarray:
    """(images, anchors): the normalised kernel, averaged over the channels."""
    kernels = [
        product_kernel(stack(each[name] for each in mixtures), others, rho, normalise=True)
        for name, others in anchors.items()
    ]
    return np.mean(kernels, axis=0)


def _fit(similarities: np.ndarray, tags: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """One against all. A class that all images or none have gets a constant."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    # Centring the rows too takes out how typical an image is, which says nothing of its classes.
    similarities = similarities - similarities.mean(axis=1, keepdims=True)
    centre = similarities.mean(axis=0)
    spread = (similarities - centre).std() + 1e-9
    features = (similarities - centre) / spread
    weights = np.zeros((similarities.shape[1], tags.shape[1]))
    biases = np.log(((tags > 0).sum(axis=0) + 0.5) / ((tags == 0).sum(axis=0) + 0.5))
    solver = LogisticRegression(
        l1_ratio=1, C=_INVERSE_PENALTY, solver="liblinear", tol=1e-3, intercept_scaling=10, random_state=seed
    )
    for column, truths in enumerate(tags.T):
        if (truths > 0).any() and (truths == 0).any():
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                solver.fit(features[truths >= 0], truths[truths >= 0])
            weights[:, column], biases[column] = solver.coef_[0] / spread, solver.intercept_[0]
    return weights - weights.mean(axis=0), biases - centre @ weights
