"""Overlapping tiles, which bound the memory that a large working image takes to encode."""

from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

Window = tuple[slice, slice]


class Tile(NamedTuple):
    view: Window  # the pixels to look at
    core: Window  # the pixels that this tile answers for, counted from the corner of `view`


def tiles(shape: tuple[int, ...], side: int, margin: int) -> Iterator[Tile]:
    """Cover an image of `shape` with views of at most `side` pixels a side, whose cores partition it.

    A core has at least `margin` pixels of its view around it, except at the image's border.
    """
    for rows, columns in product(_spans(shape[0], side, margin), _spans(shape[1], side, margin)):
        yield Tile((rows[0], columns[0]), (rows[1], columns[1]))


def _spans(length: int, side: int, margin: int) -> list[tuple[slice, slice]]:
    if length <= side:
        return [(slice(0, length), slice(0, length))]
    count = -(-(length - 2 * margin) // (side - 2 * margin))
    starts = [index * (length - side) // (count - 1) for index in range(count)]
    cuts = [0, *((first + side + second) // 2 for first, second in pairwise(starts)), length]
    return [
        (slice(start, start + side), slice(low - start, high - start))
        for start, (low, high) in zip(starts, pairwise(cuts), strict=True)
    ]
