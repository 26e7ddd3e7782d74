"""Scoring many regions of one image: a Fisher codemap against a VLFeat Fisher vector of each region.

It also redraws Figure 2 of the Codemaps paper, time against regions, lexes and classes, as WORK/region_scoring.png.
"""

import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

import codemaps
from benchmarks import fisher_peers as peers
from benchmarks.fisher import PeerPipeline
from benchmarks.harness import Comparison, best_time, images_of, main
from codemaps.encoders.handcrafted import FisherEncoder
from codemaps.encoders.pipeline import spread
from codemaps.formats.images import read_image

REGIONS = (1, 10, 100, 1000)
LEXES = (50, 100, 200, 400, 800, 1600)
CLASSES = (1, 20, 100, 1000)
_USUAL_CLASSES = 20


def compact_regions(labels: np.ndarray, count: int) -> np.ndarray:
    """(count, lexes) bool: the lexes nearest a random one, up to a share of the image that averages 20%."""
    random, areas = np.random.default_rng(0), np.bincount(labels.ravel())
    centres = np.stack([np.bincount(labels.ravel(), axis.ravel()) / areas for axis in np.indices(labels.shape)], 1)
    order = np.linalg.norm(centres[random.integers(len(areas), size=count), None] - centres, axis=2).argsort(axis=1)
    inside = areas[order].cumsum(axis=1) - areas[order] / 2 <= random.uniform(0.05, 0.35, (count, 1)) * labels.size
    inside[:, 0] = True
    return np.take_along_axis(inside, order.argsort(axis=1), axis=1)


def our_time(
    image: np.ndarray, encoder: FisherEncoder, weights: np.ndarray, count: int, *, exact: bool = True
) -> float:
    """From pixels to scores, the lattice included. Without `exact`, scores are not normalised."""
    regions = compact_regions(encoder.make_lattice(image).labels, count)

    def score() -> np.ndarray:
        codemap = codemaps.encode(image, encoder)
        return codemap.score(weights, regions) if exact else regions @ codemap.lex_scores(weights)

    return best_time(score, 5)


def peer_vectors(image: np.ndarray, encoder: FisherEncoder, peer: PeerPipeline) -> tuple[np.ndarray, np.ndarray]:
    """The normalised vector of each region, and the time by which it was done. Patches are described only once."""
    labels = encoder.make_lattice(image).labels
    regions, vectors, times = compact_regions(labels, REGIONS[-1]), [], []
    started = time.perf_counter()
    levels, channels = peer.describe(image)
    owners = peers.at_patches(labels, levels)
    for region in regions:
        inside = region[owners]
        vector = np.concatenate(
            [peers.vlfeat_fisher(x[inside], book) for x, book in zip(channels, peer.books, strict=True)]
        )
        vectors.append(vector / np.linalg.norm(vector))
        times.append(time.perf_counter() - started)
    return np.array(vectors), np.array(times)


def plot(panels: list[tuple[str, tuple[int, ...], dict[str, list[float]]]], target: Path) -> None:
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    for axes, (name, counts, curves) in zip(figure.subplots(1, len(panels), sharey=True), panels, strict=True):
        for label, seconds in curves.items():
            axes.loglog(counts, seconds, "o-", label=label)
        axes.set(xlabel=name, ylabel="seconds an image")
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(target, dpi=90)


def run(data: Path, work: Path) -> list[Comparison]:
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        paths = spread(sorted(images_of(data, "voc756").iterdir()), 12)
        encoder = FisherEncoder(dims=None, kernel="linear", equalise=False).fit(paths)
        images = [read_image(path, max_side=encoder.side).pixels for path in paths]
        image = images[0]
        vectors, times = peer_vectors(image, encoder, PeerPipeline(encoder, images))
        weights = np.random.default_rng(0).standard_normal((CLASSES[-1], vectors.shape[1]), np.float32)
        usual = weights[:_USUAL_CLASSES]

        def peer_time(classes: int, regions: int) -> float:
            return times[regions - 1] + best_time(lambda: vectors[:regions] @ weights[:classes].T)

        ours = [our_time(image, encoder, usual, count) for count in REGIONS]
        theirs = [peer_time(_USUAL_CLASSES, count) for count in REGIONS]
        by_lexes = {
            label: [our_time(image, replace(encoder, lexes=n, lattice="slic"), usual, 1000, exact=exact) for n in LEXES]
            for label, exact in (("codemap", True), ("codemap, not normalised", False))
        }
        by_classes = {
            "codemap": [our_time(image, encoder, weights[:count], 1000) for count in CLASSES],
            "VLFeat, region by region": [peer_time(count, 1000) for count in CLASSES],
        }
    by_regions = dict(zip(by_classes, (ours, theirs), strict=True))
    panels = [("regions", REGIONS, by_regions), ("lexes", LEXES, by_lexes), ("classes", CLASSES, by_classes)]
    plot(panels, work / "region_scoring.png")
    method = (
        "Regions of 20% of a VOC photo on average, 20 classes, full Fisher vectors of SIFT and colour, one core. "
        "Both sides describe the patches once, and ours also pays for its lattice."
    )
    work_name = "Scoring 1,000 regions of an image, from its pixels"
    return [Comparison(work_name, 1e3 * ours[-1], 1e3 * theirs[-1], "VLFeat, region by region", "ms", 300, method)]


if __name__ == "__main__":
    main(run)
