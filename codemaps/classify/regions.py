"""Segmentation as in section 6.1 of the Codemaps paper: regress each hypothesis's overlap, then paste them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from codemaps.classify.estimators import MAX_SAMPLE_VALUES, fit_estimator, fit_ridge, fusion_weights, linear_form
from codemaps.classify.examples import Examples
from codemaps.classify.hypotheses import Hypotheses, hierarchy, read_hypotheses
from codemaps.classify.model import BACKGROUND, Model, Predictions, paint_lexes
from codemaps.classify.sampling import Overlaps, labelled_codemap
from codemaps.classify.scoring import region_lengths
from codemaps.core.checks import checked_choice
from codemaps.core.codemap import Codemap
from codemaps.errors import InputError

if TYPE_CHECKING:
    from codemaps.collection import Collection

_RIDGE = 1.0
_REGIONS_PER_IMAGE = 64
_HOLD_OUT_EVERY, _MAX_HELD_OUT = 4, 200
_FLOORS = np.linspace(0, 0.7, 29)


@dataclass(kw_only=True, eq=False, repr=False)
class RegionSegmenter(Model):
    """A hypothesis scores the sum, under `gains`, of each channel's l2-normalised score and of an outside model's."""

    kind = "regions"
    seconds_per_class = 1e-4

    channel_weights: np.ndarray  # (classes, D): the channels' regressions, side by side
    channel_bias: np.ndarray  # (channels, classes)
    spans: list[list[int]]  # each channel's first and last-plus-one dimension
    gains: np.ndarray  # (channels + 1,): the last is the outside model's
    floor: float | None = None  # a lex whose best class scores less is background
    normalise: bool = True
    blend: bool = True  # average the hypotheses that hold a lex; otherwise the best one wins, as in the paper
    proposals: str | None = None  # a folder with the user's own hypotheses

    @property
    def weights(self) -> np.ndarray:
        return self.channel_weights * np.repeat(self.gains[:-1], np.diff(self.spans).ravel())

    @property
    def bias(self) -> np.ndarray:
        return self.gains[:-1] @ self.channel_bias

    def apply(self, collection: "Collection", ids: np.ndarray, allowed: np.ndarray | None) -> Predictions:
        scores, labels, lex_scores, weights = [], [], [], self.weights
        for number, image_id in enumerate(ids.tolist()):
            codemap = collection.codemap(image_id)
            members, overlaps = self._scored(collection, image_id, codemap)
            pasted = paste(members, overlaps, self.blend)
            scores.append(overlaps.max(axis=0))
            labels.append(_label(pasted if allowed is None else np.where(allowed[number], pasted, -np.inf), self.floor))
            lex_scores.append(codemap.encodings @ weights.T)
        starts = np.cumsum([0, *map(len, labels)])
        return Predictions(np.array(scores, np.float32), starts, np.concatenate(labels), np.concatenate(lex_scores))

    def probability_maps(self, collection: "Collection", image_id: int) -> np.ndarray:
        pasted = paste(*self._scored(collection, image_id, collection.codemap(image_id)), self.blend)
        return paint_lexes(collection, image_id, pasted.clip(0, 1))

    def cues(self, codemap: Codemap, hypotheses: Hypotheses) -> np.ndarray:
        """(channels + 1, R, classes): the predicted overlaps, from lex scores and Gram matrices alone."""
        members, cues = hypotheses.members, []
        for (start, stop), bias, norms in zip(self.spans, self.channel_bias, self.norms(codemap, members), strict=True):
            lex_scores = codemap.encodings[:, start:stop] @ self.channel_weights[:, start:stop].T
            cues.append(members @ lex_scores / norms[:, None] + bias)
        return np.stack([*cues, np.mean(cues, axis=0) if hypotheses.scores is None else hypotheses.scores])

    def norms(self, codemap: Codemap, members: np.ndarray) -> list[np.ndarray]:
        if not self.normalise:
            return [np.ones(len(members), np.float32)] * len(self.spans)
        gram = codemap.stored_gram if len(self.spans) == 1 else None
        return [region_lengths(members, codemap.encodings[:, start:stop], gram) for start, stop in self.spans]

    def hypotheses(self, collection: "Collection", image_id: int, codemap: Codemap) -> Hypotheses:
        if self.proposals is None:
            return hierarchy(codemap)
        return read_hypotheses(self.proposals, collection.snapshot.info(image_id).path, codemap, len(self.classes))

    def _scored(self, collection: "Collection", image_id: int, codemap: Codemap) -> tuple[np.ndarray, np.ndarray]:
        hypotheses = self.hypotheses(collection, image_id, codemap)
        return hypotheses.members, np.tensordot(self.gains, self.cues(codemap, hypotheses), 1)


def paste(members: np.ndarray, scores: np.ndarray, blend: bool) -> np.ndarray:
    """(lexes, classes): the mean or the best of the scores of the hypotheses that hold each lex; -inf if none does."""
    if blend:
        holders = members.sum(axis=0)[:, None]
        return np.where(holders > 0, members.T @ scores / np.maximum(holders, 1), -np.inf)
    pasted = np.full((members.shape[1], scores.shape[1]), -np.inf, np.float32)
    lexes, regions = np.nonzero(members.T)
    covered, starts = np.unique(lexes, return_index=True)
    pasted[covered] = np.maximum.reduceat(scores[regions], starts)
    return pasted


def _label(pasted: np.ndarray, floor: float | None) -> np.ndarray:
    passes = pasted.max(axis=1) > (-np.inf if floor is None else floor)
    return np.where(passes, pasted.argmax(axis=1), BACKGROUND).astype(np.int16)


def train_regions(
    examples: Examples,
    *,
    estimator: Any = None,
    proposals: str | os.PathLike | None = None,
    fuse_channels: bool = False,
    normalise: bool = True,
    blend: bool = True,
    client: Any = None,
    workers: int | None = None,
) -> RegionSegmenter:
    """Fit on all examples. The fusion's gains and the background's floor come from a quarter that a first fit omits."""
    classes, dims = len(examples.classes), examples.dims
    spans = [[0, dims]]
    if checked_choice("fuse_channels", fuse_channels, (True, False)):
        spans = [[span.start, span.stop] for span in getattr(examples.collection.encoder, "channels", {}).values()]
        if len(spans) < 2:
            raise InputError("this index has one channel, so there are none to fuse; leave fuse_channels out")
    blank = RegionSegmenter(
        channel_weights=np.zeros((classes, dims), np.float32),
        channel_bias=np.zeros((len(spans), classes), np.float32),
        spans=spans,
        gains=np.r_[np.full(len(spans), 1 / len(spans)), 0].astype(np.float32),
        normalise=checked_choice("normalise", normalise, (True, False)),
        blend=checked_choice("blend", blend, (True, False)),
        proposals=None if proposals is None else str(Path(proposals).expanduser().resolve()),
        encoder=examples.collection.digest,
        **examples.model_fields(),
    )
    quota = min(max(MAX_SAMPLE_VALUES // max(dims, classes) // len(examples), 1), _REGIONS_PER_IMAGE)
    samples = examples.map(partial(_sample_regions, model=blank, quota=quota), "Reading labels", client, workers)
    model = _fit(blank, samples, estimator)

    held = np.flatnonzero(examples.folds(_HOLD_OUT_EVERY) == 0)[:_MAX_HELD_OUT]
    rest = np.setdiff1d(np.arange(len(examples)), held)
    # Too few examples to spare any: settle for the training fit.
    spared = (examples.tags[rest] > 0).any(axis=0).mean() >= 0.8
    trial = _fit(blank, [samples[number] for number in rest], estimator) if spared else model
    cases = examples.subset(held if spared else range(min(len(examples), _MAX_HELD_OUT)))
    gains, floor = _tune(trial, cases.map(partial(_try_out, model=trial), "Tuning", client, workers))
    return replace(model, gains=gains, floor=floor)


def region_overlaps(members: np.ndarray, truth: Overlaps, classes: int) -> np.ndarray:
    """(R, classes): intersection over union with each class's pixels, among the labelled ones."""
    common = members @ truth.shares
    ratios = common / (common.sum(axis=1, keepdims=True) + truth.shares.sum(axis=0) - common)
    targets = np.zeros((len(members), classes + 1), np.float32)
    targets[:, truth.columns] = ratios
    return targets[:, :-1]


