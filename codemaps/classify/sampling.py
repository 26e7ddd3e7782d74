"""Labelled lexes to train on, in bounded memory."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from codemaps.classify.examples import Examples
from codemaps.classify.model import UNKNOWN
from codemaps.classify.scoring import region_lengths
from codemaps.core.codemap import Codemap
from codemaps.core.kernel import kernel
from codemaps.core.lattice import Lattice
from codemaps.core.smoothing import smooth
from codemaps.core.units import unit

IMAGE_WEIGHT = 0.6  # of the whole image among a lex's features


class LexSample(NamedTuple):
    features: np.ndarray  # (n, D), or (n, 3 D) with context: the lex, its neighbours and its image
    labels: np.ndarray  # (n,) a column or BACKGROUND
    weights: np.ndarray  # (n,) the share of its image that each stands for
    examples: np.ndarray  # (n,) the example that each came from


class Overlaps(NamedTuple):
    columns: np.ndarray  # (k,) those in the image, BACKGROUND among them
    shares: np.ndarray  # (lexes, k): of the image


def overlaps(lattice: Lattice, truth: np.ndarray) -> Overlaps:
    """Of the lexes with a map of columns at the lattice's size. Unknown pixels count for nothing."""
    columns = np.flatnonzero(np.bincount(truth.ravel() - UNKNOWN)[1:]) + UNKNOWN + 1
    slots = np.full(truth.max() - UNKNOWN + 1, len(columns))
    slots[columns - UNKNOWN] = np.arange(len(columns))
    counts = _count_pairs(lattice.labels.ravel(), truth.ravel(), slots, lattice.lexes, len(columns) + 1)
    return Overlaps(columns, (counts[:, :-1] / truth.size).astype(np.float32))


def labelled_codemap(examples: Examples, number: int) -> tuple[Codemap, Overlaps]:
    codemap = examples.collection.codemap(int(examples.ids[number]))
    height, width = codemap.lattice.labels.shape
    return codemap, overlaps(codemap.lattice, examples.truth(number, (width, height)))


def neighbour_means(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Of each lex's neighbours; a lex that has none stands in for them."""
    return smooth(values, edges, np.ones(len(edges), np.float32), np.full(len(values), 1e-6, np.float32))


def sample_lexes(examples: Examples, count: int, context: bool, client: Any, workers: int | None) -> LexSample:
    """About `count` lexes, or one an image, with each image's classes taking turns so that small ones are seen."""
    sample_one = partial(_sample_image, quota=max(count // len(examples), 1), context=context)
    samples = examples.map(sample_one, "Reading labels", client, workers)
    features, labels, weights = (np.concatenate(part) for part in zip(*samples, strict=True))
    return LexSample(features, labels, weights, np.repeat(np.arange(len(samples)), [len(s[1]) for s in samples]))


def _sample_image(examples: Examples, number: int, quota: int, context: bool) -> tuple[np.ndarray, ...]:
    codemap, (columns, shares) = labelled_codemap(examples, number)
    # A lex counts for the class that covers most of it, and a class that wins no lex gets the one it covers best.
    pairs = (shares > 0) & (shares == shares.max(axis=1, keepdims=True, initial=0))
    for slot in np.flatnonzero(~pairs.any(axis=0)):
        pairs[(shares[:, slot] / codemap.lattice.areas).argmax(), slot] = True
    lexes, slots = np.nonzero(pairs)
    weights = shares[lexes, slots]

    order = np.lexsort((np.random.default_rng(len(lexes)).random(len(lexes)), slots))
    turns = np.arange(len(order)) - np.searchsorted(slots[order], slots[order])
    taken = order[np.argsort(turns, kind="stable")[:quota]]
    totals, taken_totals = (np.bincount(slots[rows], weights[rows], len(columns)) for rows in (order, taken))
    weights = (weights[taken] * totals[slots[taken]] / taken_totals[slots[taken]]).astype(np.float32)

    features = unit(codemap.encodings)
    if context:
        norm = region_lengths(np.ones((1, len(features)), np.float32), codemap.encodings, codemap.stored_gram)
        image = np.broadcast_to(IMAGE_WEIGHT * codemap.encodings.sum(axis=0) / norm, features.shape)
        features = np.hstack([features, neighbour_means(features, codemap.lattice.edges), image])
    return features[lexes[taken]], columns[slots[taken]], weights


@kernel
def _count_pairs(labels: np.ndarray, truth: np.ndarray, slots: np.ndarray, lexes: int, width: int) -> np.ndarray:
    counts = np.zeros((lexes, width), np.int64)
    for pixel in range(len(labels)):
        counts[labels[pixel], slots[truth[pixel] - UNKNOWN]] += 1
    return counts
