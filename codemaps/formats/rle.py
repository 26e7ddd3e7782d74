"""COCO's run-length masks: alternating runs of 0s and 1s, down each column in turn.

Everything here works on the runs, so a hit in a 100-megapixel scan costs no more than its outline.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from codemaps.core.kernel import kernel
from codemaps.core.lattice import nearest_indices
from codemaps.errors import InputError

Rle = dict[str, Any]  # {"size": [height, width], "counts": str}
Box = tuple[int, int, int, int]  # x0, y0, x1, y1; x1 and y1 are exclusive

_MAX_PIXELS = 2**32 - 1  # COCO's counts are 32-bit


def encode_rle(mask: np.ndarray, size: tuple[int, int] | None = None) -> Rle:
    """The RLE of a bool mask, as if first resized to `size` = (width, height) by pixel centres."""
    rows, columns = mask.shape
    width, height = size or (columns, rows)
    padded = np.zeros((rows + 2, columns), bool)
    padded[1:-1] = mask
    flips = np.flatnonzero(padded[1:] != padded[:-1])
    return rle_from_runs(_scaled_runs(flips, rows, columns, height, width), (width, height))


def region_rle(labels: np.ndarray, region: np.ndarray, size: tuple[int, int]) -> Rle:
    """The RLE at `size` of a region, given as (lexes,) bool, of a lattice's label map."""
    return encode_rle(region.take(labels), size)


def rle_from_runs(runs: np.ndarray, size: tuple[int, int]) -> Rle:
    return {"size": [int(size[1]), int(size[0])], "counts": _pack(runs).tobytes().decode("ascii")}


def rle_size(rle: Mapping[str, Any]) -> tuple[int, int]:
    """Width and height."""
    match rle.get("size"):
        case [int() | np.integer() as height, int() | np.integer() as width] if (
            height > 0 and 0 < int(height) * int(width) <= _MAX_PIXELS
        ):
            return int(width), int(height)
    raise InputError(f"an RLE mask needs a size of [height, width], not {rle.get('size')!r:.60}")


def rle_runs(rle: Mapping[str, Any]) -> np.ndarray:
    """The checked int64 run lengths of either form of RLE."""
    (width, height), counts = rle_size(rle), rle.get("counts")
    if isinstance(counts, str | bytes):
        runs = _unpack(np.frombuffer(counts.encode(errors="replace") if isinstance(counts, str) else counts, np.uint8))
    elif isinstance(counts, list) and all(isinstance(run, int) and abs(run) <= _MAX_PIXELS for run in counts):
        runs = np.array(counts, np.int64)
    else:
        raise InputError("an RLE mask needs counts that are a string or a list of whole numbers")
    if runs.sum() != width * height or runs.min() < 0 or runs.max() > _MAX_PIXELS:
        raise InputError(f"the counts of an RLE mask do not add up to its size, {width}x{height}; export it again")
    return runs


def decode_rle(rle: Mapping[str, Any], size: tuple[int, int] | None = None, box: Box | None = None) -> np.ndarray:
    """The bool mask, or only its `box`, resampled to `size` = (width, height) if that is given."""
    runs, (width, height) = rle_runs(rle), rle_size(rle)
    x0, y0, x1, y1 = box or (0, 0, width, height)
    across, down = size or (x1 - x0, y1 - y0)
    rows = y0 + nearest_indices(y1 - y0, down)
    columns = x0 + nearest_indices(x1 - x0, across)
    mask = np.zeros((down, across), bool)
    _fill(np.cumsum(runs), height, rows, columns, mask)
    return mask


def rle_area(rle: Mapping[str, Any]) -> int:
    return int(rle_runs(rle)[1::2].sum())


def rle_box(rle: Mapping[str, Any]) -> Box:
    """The tight box, or zeros for an empty mask."""
    return _box(rle_runs(rle), rle_size(rle)[1])


