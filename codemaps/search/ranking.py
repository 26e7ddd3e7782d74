"""Scoring and outlining a batch of stored images. This is the work that Dask tasks do."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from codemaps.collection import Collection
from codemaps.core.appearance import Appearance
from codemaps.core.completion import complete
from codemaps.core.expansion import corrected_scores
from codemaps.core.growing import Grown, grow, score_pooled
from codemaps.core.packed import PackedCodemaps
from codemaps.search.options import Options


class Match(NamedTuple):
    """A hit before its image is looked up."""

    id: int
    score: float
    shapes: list[tuple[float, np.ndarray]]


class Batch(NamedTuple):
    """Some images, each with its best grown region."""

    ids: np.ndarray
    packed: PackedCodemaps
    grown: Grown


@dataclass(frozen=True, eq=False)
class Ranker:
    """All that decides an image's score and mask. Neither depends on the other images in a batch."""

    collection: Collection
    options: Options
    appearance: Appearance

    def grow(self, ids: np.ndarray) -> Batch:
        packed = self.collection.snapshot.read(ids)
        return Batch(ids, packed, grow(packed, self.appearance.direction))

    def scores(self, batch: Batch) -> np.ndarray:
        if not self.options.expand:
            return batch.grown.scores
        return corrected_scores(batch.grown.scores, score_pooled(batch.grown.pooled, self.appearance.correction))

    def matches(self, batch: Batch, rows: np.ndarray) -> list[Match]:
        """Outline the given images of `batch`. One with no segment inside the limits is left out."""
        options, packed, scores, found = self.options, batch.packed, self.scores(batch)[rows], []
        if options.complete:
            outlines = complete(packed, rows, batch.grown.members, scores, self.appearance)
        else:
            regions = (np.flatnonzero(batch.grown.members[packed.lexes_of(row)]) for row in rows)
            outlines = [[shape] for shape in zip(scores.tolist(), regions, strict=True)]
        for row, shapes in zip(rows.tolist(), outlines, strict=True):
            if options.limits_area:
                areas = packed.areas[packed.lexes_of(row)]
                shapes = [shape for shape in shapes if options.allows_area(float(areas[shape[1]].sum()))]
            if shapes and shapes[0][0] >= options.lowest_score:
                found.append(Match(int(batch.ids[row]), shapes[0][0], shapes))
        return found

    def score_images(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ids and scores of those images that could be among the hits."""
        scores = self.scores(self.grow(ids))
        kept = ranked(ids, scores, self.options.lowest_score)[: None if self.options.drops_hits else self.options.k]
        return ids[kept], scores[kept]

    def match_images(self, ids: np.ndarray) -> list[Match]:
        batch = self.grow(ids)
        return self.matches(batch, ranked(ids, self.scores(batch), self.options.lowest_score))


def ranked(ids: np.ndarray, scores: np.ndarray, lowest: float = -np.inf) -> np.ndarray:
    """The places of the scores of at least `lowest`: best first, and by id among equals."""
    order = np.lexsort((ids, -scores))
    return order[scores[order] >= np.float64(lowest)]
