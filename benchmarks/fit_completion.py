"""Fit core.cues.WEIGHTS: `python -m benchmarks.fit_completion DATA WORK`.

It trains on queries drawn at random from the labelled sets, never those of their queries.csv, and climbs a smooth
form of what search_quality measures: each hit's IoU, and whether that passes 0.5.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from benchmarks import harness
from benchmarks.search_quality import DEPTH, UNLABELLED, LabelledSet
from codemaps import Index, Query
from codemaps.core.appearance import Lexes
from codemaps.core.cues import WEIGHTS, cues
from codemaps.search.finder import Finder
from codemaps.search.options import Options
from codemaps.search.ranking import ranked

# Each store's weight in the objective. The default encoder counts most.
STORES = {
    ("msrc21", "dinov2"): 2,
    ("davis20", "dinov2"): 1,
    ("coco415", "dinov2"): 2.5,
    ("msrc21", "fisher"): 0.5,
    ("davis20", "fisher"): 0.5,
}
QUERIES_PER_CLASS = 4
PASS_SOFTNESS, DECAY = 0.08, 4e-4


class Sample(NamedTuple):
    """One relevant hit."""

    cues: np.ndarray  # (cues, lexes)
    right: np.ndarray  # (lexes,) pixels of the class
    wrong: np.ndarray  # (lexes,) other labelled pixels
    weight: float


def training_queries(data: LabelledSet) -> list[tuple[str, int]]:
    random, queries = np.random.default_rng(0), []
    for name, paths in sorted(data.showing.items()):
        if name not in (0, UNLABELLED) and len(paths) >= 5:
            unseen = [path for path in sorted(paths) if (path, name) not in data.queries]
            large = [path for path in unseen if np.mean(data.labels[path] == name) > 0.015]
            queries += [(str(path), name) for path in random.permutation(large)[:QUERIES_PER_CLASS]]
    return queries


def samples(index: Index, data: LabelledSet, total: float) -> list[Sample]:
    collection, found = index.collection, []
    paths = {info.id: info.path for info in collection.snapshot.iter_infos()}
    lattices = {path: collection.codemap(image_id).labels for image_id, path in paths.items()}
    for path, name in training_queries(data):
        ranker = Finder(collection, [Query(path, data.labels[path] == name)], [], Options()).ranker
        batch = ranker.grow(np.array([image_id for image_id in paths if paths[image_id] != path]))
        scores = ranker.scores(batch)
        for rank, row in enumerate(ranked(batch.ids, scores)[:DEPTH]):
            if (other := paths[batch.ids[row]]) in data.showing[name]:
                lexes, labels = Lexes.stored(batch.packed, row), data.labels[other]
                grown = batch.grown.members[batch.packed.lexes_of(row)]
                right, wrong = (
                    np.bincount(lattices[other][pixels], minlength=len(grown))
                    for pixels in (labels == name, (labels != name) & (labels != UNLABELLED))
                )
                weight = 1 / min(len(data.showing[name]), DEPTH) + 0.3 * (rank < 2)
                found.append(Sample(cues(lexes, grown, float(scores[row]), ranker.appearance), right, wrong, weight))
    scale = total / sum(sample.weight for sample in found)
    return [sample._replace(weight=sample.weight * scale) for sample in found]


def fit(hits: list[Sample]) -> np.ndarray:
    values = np.hstack([hit.cues for hit in hits])
    right, wrong = (np.concatenate([getattr(hit, side) for hit in hits]) for side in ("right", "wrong"))
    owners = np.repeat(np.arange(len(hits)), [len(hit.right) for hit in hits])
    weights, truths = np.array([hit.weight for hit in hits]), np.bincount(owners, right)
    spreads = values.std(axis=1)

    def loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        kept = expit(coefficients.astype(np.float32) @ values)
        unions = truths + np.bincount(owners, kept * wrong)
        overlaps = np.bincount(owners, kept * right) / unions
        passed = expit((overlaps - 0.5) / PASS_SOFTNESS)
        slopes = weights * (1 + passed * (1 - passed) / PASS_SOFTNESS / 2) / unions
        per_lex = slopes[owners] * (right - overlaps[owners] * wrong) * kept * (1 - kept)
        decay = DECAY * coefficients * spreads**2
        return decay @ coefficients / 2 - weights @ (overlaps + passed / 2), decay - values @ per_lex.astype(np.float32)

    return minimize(loss, list(WEIGHTS.values()), jac=True, method="BFGS", options={"maxiter": 60}).x


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="a folder in which to keep the stores")
    arguments = parser.parse_args()
    data, hits = arguments.data.resolve(), []
    for (name, encoder), weight in STORES.items():
        hits += samples(harness.store(data, arguments.work, name, encoder), LabelledSet(data / name), weight)
    for cue, value in zip(WEIGHTS, fit(hits), strict=True):
        print(f'"{cue}": {value:.1f},')


if __name__ == "__main__":
    main()
