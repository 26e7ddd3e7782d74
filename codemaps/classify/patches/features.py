"""Grid patches in two channels, and their sparse Fisher vectors, which are never made dense."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from codemaps.core.products import add_rows
from codemaps.encoders.codebook import Assigned, Codebook
from codemaps.encoders.descriptors import KINDS, Patches, extract_patches
from codemaps.encoders.feature_maps import feature_map
from codemaps.encoders.statistics import add_codes, block_size

CHANNELS = {"texture": KINDS["sift"], "colour": KINDS["colour"]._replace(span=4)}
SIDE = 448
SCALES = 5
DIMS = 50
CUTOFF = 0.02
SECONDS_EACH = 0.02  # roughly what reading and describing an image takes
_STEP = 2  # cells from one patch to the next: half a patch
_FIT_PATCHES = 30_000


def grid_patches(image: np.ndarray, channel: str) -> Patches:
    """Both channels have the same patches, in the same order."""
    return extract_patches(image, CHANNELS[channel], SCALES, _STEP)


def fit_codebook(descriptors: np.ndarray, channel: str, gaussians: int, seed: int) -> Codebook:
    sample = descriptors[np.random.default_rng(seed).permutation(len(descriptors))[:_FIT_PATCHES]].astype(np.float32)
    return Codebook.fit(sample, DIMS, gaussians, spherical=False, mirror=CHANNELS[channel].mirror(), seed=seed)


class PatchCodes(NamedTuple):
    """A block-sparse (patches, words * block) matrix. Word k has the entries starts[k]:starts[k + 1]."""

    size: int  # patches
    starts: np.ndarray
    patches: np.ndarray  # (entries,)
    blocks: np.ndarray  # (entries, block) float32

    @classmethod
    def of(cls, assigned: Assigned, book: Codebook, order: int) -> "PatchCodes":
        """Fisher vectors (order 2) or bags of words (order 0), with a signed square root and unit length."""
        by_word = np.argsort(assigned.words, kind="stable")
        entries = Assigned(assigned.points, *(column[by_word] for column in assigned[1:]))
        blocks = np.zeros((len(by_word), block_size(order, book.means.shape[1])), np.float32)
        add_codes(blocks, np.arange(len(blocks)), entries, book)
        feature_map(blocks, "hellinger")
        lengths = np.sqrt(np.bincount(entries.patches, np.vecdot(blocks, blocks))).astype(np.float32)
        blocks /= np.maximum(lengths, 1e-30)[entries.patches, None]
        starts = np.searchsorted(entries.words, np.arange(len(book.means) + 1))
        return cls(len(assigned.points), starts, entries.patches, blocks)

    def times(self, weights: np.ndarray) -> np.ndarray:
        """(patches, classes), for (words, block, classes) weights."""
        products = np.empty((len(self.blocks), weights.shape[2]), np.float32)
        for word, entries in self._words():
            np.matmul(self.blocks[entries], weights[word], out=products[entries])
        scores = np.zeros((self.size, weights.shape[2]), np.float32)
        add_rows(scores, self.patches, products)
        return scores

    def transposed_times(self, residuals: np.ndarray) -> np.ndarray:
        """(words, block, classes), for (patches, classes) residuals."""
        gradient = np.zeros((len(self.starts) - 1, self.blocks.shape[1], residuals.shape[1]), np.float32)
        spread = residuals.take(self.patches, axis=0)
        for word, entries in self._words():
            np.matmul(self.blocks[entries].T, spread[entries], out=gradient[word])
        return gradient

    def _words(self) -> Iterator[tuple[int, slice]]:
        return ((word, slice(*ends)) for word, ends in enumerate(pairwise(self.starts.tolist())) if ends[1] > ends[0])
