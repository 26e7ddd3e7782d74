"""Label maps as runs, each predicted from the row above, under a Huffman code. docs/format.md has a plain decoder.

There is one symbol for each run of each row, and a cursor that walks the runs of the row above.

    below 240  this run has the label of the run symbol // 30 places past the cursor, and ends symbol % 30 - 14
               pixels past that run's end; the cursor moves just past that run
    240        the label and the length follow, in two and three bytes
    241        the label is one more than the highest so far; the length follows in one byte
    242        the label and the length follow, in two bytes and one
"""

import struct
import zlib
from functools import lru_cache
from typing import Any

import numpy as np

from codemaps.core.kernel import kernel
from codemaps.core.lattice import MAX_LEXES, Lattice, nearest_indices

_SKIPS, _SHIFTS, _NO_SHIFT = 8, 30, 14
_LONG, _NEXT_LABEL, _SHORT = 240, 241, 242
_wide: Any = np.int64  # numba would keep an unsigned value unsigned
_ALL_LABELS = np.arange(MAX_LEXES, dtype=np.uint16)
_SHAPE = struct.Struct("<II")


def encode_lattice(lattice: Lattice) -> bytes:
    deflate = zlib.compressobj(wbits=-15, memLevel=9, strategy=zlib.Z_HUFFMAN_ONLY)
    return _SHAPE.pack(*lattice.labels.shape) + deflate.compress(_to_symbols(lattice.labels).data) + deflate.flush()


def lattice_shape(data: bytes) -> tuple[int, int]:
    """Height and width."""
    return _SHAPE.unpack_from(data)


def decode_lattice(data: bytes) -> Lattice:
    return Lattice(_painted(data, _ALL_LABELS, lattice_shape(data)[::-1]))


def decode_mask(data: bytes, region: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The bool mask, at `size` = (width, height), of a region given as (lexes,) bool."""
    return _painted(data, region, size)


def _painted(data: bytes, values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    height, width = lattice_shape(data)
    runs, row_starts, highest = _from_symbols(
        np.frombuffer(zlib.decompress(data[_SHAPE.size :], wbits=-15), np.uint8), height, width
    )
    if highest >= len(values) or not width:
        raise ValueError("the lattice's bytes are damaged")
    picture = np.zeros(size[::-1], values.dtype)
    _paint(picture, runs, row_starts, *_scaling(height, width, *size), values)
    return picture


@lru_cache(maxsize=256)
def _scaling(height: int, width: int, new_width: int, new_height: int) -> tuple[np.ndarray, np.ndarray]:
    """The old row of each new one, and the first new column whose centre lies past each old one's left edge."""
    return nearest_indices(height, new_height), (2 * new_width * np.arange(width + 1) + width - 1) // (2 * width)


@kernel
def _to_symbols(labels: np.ndarray) -> np.ndarray:
    height, width = labels.shape
    symbols = np.empty(6 * labels.size, np.uint8)
    runs = np.empty((2, width, 2), np.int64)  # label and end, for this row and the one above
    written, above_count, highest = 0, 0, -1
    for y in range(height):
        row, above = runs[y & 1], runs[1 - (y & 1)]
        count, cursor, x = 0, 0, 0
        while x < width:
            label, start = _wide(labels[y, x]), x
            while x < width and labels[y, x] == label:
                x += 1
            row[count, 0], row[count, 1] = label, x
            count += 1
            for skip in range(min(_SKIPS, above_count - cursor)):
                shift = x - above[cursor + skip, 1] + _NO_SHIFT
                if above[cursor + skip, 0] == label and 0 <= shift < _SHIFTS:
                    symbols[written] = skip * _SHIFTS + shift
                    written, cursor = written + 1, cursor + skip + 1
                    break
            else:
                length = x - start
                if length < 256 and label == highest + 1:
                    word, size = _NEXT_LABEL | length << 8, 2
                elif length < 256:
                    word, size = _SHORT | label << 8 | length << 24, 4
                else:
                    word, size = _LONG | label << 8 | length << 24, 6
                for byte in range(size):
                    symbols[written + byte] = word >> 8 * byte & 255
                written, highest = written + size, max(highest, label)
        above_count = count
    return symbols[:written]


@kernel
def _from_symbols(symbols: np.ndarray, height: int, width: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Each run's label and end, where each row's runs start, and the highest label."""
    runs, row_starts = np.empty((len(symbols), 2), np.uint32), np.zeros(height + 1, np.int64)
    at, count, highest = 0, 0, -1
    for y in range(height):
        cursor, above_end, x = row_starts[max(y - 1, 0)], count, 0
        while x < width and at < len(symbols):
            symbol = _wide(symbols[at])
            if symbol < _LONG:
                size, skip = 1, symbol * 137 >> 12  # symbol // 30
                cursor += skip + 1
                if cursor > above_end:
                    break
                label, end = (
                    _wide(runs[cursor - 1, 0]),
                    _wide(runs[cursor - 1, 1]) + symbol - skip * _SHIFTS - _NO_SHIFT,
                )
            else:
                size, word = 2 if symbol == _NEXT_LABEL else 4 if symbol == _SHORT else 6, 0
                for byte in range(1, min(size, len(symbols) - at)):
                    word |= _wide(symbols[at + byte]) << 8 * (byte - 1)
                label, end = (highest + 1, x + word) if size == 2 else (word & 0xFFFF, x + (word >> 16))
                highest = max(highest, label)
            if end <= x:
                break
            runs[count, 0], runs[count, 1] = label, end
            at, count, x = at + size, count + 1, end
        if x != width:
            raise ValueError("the lattice's bytes are damaged")
        row_starts[y + 1] = count
    return runs, row_starts, highest


@kernel
def _paint(
    picture: np.ndarray,
    runs: np.ndarray,
    row_starts: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> None:
    """Neighbouring runs of one value are painted together. `picture` starts as zeros."""
    for y in range(len(rows)):
        pixels, first, stop = picture[y], np.uint32(row_starts[rows[y]]), np.uint32(row_starts[rows[y] + 1])
        start, value = 0, values[runs[first, 0]]
        for run in range(first + np.uint32(1), stop):
            if values[runs[run, 0]] != value:
                end = columns[runs[run - np.uint32(1), 1]]
                if value:
                    for x in range(np.uint32(start), np.uint32(end)):
                        pixels[x] = value
                start, value = end, values[runs[run, 0]]
        if value:
            for x in range(np.uint32(start), np.uint32(len(pixels))):
                pixels[x] = value