def union_rle(rles: Sequence[Rle], size: tuple[int, int]) -> Rle:
    if len(rles) == 1:
        return rles[0]
    ends = [np.cumsum(runs)[: len(runs) // 2 * 2] for runs in map(rle_runs, rles)]
    spans = np.concatenate([np.zeros(0, np.int64), *ends]).reshape(-1, 2)
    return rle_from_runs(_merged_runs(spans[np.argsort(spans[:, 0])], size[0] * size[1]), size)


@kernel
def _scaled_runs(flips: np.ndarray, rows: int, columns: int, height: int, width: int) -> np.ndarray:
    """`flips` are the row-major places where a column of the small mask changes value."""
    starts = np.zeros(columns + 2, np.int64)
    for flip in flips:
        starts[flip % columns + 2] += 1
    starts = np.cumsum(starts)
    tops = np.empty(len(flips), np.int64)
    for flip in flips:
        column = flip % columns
        tops[starts[column + 1]] = (2 * height * (flip // columns) + rows - 1) // (2 * rows)
        starts[column + 1] += 1
    spans = np.empty((len(flips) // 2 * (width // columns + 1), 2), np.int64)
    count = 0
    for x in range(width):
        column = (2 * x + 1) * columns // (2 * width)
        for i in range(starts[column], starts[column + 1], 2):
            spans[count, 0], spans[count, 1] = x * height + tops[i], x * height + tops[i + 1]
            count += 1
    return _merged_runs(spans[:count], width * height)


@kernel
def _merged_runs(spans: np.ndarray, total: int) -> np.ndarray:
    """Run lengths from (start, end) spans of 1s that are sorted by start and may touch or overlap."""
    runs = np.empty(2 * len(spans) + 1, np.int64)
    count = reached = 0
    for i in range(len(spans)):
        start, end = spans[i, 0], spans[i, 1]
        if end <= max(start, reached):
            continue
        if count and start <= reached:
            runs[count - 1] += end - reached
        else:
            runs[count], runs[count + 1] = start - reached, end - start
            count += 2
        reached = end
    runs[count] = total - reached
    return runs[: count + (reached < total)]


@kernel
def _fill(ends: np.ndarray, height: int, rows: np.ndarray, columns: np.ndarray, mask: np.ndarray) -> None:
    for x in range(len(columns)):
        top = columns[x] * height
        run = np.searchsorted(ends, top, side="right") | 1
        while run < len(ends) and ends[run - 1] < top + height:
            for y in range(np.searchsorted(rows, ends[run - 1] - top), np.searchsorted(rows, ends[run] - top)):
                mask[y, x] = True
            run += 2


@kernel
def _box(runs: np.ndarray, height: int) -> Box:
    x0, y0, x1, y1, at = _MAX_PIXELS, _MAX_PIXELS, 0, 0, 0
    for i in range(len(runs)):
        if i % 2 and runs[i]:
            last = at + runs[i] - 1
            wraps = last // height > at // height
            x0, x1 = min(x0, at // height), last // height + 1
            y0, y1 = (0, height) if wraps else (min(y0, at % height), max(y1, last % height + 1))
        at += runs[i]
    return (x0, y0, x1, y1) if x1 else (0, 0, 0, 0)


@kernel
def _pack(runs: np.ndarray) -> np.ndarray:
    """From the fourth on, a run is its difference from the last but one: signed, five bits a character."""
    text = np.empty(7 * len(runs), np.uint8)
    count = 0
    for i in range(len(runs)):
        value = runs[i] - runs[i - 2] if i > 2 else runs[i]
        more = True
        while more:
            bits = value & 31
            value >>= 5
            more = value != (-1 if bits & 16 else 0)
            text[count] = 48 + bits + 32 * more
            count += 1
    return text[:count]


@kernel
def _unpack(text: np.ndarray) -> np.ndarray:
    runs = np.empty(len(text), np.int64)
    count = value = shift = 0
    for character in text:
        bits = int(character) - 48
        value |= (bits & 31) << shift
        shift = min(shift + 5, 60)
        if not bits & 32:
            if bits & 16:
                value |= -1 << shift
            runs[count] = value + runs[count - 2] if count > 2 else value
            count, value, shift = count + 1, 0, 0
    return runs[:count]
