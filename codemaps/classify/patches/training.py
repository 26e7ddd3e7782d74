"""Training the patch classifiers: PC on all images, and MPC on those that hold the class."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from codemaps.classify.examples import Examples
from codemaps.classify.model import BACKGROUND, UNKNOWN
from codemaps.classify.patches.features import (
    CHANNELS,
    CUTOFF,
    SECONDS_EACH,
    SIDE,
    PatchCodes,
    fit_codebook,
    grid_patches,
)
from codemaps.classify.patches.logistic import fit_logistic
from codemaps.classify.patches.segmenter import PatchSegmenter
from codemaps.core.checks import checked_choice, checked_integer, checked_number
from codemaps.encoders.codebook import Codebook
from codemaps.errors import InputError

MAX_PATCH_CLASSES = 500
_PATCHES = 160_000
_PATCHES_AN_IMAGE = 2000
_BATCH = 4096
_BALANCE = 0.9  # a patch weighs its class's frequency to the power of minus this
_ORDERS = {"fisher": 2, "bow": 0}
_CLASSIFIERS = {"both": ("pc", "mpc"), "pc": ("pc",), "mpc": ("mpc",)}
_HELD_OUT_IMAGES = 40
_THRESHOLDS = 50


class Sample(NamedTuple):
    """Labelled patches."""

    images: np.ndarray  # (n,) the example that each came from
    truths: np.ndarray  # (n,) a column or BACKGROUND
    texture: np.ndarray  # (n, D) float16 descriptors
    colour: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Sample":
        return Sample(*(column[rows] for column in self))


def train_patches(
    examples: Examples,
    *,
    client: Any = None,
    workers: int | None = None,
    encoding: str = "fisher",
    classifiers: str = "both",
    regions: str = "meanshift",
    background_threshold: float | None = None,
    gaussians: int = 128,
    penalty: float = 1e-5,
    side: int = SIDE,
    seed: int = 0,
) -> PatchSegmenter:
    """Unless it is given, the background threshold is 0 for labels without background, and else the best held out."""
    order = _ORDERS[checked_choice("encoding", encoding, _ORDERS)]
    heads = _CLASSIFIERS[checked_choice("classifiers", classifiers, _CLASSIFIERS)]
    regions = checked_choice("regions", regions, ("meanshift", "lattice", "none"))
    gaussians, side = checked_integer("gaussians", gaussians, 2, 1024), checked_integer("side", side, 32, 2048)
    penalty, seed = checked_number("penalty", penalty, 1e-9, 1), checked_integer("seed", seed, 0, 2**32 - 1)
    if background_threshold is not None:
        background_threshold = checked_number("background_threshold", background_threshold, 0, 1)
    if len(examples.classes) > MAX_PATCH_CLASSES:
        raise InputError(
            f"there are {len(examples.classes):,} classes and the patch method takes {MAX_PATCH_CLASSES}; "
            "use the default method"
        )

    each = min(_PATCHES // len(examples) + 1, _PATCHES_AN_IMAGE)
    draw = partial(_sample_patches, count=each, side=side, seed=seed)
    truths, *descriptors = zip(*examples.map(draw, "Sampling", client, workers, SECONDS_EACH), strict=True)
    images = np.arange(len(examples)).repeat([len(some) for some in truths])
    sample = Sample(images, *map(np.concatenate, (truths, *descriptors)))
    if not (sample.truths >= 0).any():
        raise InputError(f"no labelled object covers a patch's centre at {side} px; give larger regions or raise side")
    sample = sample.take(np.random.default_rng(seed).permutation(len(sample.truths)))
    books = {name: fit_codebook(getattr(sample, name), name, gaussians, seed) for name in CHANNELS}

    def fit(patches: Sample) -> PatchSegmenter:
        fitted = {name: _fit(patches, name, books[name], order, heads, examples.tags > 0, penalty) for name in books}
        return PatchSegmenter(
            **examples.model_fields(),
            vocabulary={key: array for name, book in books.items() for key, array in book.arrays(name).items()},
            weights={name: weights for name, (weights, _) in fitted.items()},
            biases={name: biases for name, (_, biases) in fitted.items()},
            side=side,
            regions=regions,
            background_threshold=background_threshold or 0.0,
        )

    model = fit(sample)
    if background_threshold is None and (sample.truths == BACKGROUND).any():
        held_out = np.flatnonzero(examples.folds(5) == 0)
        held_out = held_out[:: len(held_out) // _HELD_OUT_IMAGES + 1]
        rest = sample.take(~np.isin(sample.images, held_out))
        enough = len(np.unique(rest.truths)) == len(np.unique(sample.truths))
        model.background_threshold = _best_threshold(fit(rest) if enough else model, examples.subset(held_out))
    return model


def _sample_patches(examples: Examples, number: int, count: int, side: int, seed: int) -> list[np.ndarray]:
    """The truths at some patches' centres, then their descriptors. Small objects get more than their share."""
    image_id = int(examples.ids[number])
    image = examples.collection.photo(image_id, side).pixels
    patches = {name: grid_patches(image, name) for name in CHANNELS}
    truths = patches["texture"].at_centres(examples.truth(number, (image.shape[1], image.shape[0])))
    known = np.flatnonzero(truths != UNKNOWN)
    areas = np.bincount(truths - UNKNOWN)[truths[known] - UNKNOWN]
    chosen = known[np.argsort(np.random.default_rng([seed, image_id]).exponential(np.sqrt(areas)))[:count]]
    return [truths[chosen], *(patches[name].descriptors(chosen).astype(np.float16) for name in CHANNELS)]


