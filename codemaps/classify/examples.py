"""Labels joined to indexed images: what training and evaluation start from."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from codemaps.classify.model import BACKGROUND, MAX_CLASSES, UNKNOWN
from codemaps.core.lattice import resize_nearest
from codemaps.errors import InputError

if TYPE_CHECKING:
    from codemaps.collection import Collection
    from codemaps.formats.labels import ImageLabels


@dataclass(frozen=True, eq=False)
class Examples:
    """Picklable. Example n is the indexed image ids[n], with labels[n]."""

    collection: "Collection"
    ids: np.ndarray
    labels: list["ImageLabels"]
    classes: dict[int, str]  # id in the labels -> name, in the order of the columns
    background: int
    has_regions: bool

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def tags(self) -> np.ndarray:
        """(n, classes) int8: 1 present, 0 absent, -1 present only as a difficult object, which counts neither way."""
        columns = {class_id: column for column, class_id in enumerate(self.classes)}
        tags = np.zeros((len(self), len(columns)), np.int8)
        for row, labels in zip(tags, self.labels, strict=True):
            for class_ids, value in ((labels.difficult, -1), (labels.tags, 1)):
                row[[columns[class_id] for class_id in class_ids if class_id in columns]] = value
        return tags

    def truth(self, number: int, size: tuple[int, int] | None = None) -> np.ndarray:
        """Example `number`'s int16 map of columns, BACKGROUND and UNKNOWN, at `size` or the upright original's."""
        info = self.collection.snapshot.info(int(self.ids[number]))
        label_map = self.labels[number].label_map(info.size, info.orientation)
        label_map = resize_nearest(label_map, size or info.size)
        columns = np.full(max(int(label_map.max()), self.background, *self.classes) + 2, UNKNOWN, np.int16)
        columns[self.background] = BACKGROUND
        columns[list(self.classes)] = np.arange(len(self.classes))
        return columns[label_map]  # unlabelled pixels, at -1, take the spare last entry

    def subset(self, numbers: Iterable[int]) -> "Examples":
        chosen = list(numbers)
        return replace(self, ids=self.ids[chosen], labels=[self.labels[number] for number in chosen])

    def folds(self, count: int) -> np.ndarray:
        """(n,) a fold for each example, with each class spread over the folds."""
        rarity = (self.tags > 0) / np.maximum((self.tags > 0).sum(axis=0), 1)
        return np.argsort(np.argsort(rarity.argmax(axis=1), kind="stable")) % count

    def model_fields(self) -> dict[str, Any]:
        return {"classes": self.classes, "background": self.background}


def gather(
    collection: "Collection", source: Any, images: Iterable[Any] | str | os.PathLike | None, format: str | None
) -> Examples:
    """The labelled ones among `images`, or among all that are indexed. Says what it leaves out."""
    raise NotImplementedError