def _sample_regions(examples: Examples, number: int, model: RegionSegmenter, quota: int) -> tuple[np.ndarray, ...]:
    """The true regions, then hypotheses drawn with a leaning to large ones."""
    codemap, truth = labelled_codemap(examples, number)
    members = model.hypotheses(examples.collection, int(examples.ids[number]), codemap).members
    known = members @ truth.shares.sum(axis=1)
    members, known = members[known > 0], known[known > 0]
    order = np.argsort(np.random.default_rng(len(members)).exponential(size=len(members)) / known)
    cover = truth.shares / codemap.lattice.areas[:, None]
    members = np.vstack([(cover >= np.minimum(0.5, cover.max(axis=0))).T[::-1], members[order]])[:quota]
    features = members @ codemap.encodings
    for (start, stop), norms in zip(model.spans, model.norms(codemap, members), strict=True):
        features[:, start:stop] /= norms[:, None]
    return features, region_overlaps(members, truth, len(model.classes))


def _fit(blank: RegionSegmenter, samples: Sequence[tuple[np.ndarray, ...]], estimator: Any) -> RegionSegmenter:
    features, targets = (np.concatenate(part) for part in zip(*samples, strict=True))
    fits = []
    for channel in (features[:, start:stop] for start, stop in blank.spans):
        if estimator is None:
            energy = 1 if blank.normalise else float(np.vecdot(channel, channel).mean())
            fits.append(fit_ridge(channel, targets, _RIDGE * energy))
        elif hasattr(estimator, "decision_function"):
            raise InputError("method='regions' regresses overlaps; give a regressor such as LinearSVR()")
        else:
            rows = [linear_form(fit_estimator(estimator, channel, column), channel.shape[1]) for column in targets.T]
            fits.append((np.vstack([weights for weights, _ in rows]), np.hstack([bias for _, bias in rows])))
    weights, biases = zip(*fits, strict=True)
    return replace(blank, channel_weights=np.hstack(weights), channel_bias=np.stack(biases))


