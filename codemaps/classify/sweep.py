"""A stored sweep: what a model found in each image of a collection."""

import os
from collections.abc import Callable, Iterator, Mapping
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from codemaps.classify.answers import Answer, stored_answers
from codemaps.classify.choices import Class, Classes, Photo, Regions, class_columns, stack_regions
from codemaps.classify.model import Model, load_model
from codemaps.classify.ranking import best_images
from codemaps.classify.scoring import region_lengths
from codemaps.core.checks import checked_integer, checked_number
from codemaps.core.lattice import resize_nearest
from codemaps.errors import InputError, NotFoundError
from codemaps.formats.findings import Finding
from codemaps.search.hits import Hits
from codemaps.storage.sweeps import StoredSweep, delete_sweep, find_sweep

if TYPE_CHECKING:
    import pyarrow
    from PIL.Image import Image

    from codemaps.collection import Collection


class _Loaded(NamedTuple):
    stored: StoredSweep
    model: Model


class Sweep:
    """Every call sees the newest commit: removed images are gone, and added ones appear once they are swept."""

    def __init__(self, latest: Callable[[], "Collection"], name: str) -> None:
        self.name, self._latest = name, latest
        self._loaded: _Loaded | None = None
        self._state()

    @property
    def model(self) -> Model:
        return self._state()[2]

    @property
    def classes(self) -> dict[int, str]:
        return self.model.classes

    @property
    def background(self) -> int:
        return self.model.background

    def ids(self) -> np.ndarray:
        collection, stored, _ = self._state()
        return stored.ids[collection.snapshot.contains(stored.ids)]

    def __len__(self) -> int:
        return len(self.ids())

    def __repr__(self) -> str:
        return f"<Sweep {self.name!r}: {len(self):,} images, {len(self.classes):,} classes>"

    def scores(self, image: Photo, page: int = 0) -> dict[str, float]:
        """The image's score for every class, by name."""
        answer = self._answer(image, page)
        return dict(zip(answer.model.names, answer.all_scores().tolist(), strict=True))

    def labels(self, image: Photo, page: int = 0) -> np.ndarray:
        """(height, width) class ids as in the training labels, at the upright original's size."""
        answer = self._answer(image, page)
        ids = [*answer.model.classes, answer.model.background]
        return answer.paint(np.array(ids, np.min_scalar_type(max(ids))))

    def lex_scores(self, image: Photo, page: int = 0) -> np.ndarray:
        """(lexes, classes): w.h_i."""
        return self._answer(image, page).all_lex_scores()

    def rescore(self, image: Photo, regions: Regions, page: int = 0) -> np.ndarray:
        """(R, classes) l2-normalised scores of pixel masks, or of (R, lexes) regions, from the stored lex scores."""
        answer = self._answer(image, page)
        lex_scores, codemap = answer.all_lex_scores(), answer.collection.codemap(answer.id)
        members = stack_regions(regions, codemap.size)
        members = (codemap.regions(members) if members.ndim == 3 else members).astype(np.float32)
        if members.shape[1] != len(lex_scores):
            raise InputError(f"give masks of shape {codemap.size[::-1]}, or regions of shape (R, {len(lex_scores)})")
        norms = region_lengths(members, codemap.encodings, codemap.stored_gram)
        return members @ lex_scores / norms[:, None] + getattr(answer.model, "bias", 0)

    def pyramid(self, image: Photo, page: int = 0) -> np.ndarray:
        """(8, classes): the scores of the whole image, of its 2x2 cells row by row, and of its three bands."""
        from codemaps.core.pooling import pyramid_regions

        return self.rescore(image, pyramid_regions(self._answer(image, page).lattice), page)

    def probabilities(self, image: Photo, page: int = 0, classes: Classes = None) -> np.ndarray:
        """(classes, height, width) float32 from 0 to 1, at the upright original's size. They are worked out anew."""
        answer = self._answer(image, page)
        maps = answer.model.probability_maps(answer.collection, answer.id)
        return np.stack([resize_nearest(maps[column], answer.info.size) for column in self._columns(classes)])

    def heat_map(self, image: Photo, name: Class, page: int = 0) -> "Image":
        """The photo, coloured by one class's probability."""
        from codemaps.classify.pictures import heat_map

        answer = self._answer(image, page)
        chances = answer.model.probability_maps(answer.collection, answer.id)[self._columns([name])[0]]
        return heat_map(answer.collection.photo(answer.info).pixels, chances)

    def top(self, name: Class, k: int = 10, min_score: float | None = None) -> Hits:
        """The images that score highest for a class, as hits that outline it."""
        collection, stored, model = self._state()
        (column,), floor = self._columns([name]), _floor(min_score)
        ids, scores = best_images(collection, stored, model, column, checked_integer("k", k, 1, 2**62))
        answers = stored_answers(collection, stored, model, ids[scores >= floor])
        return Hits(answer.hit(column, score) for answer, score in zip(answers, scores, strict=False))

    def answers(self, ids: np.ndarray | None = None) -> Iterator[Answer]:
        collection, stored, model = self._state()
        if ids is not None and len(missing := np.setdiff1d(ids, stored.ids)):
            raise self._not_swept(collection, int(missing[0]), ", or choose only swept ones with images= (--images)")
        return stored_answers(collection, stored, model, self.ids() if ids is None else ids)

    def findings(self, classes: Classes = None, min_score: float | None = None) -> Iterator[Finding]:
        """Each image with an instance for each class in its label map. With a filter, only those that pass it."""
        columns, floor = self._columns(classes), _floor(min_score)
        found = (answer.finding(columns, floor) for answer in self.answers())
        if classes is None and min_score is None:
            return found
        return (item for item in found if item.instances or (min_score is not None and item.score >= floor))

    def export(
        self,
        path: str | os.PathLike,
        format: str | None = None,
        *,
        overwrite: bool = False,
        classes: Classes = None,
        min_score: float | None = None,
    ) -> Path:
        """Write label maps, annotations, a table or pictures; by default in the format that the suffix names."""
        from codemaps.formats.export import export

        findings = self.findings(classes, min_score)
        return export(findings, path, format, overwrite=overwrite, classes=self.classes, background=self.background)

    def to_arrow(self) -> "pyarrow.Table":
        """`id`, `path`, `page`, `class` and `score`: a row for each image and each class kept for it."""
        from codemaps.classify.ranking import score_table

        return score_table(*self._state())

    def _state(self) -> tuple["Collection", StoredSweep, Model]:
        collection, loaded = self._latest(), self._loaded
        entry = find_sweep(collection.snapshot.manifest, self.name)
        if loaded is None or loaded.stored.entry != entry:
            stored = StoredSweep(collection.store, entry)
            same = loaded is not None and loaded.stored.entry.header == entry.header
            model = loaded.model if loaded and same else load_model(stored.model_bytes())
            loaded = self._loaded = _Loaded(stored, model)
        loaded.model.check(collection)
        return collection, loaded.stored, loaded.model

    def _answer(self, image: Photo, page: int) -> Answer:
        collection, stored, model = self._state()
        image_id = int(image) if isinstance(image, int | Integral) else collection.id_of(image, page)
        if not collection.snapshot.contains([image_id])[0]:
            raise NotFoundError(f"no image has the id {image_id}; it may have been removed")
        if not stored.holds(image_id):
            raise self._not_swept(collection, image_id)
        return next(stored_answers(collection, stored, model, np.array([image_id])))

    def _not_swept(self, collection: "Collection", image_id: int, otherwise: str = "") -> NotFoundError:
        path = collection.snapshot.info(image_id).path
        remedy = f"run it again to add new images{otherwise}"
        return NotFoundError(f"the sweep {self.name!r} does not hold {path} yet; {remedy}")

    def _columns(self, classes: Classes) -> list[int]:
        return class_columns(self.name, self.classes, classes)


class Sweeps(Mapping[str, Sweep]):
    """An index's sweeps by name. `del` drops one."""

    def __init__(self, latest: Callable[[], "Collection"]) -> None:
        self._latest = latest

    def __getitem__(self, name: str) -> Sweep:
        return Sweep(self._latest, name)

    def __delitem__(self, name: str) -> None:
        delete_sweep(self._latest().store, name)

    def __contains__(self, name: object) -> bool:
        return name in self._latest().snapshot.manifest.sweeps

    def __iter__(self) -> Iterator[str]:
        return iter(self._latest().snapshot.manifest.sweeps)

    def __len__(self) -> int:
        return len(self._latest().snapshot.manifest.sweeps)

    def __repr__(self) -> str:
        return f"<Sweeps {list(self)}>"


def _floor(min_score: float | None) -> float:
    return -np.inf if min_score is None else checked_number("min_score", min_score, -np.inf, np.inf)
