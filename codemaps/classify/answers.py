"""A model's answer for one image, stored or fresh, and its forms as a label map, a hit and a finding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from codemaps.classify.model import BACKGROUND, Model, Predictions
from codemaps.core.completion import label_parts
from codemaps.core.lattice import Lattice, resize_nearest
from codemaps.errors import InputError
from codemaps.formats.findings import Finding, Instance
from codemaps.formats.rle import region_rle
from codemaps.search.hits import Hit
from codemaps.storage.catalogue import ImageInfo
from codemaps.storage.lattice_codec import decode_lattice, encode_lattice
from codemaps.storage.sweeps import Result, StoredSweep

if TYPE_CHECKING:
    from codemaps.collection import Collection

_PER_READ = 256
_WHOLE_IMAGE = np.zeros((1, 1), np.uint16)


@dataclass(frozen=True, eq=False)
class Answer:
    collection: "Collection"
    model: Model
    info: ImageInfo
    result: Result

    @property
    def id(self) -> int:
        return self.info.id

    @property
    def localised(self) -> bool:
        return len(self.result.labels) > 0

    @cached_property
    def lattice(self) -> Lattice:
        return decode_lattice(self._lattice_bytes)

    def all_scores(self) -> np.ndarray:
        """(classes,). Those that a sweep did not keep come from the codes."""
        return self.result.scores if self._complete else self._fresh.scores[0]

    def all_lex_scores(self) -> np.ndarray:
        lex_scores = self.result.lex_scores if self._complete else self._fresh.lex_scores
        if lex_scores is None:
            raise InputError(f"a {self.model.kind} model has no lex scores; train with another method")
        return lex_scores

    def paint(self, values: np.ndarray) -> np.ndarray:
        """The label map at the original's size, with `values` for the columns and, last, for the background."""
        if not self.localised:
            raise InputError(f"a {self.model.kind} model scores whole images only; train with another method")
        return resize_nearest(values[self.result.labels].take(self.lattice.labels), self.info.size)

    def hit(self, column: int, score: float) -> Hit:
        """Outlines the class; where it won no lex, its likeliest ones; and failing that the whole image."""
        region = self.result.labels == column if self.localised else np.ones(1, bool)
        if not region.any() and self.result.lex_scores is not None:
            lex_scores = self.all_lex_scores()[:, column] / self.lattice.areas
            region = lex_scores >= (np.median(lex_scores) + lex_scores.max()) / 2
        parts = label_parts(region if region.any() else ~region, self.lattice.edges)
        lexes = [np.flatnonzero(parts == part) for part in np.unique(parts[parts >= 0])]
        lexes.sort(key=lambda members: -self.lattice.areas[members].sum())
        shapes = [(float(score), members) for members in lexes]
        return Hit.from_info(self.collection, self.info, score, shapes, self.model.names[column], self._lattice_bytes)

    def finding(self, columns: Sequence[int] | None = None, floor: float = -np.inf) -> Finding:
        """With an instance for each of `columns` that is in the label map and scores at least `floor`."""
        names, labels = self.model.names, self.result.labels
        wanted = set(range(len(names)) if columns is None else columns)
        present = wanted.intersection(np.unique(labels[labels != BACKGROUND]).tolist())
        scores = dict(zip(self.result.columns.tolist(), self.result.scores.tolist(), strict=True))
        if missing := (present if len(wanted) == len(names) else wanted) - scores.keys():
            scores |= {column: float(self.all_scores()[column]) for column in missing}
        ranked = sorted(wanted & scores.keys(), key=lambda column: (-scores[column], column))
        instances = [
            Instance(names[column], scores[column], region_rle(self.lattice.labels, labels == column, self.info.size))
            for column in ranked
            if column in present and scores[column] >= floor
        ]
        hit = Hit.from_info(self.collection, self.info, scores[ranked[0]], [], lattice=self._lattice_bytes)
        return replace(hit.finding(), instances=instances, tags={names[column]: scores[column] for column in ranked})

    @property
    def _complete(self) -> bool:
        return len(self.result.columns) == len(self.model.classes)

    @cached_property
    def _fresh(self) -> Predictions:
        return self.model.apply(self.collection, np.array([self.id]), None)

    @cached_property
    def _lattice_bytes(self) -> bytes:
        if not self.localised:
            return encode_lattice(Lattice(_WHOLE_IMAGE))
        return self.result.lattice or self.collection.snapshot.lattice_bytes(self.id)


def stored_answers(collection: "Collection", stored: StoredSweep, model: Model, ids: np.ndarray) -> Iterator[Answer]:
    for some in (ids[start : start + _PER_READ] for start in range(0, len(ids), _PER_READ)):
        for info, result in zip(collection.snapshot.infos(some), stored.results(some), strict=True):
            yield Answer(collection, model, info, result)


def fresh_answers(collection: "Collection", model: Model, ids: np.ndarray) -> Iterator[Answer]:
    columns = np.arange(len(model.classes))
    for some, found in model.predict_all(collection, ids):
        for image, info in enumerate(collection.snapshot.infos(some)):
            lexes = slice(*found.starts[image : image + 2])
            lex_scores = None if found.lex_scores is None else found.lex_scores[lexes]
            lattice = encode_lattice(found.lattices[image]) if found.lattices else None
            result = Result(columns, found.scores[image], found.labels[lexes], lex_scores, lattice)
            yield Answer(collection, model, info, result)
