"""What a user asks for. Plain data: making a query reads nothing."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from codemaps.errors import InputError
from codemaps.search.hits import Hit, Segment

MAX_EXAMPLES = 1_000
MAX_VERTICES = 100_000
MARKS = ("mask", "box", "point", "polygon")


@dataclass(frozen=True, eq=False)
class Query:
    """An image and at most one mark on it, in pixels of the upright original. No mark means the whole image.

    `image` is a path, a URL, encoded bytes, an array, a PIL image, or the id of an indexed image.
    """

    image: Any
    mask: Any = None  # an array, a PIL image, a COCO RLE, or the path of a mask file
    box: Sequence[float] | None = None  # x0, y0, x1, y1; stands for the object inside it
    point: Sequence[float] | None = None  # x, y; stands for the object under it
    polygon: Sequence[Any] | None = None  # (x, y) pairs, or flat x, y, x, y, ...
    page: int = 0

    def __post_init__(self) -> None:
        given = [name for name in MARKS if getattr(self, name) is not None]
        if len(given) > 1:
            raise InputError(f"a query takes one mark, but has {' and '.join(given)}; pass several queries instead")
        if self.box is not None:
            x0, y0, x1, y1 = box = _numbers(self.box, "box", "four numbers x0, y0, x1, y1", range(4, 5))
            if x1 <= x0 or y1 <= y0:
                raise InputError(f"the box {describe(box)} is empty; give corners x0, y0, x1, y1, not width and height")
            object.__setattr__(self, "box", box)
        if self.point is not None:
            object.__setattr__(self, "point", _numbers(self.point, "point", "two numbers x, y", range(2, 3)))
        if self.polygon is not None:
            form, counts = f"3 to {MAX_VERTICES:,} (x, y) pairs", range(6, 2 * MAX_VERTICES + 1, 2)
            flat = _numbers(self.polygon, "polygon", form, counts)
            object.__setattr__(self, "polygon", tuple(zip(flat[::2], flat[1::2], strict=True)))


Example = Query | Hit | Segment


def as_queries(subject: Any, **marks: Any) -> list[Example]:
    """The examples meant by an image with `marks`, by a query, hit or segment, or by a list of any of these."""
    marks = {name: value for name, value in marks.items() if value is not None and (name != "page" or value)}
    several = _is_several(subject)
    items = list(subject) if several else [] if subject is None else [subject]
    if marks and (several or isinstance(subject, Example)):
        raise InputError(f"{next(iter(marks))}= goes with one image; give each example its own, as Query(image, ...)")
    if len(items) > MAX_EXAMPLES:
        raise InputError(f"the search has {len(items):,} examples and the limit is {MAX_EXAMPLES:,}; train a model")
    return [item if isinstance(item, Example) else Query(item, **marks) for item in items]


def as_batch(queries: Iterable[Any]) -> list[list[Example]]:
    if not _is_several(queries):
        raise InputError("search_batch takes a list of queries; use search() for one")
    return [as_queries(query) for query in queries]


def _is_several(subject: Any) -> bool:
    return isinstance(subject, Sequence | Iterator | set) and not isinstance(subject, str | bytes | bytearray)


def describe(numbers: Sequence[float]) -> str:
    return ",".join(f"{number:g}" for number in numbers)


def _numbers(value: Any, name: str, form: str, counts: range) -> tuple[float, ...]:
    try:
        numbers = np.asarray(value, np.float64).squeeze()
    except (TypeError, ValueError, OverflowError):
        numbers = np.empty(0)
    if numbers.size not in counts or numbers.shape[1:] not in ((), (2,)) or not np.isfinite(numbers).all():
        raise InputError(f"a {name} is {form}, not {str(value)[:60]!r}")
    return tuple(numbers.ravel().tolist())