def _try_out(examples: Examples, number: int, model: RegionSegmenter) -> tuple[Hypotheses, np.ndarray, Overlaps]:
    codemap, truth = labelled_codemap(examples, number)
    hypotheses = model.hypotheses(examples.collection, int(examples.ids[number]), codemap)
    return hypotheses, model.cues(codemap, hypotheses), truth


def _tune(
    model: RegionSegmenter, cases: Sequence[tuple[Hypotheses, np.ndarray, Overlaps]]
) -> tuple[np.ndarray, float | None]:
    classes, gains = len(model.classes), model.gains.copy()
    fused = len(model.spans) + any(hypotheses.scores is not None for hypotheses, _, _ in cases)
    if fused > 1:
        cues = np.hstack([cues[:fused].reshape(fused, -1) for _, cues, _ in cases])
        targets = np.concatenate([region_overlaps(found.members, truth, classes).ravel() for found, _, truth in cases])
        gains[:fused] = fusion_weights(cues.T, targets)
    if not any(BACKGROUND in truth.columns for _, _, truth in cases):
        return gains, None

    common, predicted, actual = np.zeros((3, len(_FLOORS), classes + 1))
    for hypotheses, cues, truth in cases:
        pasted = paste(hypotheses.members, np.tensordot(gains, cues, 1), model.blend)
        shares = np.zeros((len(pasted), classes + 1))
        shares[:, truth.columns] = truth.shares
        actual += shares.sum(axis=0)
        for row, floor in enumerate(_FLOORS):
            labels = _label(pasted, floor)
            np.add.at(common[row], labels, shares[np.arange(len(labels)), labels])
            np.add.at(predicted[row], labels, shares.sum(axis=1))
    overlap = (common / np.maximum(predicted + actual - common, 1e-9)).sum(axis=1)
    # Of floors that do equally well, the middle one has the most room for images that differ.
    return gains, float(np.median(_FLOORS[np.isclose(overlap, overlap.max())]))
