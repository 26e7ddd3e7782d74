"""The one form that every label format is read into."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from codemaps.errors import InputError
from codemaps.formats.images import Size, turned_size
from codemaps.formats.labelmaps import drawn_orientation, fit_to_photo
from codemaps.formats.labels.matching import match_names
from codemaps.formats.shapes import Corners, Shape
from codemaps.formats.text import malformed

UNLABELLED = -1


@dataclass(frozen=True)
class LabelledBox:
    class_id: int
    box: Corners  # on the upright photo; x1 and y1 are exclusive
    difficult: bool = False


@dataclass(frozen=True)
class Mark:
    """One annotation. Its shape is worked out only when it is needed."""

    class_id: int
    shape: Callable[[], Shape | None]
    difficult: bool = False  # or a crowd: neither an example nor a counter-example


@dataclass(frozen=True, eq=False)
class ImageLabels:
    """What is known of one image. This base class knows only which classes it shows."""

    name: str  # the image's path as far as the labels give it
    origin: str = ""  # the file that says so
    stated_tags: frozenset[int] = frozenset()
    alias: str = ""  # another name to try

    @property
    def tags(self) -> frozenset[int]:
        """The classes that the image shows."""
        return self.stated_tags

    @property
    def difficult(self) -> frozenset[int]:
        """The classes that it shows only as difficult objects."""
        return frozenset()

    def boxes(self, size: Size, orientation: int = 1) -> list[LabelledBox]:
        return []

    def label_map(self, size: Size, orientation: int = 1) -> np.ndarray:
        """(height, width) int32 class ids on the upright photo of `size`, with UNLABELLED where none is known."""
        raise InputError(f"the labels of {self.name} are tags, with no regions; train with task='classify'")


@dataclass(frozen=True, eq=False)
class DrawnLabels(ImageLabels):
    marks: Sequence[Mark] = ()
    background: int = 0
    drawn_size: Size | None = None
    in_fractions: bool = False  # coordinates are shares of the width and height
    in_order: bool = False  # later marks cover earlier ones; otherwise small cover large

    @property
    def tags(self) -> frozenset[int]:
        easy = {mark.class_id for mark in self.marks if not mark.difficult}
        return (self.stated_tags | easy) - {self.background, UNLABELLED}

    @property
    def difficult(self) -> frozenset[int]:
        return frozenset({mark.class_id for mark in self.marks} - self.tags - {self.background, UNLABELLED})

    def boxes(self, size: Size, orientation: int = 1) -> list[LabelledBox]:
        turn = self._turn(size, orientation)
        return [
            LabelledBox(mark.class_id, _turn_box(shape.box, size, turn), mark.difficult)
            for mark, shape in self._shapes(turned_size(size, turn))
            if mark.class_id not in (self.background, UNLABELLED)
        ]

    def label_map(self, size: Size, orientation: int = 1) -> np.ndarray:
        drawn = turned_size(size, self._turn(size, orientation))
        shapes = self._shapes(drawn)
        if not self.in_order:
            shapes.sort(key=lambda pair: (not pair[0].difficult, -_area(pair[1].box)))
        labels = np.full(drawn[::-1], self.background, np.int32)
        for mark, shape in shapes:
            labels[shape.mask(drawn)] = UNLABELLED if mark.difficult else mark.class_id
        return fit_to_photo(labels, size, orientation, self.name)

    def _turn(self, size: Size, orientation: int) -> int:
        return drawn_orientation(self.drawn_size or size, size, orientation, f"the annotation of {self.name}")

    def _shapes(self, drawn: Size) -> list[tuple[Mark, Shape]]:
        try:
            with malformed("it", "as a shape"):
                shapes = [(mark, shape) for mark in self.marks if (shape := mark.shape()) is not None]
        except InputError as error:
            raise InputError(f"an annotation of {self.name} in {self.origin}: {error}") from error
        return [(mark, shape.scaled(drawn)) for mark, shape in shapes] if self.in_fractions else shapes


@dataclass(frozen=True, eq=False)
class Labels:
    classes: Mapping[int, str]  # ids as in the files; the background is not among them
    images: Sequence[ImageLabels]
    background: int = 0
    format: str = ""

    @cached_property
    def has_regions(self) -> bool:
        return any(type(image) is not ImageLabels for image in self.images)

    def match(self, paths: Iterable[str]) -> dict[str, ImageLabels]:
        """The labels of each of `paths` that has some. Give all paths, so that namesakes can be told apart."""
        names = [(image.name, image.alias, image.origin) for image in self.images]
        return {path: self.images[number] for path, number in match_names(names, paths).items()}


def _area(box: Corners) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


def _turn_box(box: Corners, size: Size, orientation: int) -> Corners:
    x0, y0, x1, y1 = (box[1], box[0], box[3], box[2]) if orientation > 4 else box
    if orientation in (2, 3, 6, 7):
        x0, x1 = size[0] - x1, size[0] - x0
    if orientation in (3, 4, 7, 8):
        y0, y1 = size[1] - y1, size[1] - y0
    return x0, y0, x1, y1
