"""Label maps: one image of class ids for each photo."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from codemaps.errors import InputError
from codemaps.formats.images import Size
from codemaps.formats.labelmaps import MAX_ID, VOID, fit_to_photo, read_label_map
from codemaps.formats.labels.classes import ClassList
from codemaps.formats.labels.model import UNLABELLED, ImageLabels, LabelledBox, Labels
from codemaps.formats.masks import mask_box

_UNKNOWN = -2


@dataclass(frozen=True, eq=False)
class MapLabels(ImageLabels):
    image: Any = None
    meanings: Mapping[int, int] = field(default_factory=dict)
    colours: dict[tuple[int, ...], int] = field(default_factory=dict)
    background: int = 0

    @cached_property
    def tags(self) -> frozenset[int]:
        return frozenset(np.flatnonzero(np.bincount(self._ids().ravel() + 1)[1:]).tolist()) - {self.background}

    def boxes(self, size: Size, orientation: int = 1) -> list[LabelledBox]:
        labels = self.label_map(size, orientation)
        return [LabelledBox(id, mask_box(labels == id)) for id in sorted(self.tags)]

    def label_map(self, size: Size, orientation: int = 1) -> np.ndarray:
        return fit_to_photo(self._ids(), size, orientation, f"the label map of {self.name}")

    def _ids(self) -> np.ndarray:
        values = _values(self.image, self.colours, self.name)
        table = np.full(max(int(values.max()), *self.meanings) + 1, _UNKNOWN, np.int32)
        table[list(self.meanings)] = list(self.meanings.values())
        ids = table.take(values)
        if ids.min() == _UNKNOWN:
            raise InputError(
                f"the label map of {self.name} uses id {values[ids == _UNKNOWN][0]}, which the list of classes "
                f"lacks; add it there, or paint it {VOID} for unlabelled"
            )
        return ids


def read_maps(maps: Mapping[str, tuple[str, Any]], classes: ClassList) -> Labels:
    """`maps` takes each image's name to its label's file name and the file, image or array itself."""
    if not classes.names or not classes.numbered:
        classes = _classes_in_use(maps, classes)
    background = classes.background()
    listed = {id: meaning for id, meaning in classes.meanings().items() if 0 <= id <= MAX_ID}
    meanings = {0: background, background: background, VOID: UNLABELLED, MAX_ID: UNLABELLED} | listed
    images = [
        MapLabels(name, origin, image=image, meanings=meanings, colours=classes.colours, background=background)
        for name, (origin, image) in maps.items()
    ]
    return Labels(classes.real(), images, background)


def _values(image: Any, colours: dict[tuple[int, ...], int], name: str) -> np.ndarray:
    values = read_label_map(image, colours)
    if values.dtype.kind == "b":
        return values.astype(np.uint8)
    if values.max() > MAX_ID:
        raise InputError(f"the label map of {name} uses id {values.max()}; the limit is {MAX_ID:,}")
    return np.where(values < 0, MAX_ID, values.astype(np.int32)) if values.dtype.kind == "i" else values


def _classes_in_use(maps: Mapping[str, tuple[str, Any]], listed: ClassList) -> ClassList:
    used: set[int] = set()
    for name, (_, image) in maps.items():
        used.update(np.flatnonzero(np.bincount(_values(image, {}, name).ravel())).tolist())
    ids = used - {0, VOID, MAX_ID}
    if not ids and len(listed.names) <= 1:  # black and white masks of one class
        return ClassList({VOID: listed.names.get(0, "object")} if VOID in used else {})
    if listed.names:  # line numbers count from 1 if the maps have one id more than counting from 0 would give
        first = int(len(listed.names) in ids)
        return ClassList({id + first: name for id, name in listed.names.items()})
    return ClassList({id: str(id) for id in (used - {0, MAX_ID} if max(ids) > VOID else ids)})
