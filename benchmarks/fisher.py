"""Fisher encoding and indexing on one core, against the fastest of VLFeat, scikit-image and OpenCV at each stage."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

import codemaps
from benchmarks import fisher_peers as peers
from benchmarks.harness import Comparison, best_time, images_of, main
from codemaps.encoders.handcrafted import FisherEncoder
from codemaps.encoders.pipeline import spread
from codemaps.formats.images import read_image, reduced_size

PHOTOS = 12
INDEXED = 400


def fastest(candidates: dict[str, Callable[..., Any]], *arguments: Any) -> tuple[str, Callable[..., Any]]:
    return min(candidates.items(), key=lambda item: best_time(lambda: item[1](*arguments), 1))


class PeerPipeline:
    """The steps of `encoder`, with as many patches, dimensions and Gaussians, each by the peer that is fastest here."""

    def __init__(self, encoder: FisherEncoder, images: list[np.ndarray]) -> None:
        self.encoder, levels = encoder, peers.pyramid(images[0], encoder.scales)
        slics = {"scikit-image": peers.skimage_lattice, "VLFeat": peers.vlfeat_lattice}
        slic_name, self.lattice = fastest(slics, images[0], encoder.lexes)
        sift_name, self.sift = fastest({"VLFeat": peers.vlfeat_sift, "OpenCV": peers.opencv_sift}, levels)
        samples = zip(*(self._descriptors(peers.pyramid(image, encoder.scales)) for image in images), strict=True)
        self.books = [
            peers.fit_book(np.concatenate(sample), dims, encoder.gaussians)
            for sample, dims in zip(samples, (encoder.sift_dims, encoder.colour_dims), strict=True)
        ]
        fishers = {"VLFeat": peers.vlfeat_fisher, "scikit-image": peers.skimage_fisher}
        fisher_name, self.fisher = fastest(fishers, self.describe(images[0])[1][0][:100], self.books[0])
        self.name = f"{slic_name} SLIC, {sift_name} SIFT, {fisher_name} Fisher"
        self.matrices = [
            matrix.reshape(-1, matrix.shape[2]).astype(np.float32)
            for name, matrix in encoder.vocabulary.items()
            if name.endswith("_pca")
        ]

    def describe(self, image: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The pyramid, and each channel's reduced descriptors."""
        levels = peers.pyramid(image, self.encoder.scales)
        return levels, list(map(peers.reduce, self._descriptors(levels), self.books))

    def codemap(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        labels, (levels, channels) = self.lattice(image, self.encoder.lexes), self.describe(image)
        owners = peers.at_patches(labels, levels)
        order, cuts = np.argsort(owners, kind="stable"), np.unique(np.bincount(owners).cumsum())[:-1]
        parts = []
        for points, book, matrix in zip(channels, self.books, self.matrices, strict=True):
            vectors = np.array([self.fisher(lex, book) for lex in np.split(points[order], cuts)], np.float32)
            reduced = np.copysign(np.sqrt(np.abs(vectors)), vectors) @ matrix
            parts.append(reduced / np.maximum(np.linalg.norm(reduced, axis=1, keepdims=True), 1e-30))
        encodings = np.hstack(parts)
        return labels, encodings, encodings @ encodings.T

    def index(self, paths: list[Path], folder: str) -> None:
        for path in paths:
            image = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
            size = reduced_size(image.shape[1::-1], self.encoder.side)
            np.savez(Path(folder, path.stem), *self.codemap(cv2.resize(image, size, interpolation=cv2.INTER_AREA)))

    def _descriptors(self, levels: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        return self.sift(levels), peers.opencv_colour(levels, 2)


def run(data: Path, work: Path) -> list[Comparison]:
    cv2.setNumThreads(1)
    with threadpool_limits(1), tempfile.TemporaryDirectory(dir=work) as folder:
        paths = sorted(images_of(data, "voc756").iterdir())
        encoder, some = FisherEncoder().fit(paths), spread(paths, PHOTOS)
        images = [read_image(path, max_side=encoder.side).pixels for path in some]
        peer = PeerPipeline(encoder, images)

        def ours(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            codemap = codemaps.encode(image, encoder)
            return codemap.lattice.edges, codemap.gram

        encoding = [best_time(lambda each=each: list(map(each, images))) / PHOTOS for each in (ours, peer.codemap)]
        index = codemaps.create(Path(folder, "photos.zarr"), encoder)
        index.add(paths[-4:], workers=1, progress=False)
        started = time.perf_counter()
        added = index.add(spread(paths[:-4], INDEXED), workers=1, progress=False).added
        indexing = (time.perf_counter() - started) / added, best_time(lambda: peer.index(some, folder)) / PHOTOS
    same = "VOC photos at 448 px, one core, with equal patches, dimensions and Gaussians and a fitted vocabulary."
    return [
        Comparison("Fisher, pixels to codemap", *(1e3 * t for t in encoding), peer.name, "ms an image", 5, same),
        Comparison(
            "Fisher indexing, file to committed store",
            *(1e3 * t for t in indexing),
            peer.name,
            "ms an image",
            8,
            f"{same} Ours adds {added} photos on one running Dask worker, and compresses, makes seeds and commits. "
            "The peer only saves its raw arrays, without syncing them.",
        ),
    ]


if __name__ == "__main__":
    main(run)
