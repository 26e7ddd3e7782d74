"""The patch segmenter: patch posteriors, pixel probability maps, then a label for each region."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from codemaps.classify.model import BACKGROUND, Model, Predictions
from codemaps.classify.patches.features import CHANNELS, CUTOFF, PatchCodes, grid_patches
from codemaps.classify.patches.logistic import sigmoid
from codemaps.classify.patches.maps import pixel_maps, region_means
from codemaps.classify.patches.meanshift import mean_shift
from codemaps.core.lattice import resize_nearest
from codemaps.encoders.codebook import Codebook
from codemaps.encoders.descriptors import Patches
from codemaps.storage.lattice_codec import decode_lattice

if TYPE_CHECKING:
    from codemaps.collection import Collection

_CLASSES_AT_ONCE = 32


@dataclass(kw_only=True, eq=False, repr=False)
class PatchSegmenter(Model):
    """It reads pixels and no codes, so it fits any index. A class's image score is its best region's probability."""

    kind = "patches"
    reads_pixels = True

    vocabulary: dict[str, np.ndarray]
    weights: dict[str, np.ndarray]  # per channel: (words, block, classes, classifiers); the last are PC and MPC
    biases: dict[str, np.ndarray]  # per channel: (classes, classifiers)
    side: int
    regions: str  # "meanshift", "lattice" or "none"
    background_threshold: float  # a region whose best probability is no higher is background

    def apply(self, collection: "Collection", ids: np.ndarray, allowed: np.ndarray | None) -> Predictions:
        scores, label_maps = np.zeros((len(ids), len(self.classes)), np.float32), []
        for row, image_id in enumerate(map(int, ids)):
            columns = np.arange(len(self.classes)) if allowed is None else np.flatnonzero(allowed[row])
            if not len(columns):
                label_maps.append(np.full((1, 1), BACKGROUND, np.int16))
                continue
            labels, best, scores[row, columns] = self.best_classes(*self.read(collection, image_id), columns)
            label_maps.append(np.where(best > self.background_threshold, labels, np.int16(BACKGROUND)))
        return Predictions.of_label_maps(scores, label_maps)

    def probability_maps(self, collection: "Collection", image_id: int) -> np.ndarray:
        """(classes, height, width) float32 at the working size, for all classes whatever the prior says."""
        image = collection.photo(image_id, self.side).pixels
        return pixel_maps(*self.posteriors(image, np.arange(len(self.classes))))

    def read(self, collection: "Collection", image_id: int) -> tuple[np.ndarray, np.ndarray | None]:
        """An image at the working size, and the map of its regions."""
        image = collection.photo(image_id, self.side).pixels
        if self.regions == "lattice":
            stored = decode_lattice(collection.snapshot.lattice_bytes(image_id))
            return image, resize_nearest(stored.labels, (image.shape[1], image.shape[0]))
        return image, mean_shift(image).labels if self.regions == "meanshift" else None

    def posteriors(self, image: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, Patches]:
        """(patches, columns): the mean over both channels and all classifiers. Averaging maps gives the same."""
        total = []
        for channel, book in self._books.items():
            weights, biases = self.weights[channel], self.biases[channel][columns]
            patches = grid_patches(image, channel)
            codes = PatchCodes.of(book.assign(patches.descriptors(), CUTOFF), book, 0 if weights.shape[1] == 1 else 2)
            chosen = weights if len(columns) == len(self.classes) else weights.take(columns, axis=2)
            probabilities = sigmoid(codes.times(chosen.reshape(*chosen.shape[:2], -1)) + biases.ravel())
            total += [probabilities[:, head :: biases.shape[1]] for head in range(biases.shape[1])]
        return sum(total[1:], total[0]) / len(total), patches

    def best_classes(
        self, image: np.ndarray, regions: np.ndarray | None, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each pixel's most probable of the ascending `columns`, its probability, and each column's highest."""
        size = image.shape[0] * image.shape[1] if regions is None else int(regions.max()) + 1
        labels, best, peaks = np.zeros(size, np.int16), np.full(size, -1, np.float32), []
        for column, probabilities in zip(columns, self._probabilities(image, regions, columns), strict=True):
            np.copyto(labels, np.int16(column), where=probabilities > best)
            np.maximum(best, probabilities, out=best)
            peaks.append(probabilities.max())
        if regions is None:
            return labels.reshape(image.shape[:2]), best.reshape(image.shape[:2]), np.array(peaks)
        return labels.take(regions), best.take(regions), np.array(peaks)

    def _probabilities(
        self, image: np.ndarray, regions: np.ndarray | None, columns: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Class by class, the probability of each region, or else of each pixel."""
        posteriors, patches = self.posteriors(image, columns)
        for start in range(0, len(columns), _CLASSES_AT_ONCE):
            maps = pixel_maps(posteriors[:, start : start + _CLASSES_AT_ONCE], patches)
            yield from maps.reshape(len(maps), -1) if regions is None else region_means(maps, regions)

    @cached_property
    def _books(self) -> dict[str, Codebook]:
        return {channel: Codebook.from_arrays(self.vocabulary, channel) for channel in CHANNELS}
