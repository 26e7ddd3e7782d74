"""The patch segmenter on one core, against the same steps as VLFeat, OpenCV, scikit-image and scikit-learn calls."""

from pathlib import Path

import cv2
import numpy as np
from scipy import sparse
from scipy.special import expit
from skimage.segmentation import quickshift
from sklearn.utils.extmath import safe_sparse_dot
from threadpoolctl import threadpool_limits

from benchmarks import fisher_peers as peers
from benchmarks.harness import Comparison, best_time, main, store
from codemaps.classify.patches.features import CHANNELS, CUTOFF, DIMS, SCALES
from codemaps.classify.patches.maps import SIGMA
from codemaps.classify.patches.meanshift import mean_shift
from codemaps.classify.patches.segmenter import PatchSegmenter
from codemaps.encoders.codebook import Codebook
from codemaps.encoders.pipeline import spread

PHOTOS = 8
_STEP = 2


class PeerSegmenter:
    """It has the model's patches, sparsity and weights, but mixtures of its own, so only its time means anything."""

    def __init__(self, model: PatchSegmenter, images: list[np.ndarray]) -> None:
        self.weights = [model.weights[name].reshape(-1, model.biases[name].size) for name in CHANNELS]
        samples = zip(*(self._descriptors(peers.pyramid(image, SCALES)) for image in images), strict=True)
        self.books = [peers.fit_book(np.concatenate(each), DIMS, len(model.weights["colour"])) for each in samples]

    def labels(self, image: np.ndarray, *, regions: bool) -> np.ndarray:
        levels = peers.pyramid(image, SCALES)
        channels = zip(self._descriptors(levels), self.books, self.weights, strict=True)
        scores = sum(expit(safe_sparse_dot(self._fisher(x, book), weights)) for x, book, weights in channels)
        maps = self._maps(scores[:, ::2] + scores[:, 1::2], levels, image.shape[1::-1])
        if not regions:
            return maps.argmax(axis=2)
        segments = quickshift(image, kernel_size=2, max_dist=8)
        members = sparse.csr_array((np.ones(segments.size, np.float32), (segments.ravel(), np.arange(segments.size))))
        return (members @ maps.reshape(segments.size, -1)).argmax(axis=1)[segments]

    @staticmethod
    def _descriptors(levels: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        return peers.vlfeat_sift(levels, _STEP), peers.opencv_colour(levels, 4, _STEP)

    @staticmethod
    def _fisher(descriptors: np.ndarray, book: Codebook) -> sparse.bsr_array:
        """Sparse, from scikit-learn's posteriors: many times faster than a dense VLFeat vector for each patch."""
        points = peers.reduce(descriptors, book)
        gammas = peers.sklearn_mixture(book).predict_proba(points)
        rows, words = np.nonzero(gammas >= CUTOFF * gammas.max(axis=1, keepdims=True))
        z = (points[rows] - book.means[words]) * book.precisions[words]
        blocks = np.hstack([z, (z**2 - 1) / 2**0.5]) * (gammas[rows, words] / np.sqrt(book.weights[words]))[:, None]
        blocks = np.copysign(
            np.sqrt(np.abs(blocks) / np.bincount(rows, np.abs(blocks).sum(axis=1)).astype("f4")[rows, None]), blocks
        )
        layout = blocks[:, None], words, np.searchsorted(rows, np.arange(len(points) + 1))
        return sparse.bsr_array(layout, (len(points), 2 * book.means.size))

    @staticmethod
    def _maps(posteriors: np.ndarray, levels: list[np.ndarray], size: tuple[int, int]) -> np.ndarray:
        """Blurred on each grid and enlarged once: an approximation that favours the peer."""
        grids, start = [], 0
        for level in levels:
            rows, columns = (-(-length // (4 * _STEP)) for length in level.shape[:2])
            grid = posteriors[start : (start := start + rows * columns)].reshape(rows, columns, -1)
            grid = cv2.GaussianBlur(grid, (3, 3), 4 * SIGMA / _STEP)
            grids.append(cv2.resize(grid, grids[0].shape[1::-1]) if grids else grid)
        return cv2.resize(sum(grids), size)


def run(data: Path, work: Path) -> list[Comparison]:
    index = store(data, work, "msrc21", "fisher")
    paths = spread(sorted((data / "msrc21/images").iterdir()), 100)
    model = index.train(data / "msrc21/labels", task="segment", method="patches", images=paths, prior=None)
    collection, columns = index.collection, np.arange(len(model.classes))
    images = [collection.photo(collection.id_of(path), model.side).pixels for path in spread(paths, PHOTOS)]
    cv2.setNumThreads(1)
    peer, comparisons = PeerSegmenter(model, images), []
    for name, regions in (("with regions", True), ("without regions", False)):

        def ours(regions: bool = regions) -> list:
            return [model.best_classes(im, mean_shift(im).labels if regions else None, columns) for im in images]

        def theirs(regions: bool = regions) -> list:
            return [peer.labels(image, regions=regions) for image in images]

        with threadpool_limits(1):
            times = [1e3 * best_time(each) / PHOTOS for each in (ours, theirs)]
        method = f"MSRC photos, {len(columns)} classes, no rejection, one core; equal patches, Gaussians and sparsity."
        peer_name = "VLFeat, scikit-learn, OpenCV" + (", scikit-image's quick shift" if regions else "")
        title = f"Patch segmentation {name}, pixels to labels"
        comparisons.append(Comparison(title, *times, peer_name, "ms an image", 5 if regions else 2, method))
    return comparisons


if __name__ == "__main__":
    main(run)