def _fit(
    sample: Sample, channel: str, book: Codebook, order: int, heads: tuple[str, ...], tags: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    batches = [sample.take(slice(start, start + _BATCH)) for start in range(0, len(sample.truths), _BATCH)]
    codes = [PatchCodes.of(book.assign(getattr(b, channel).astype(np.float32), CUTOFF), book, order) for b in batches]
    targets = Targets.of(sample, tags)
    weights, biases = fit_logistic(codes, lambda number: targets.for_batch(batches[number], heads), penalty)
    return weights.reshape(*weights.shape[:2], -1, len(heads)), biases.reshape(-1, len(heads))


class Targets(NamedTuple):
    """How much each patch counts for each class's PC and MPC."""

    worth: np.ndarray  # (classes + 1,) of a patch of each class, background last; all patches sum to 1
    context: np.ndarray  # (images, classes) bool: the images whose other patches are an MPC's negatives
    inside: np.ndarray  # (classes,) the worth of a class's own patches
    outside: np.ndarray  # (classes,) and of its context

    @classmethod
    def of(cls, sample: Sample, tags: np.ndarray) -> "Targets":
        counts = np.zeros((len(tags), tags.shape[1] + 1))
        np.add.at(counts, (sample.images, sample.truths), 1)
        worth = np.maximum(counts.sum(axis=0), 1) ** -_BALANCE
        worth /= counts.sum(axis=0) @ worth
        own = (counts * worth)[:, :-1]
        others = (counts @ worth)[:, None] - own
        # A class that fills all its images has no context, so every image serves.
        context = tags | ((others * tags).sum(axis=0) < 1e-9)
        return cls(worth.astype(np.float32), context, own.sum(axis=0), (others * context).sum(axis=0))

    def for_batch(self, batch: Sample, heads: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
        """(patches, classes * heads) truths and weights. An MPC's positives weigh as much as its negatives."""
        truths, worth = batch.truths[:, None] == np.arange(len(self.inside)), self.worth[batch.truths, None]
        positive, negative = (0.5 / np.maximum(total, 1e-9).astype(np.float32) for total in (self.inside, self.outside))
        weights = {
            "pc": np.broadcast_to(worth, truths.shape),
            "mpc": worth * np.where(truths, positive, self.context[batch.images] * negative),
        }
        stacked = np.stack([weights[head] for head in heads], axis=2)
        return truths.repeat(len(heads), axis=1), stacked.reshape(len(truths), -1)


def _best_threshold(model: PatchSegmenter, examples: Examples) -> float:
    """The one with the highest mean IoU, background included."""
    columns, size = np.arange(len(model.classes)), len(model.classes) + 1
    said, right, background = np.zeros((3, _THRESHOLDS + 1, size))
    true = np.zeros(size)
    for number, image_id in enumerate(examples.ids):
        labels, best, _ = model.best_classes(*model.read(examples.collection, int(image_id)), columns)
        truth = examples.truth(number, (labels.shape[1], labels.shape[0]))
        cells = np.ceil(best.clip(0, 1) * _THRESHOLDS).astype(int) * size + labels
        for table, pixels in ((said, truth != UNKNOWN), (right, truth == labels), (background, truth == BACKGROUND)):
            table += np.bincount(cells[pixels], minlength=table.size).reshape(table.shape)
        true += np.bincount(truth[truth != UNKNOWN] % size, minlength=size)
    # Row t counts the pixels that threshold t sends to the background.
    dropped, lost, found = (table.cumsum(axis=0) for table in (said, right, background))
    said, right = dropped[-1] - dropped, lost[-1] - lost
    said[:, -1], right[:, -1] = dropped.sum(axis=1), found.sum(axis=1)
    return float((right / np.maximum(said + true - right, 1)).sum(axis=1).argmax() / _THRESHOLDS)
