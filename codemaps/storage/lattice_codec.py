"""Label maps as runs, each predicted from the row above, under zstd. docs/format.md has a plain decoder.

There is one symbol for each run of each row, and a cursor that walks the runs of the row above.

    below 240  this run has the label of the run symbol // 30 places past the cursor, and ends symbol % 30 - 14
               pixels past that run's end; the cursor moves just past that run
    240        the label and the length follow, in two and three bytes
    241        the label is one more than the highest so far; the length follows in one byte
    242        the label and the length follow, in two bytes and one
"""

import struct
import threading
from typing import Any

import numpy as np
import zstandard

from codemaps.core.kernel import kernel
from codemaps.core.lattice import MAX_LEXES, Lattice, nearest_cuts
from codemaps.core.simd import LANES, splat, store

_SKIPS, _SHIFTS, _NO_SHIFT = 8, 30, 14
_LONG, _NEXT_LABEL, _SHORT = 240, 241, 242
_STEPS, _MOVES = np.arange(_LONG) // _SHIFTS + 1, np.arange(_LONG) % _SHIFTS - _NO_SHIFT << 16  # of cursor and end
_wide: Any = np.int64  # numba would keep an unsigned value unsigned
_at: Any = np.uint64  # an unsigned index needs no test for wrapping around
_ALL_LABELS = np.arange(MAX_LEXES, dtype=np.uint16)
_SHAPE = struct.Struct("<II")


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.decompress = zstandard.ZstdDecompressor().decompress  # making one takes longer than using it


_ZSTD = _PerThread()


def encode_lattice(lattice: Lattice) -> bytes:
    symbols = _to_symbols(lattice.runs.starts, lattice.runs.labels, lattice.labels.shape[1])
    return _SHAPE.pack(*lattice.labels.shape) + zstandard.compress(symbols.data, level=1)


def lattice_shape(data: bytes) -> tuple[int, int]:
    """Height and width."""
    return _SHAPE.unpack_from(data)


def decode_lattice(data: bytes) -> Lattice:
    return Lattice(_painted(data, _ALL_LABELS, lattice_shape(data)[::-1]))


def decode_mask(data: bytes, region: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The bool mask, at `size` = (width, height), of a region given as (lexes,) bool."""
    return _painted(data, region.view(np.uint8), size).view(bool)


def _painted(data: bytes, values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    (height, width), picture = lattice_shape(data), np.empty(size[::-1], values.dtype)
    if not height or not width:
        raise ValueError("the lattice's bytes are damaged")
    symbols = np.frombuffer(_ZSTD.decompress(data[_SHAPE.size :]), np.uint8)
    _paint(picture, symbols, nearest_cuts(height, size[1]), nearest_cuts(width, size[0]), values)
    return picture


@kernel
def _to_symbols(starts: np.ndarray, labels: np.ndarray, width: int) -> np.ndarray:
    symbols = np.empty(6 * len(labels), np.uint8)
    written, highest, cursor, row_first, row_end = 0, -1, 0, 0, width
    for run in range(len(labels)):
        if starts[run] == row_end:
            cursor, row_first, row_end = row_first, run, row_end + width
        label, end = _wide(labels[run]), starts[run + 1]
        for skip in range(min(_SKIPS, row_first - cursor)):
            shift = end - width - starts[_at(cursor + skip + 1)] + _NO_SHIFT
            if labels[_at(cursor + skip)] == label and 0 <= shift < _SHIFTS:
                symbols[_at(written)] = skip * _SHIFTS + shift
                written, cursor = written + 1, cursor + skip + 1
                break
        else:
            length = end - starts[run]
            if length < 256 and label == highest + 1:
                word, size = _NEXT_LABEL | length << 8, 2
            elif length < 256:
                word, size = _SHORT | label << 8 | length << 24, 4
            else:
                word, size = _LONG | label << 8 | length << 24, 6
            for byte in range(size):
                symbols[written + byte] = word >> 8 * byte & 255
            written, highest = written + size, max(highest, label)
    return symbols[:written]


@kernel
def _paint(picture: np.ndarray, symbols: np.ndarray, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    """Give each pixel its lex's value. Neighbouring runs of one value are painted together."""
    width = len(columns) - 1
    runs = np.empty(2 * width, np.int64)  # end << 16 | value, for this row in one half and the row above in the other
    stretches = np.empty(width + 1, np.int64)  # the last run of each stretch of one value
    at, highest, above_end = 0, -1, width
    for y in range(len(rows) - 1):
        count, cursor = (y & 1) * width, (1 - (y & 1)) * width
        last, changed = 0, 0
        while last < width << 16 and at < len(symbols):
            symbol = symbols[_at(at)]
            if symbol < _LONG:
                at, cursor = at + 1, cursor + _STEPS[symbol]
                if cursor > above_end:
                    break
                run = runs[_at(cursor - 1)] + _MOVES[symbol]
            else:
                size, word, x = 2 if symbol == _NEXT_LABEL else 4 if symbol == _SHORT else 6, 0, last >> 16
                for byte in range(1, min(size, len(symbols) - at)):
                    word |= _wide(symbols[_at(at + byte)]) << 8 * (byte - 1)
                label, end = (highest + 1, x + word) if size == 2 else (word & 0xFFFF, x + (word >> 16))
                if label >= len(values):
                    break
                run, at, highest = end << 16 | _wide(values[_at(label)]), at + size, max(highest, label)
            if run <= last | 0xFFFF:
                break
            stretches[_at(changed)] = last
            changed += (run ^ last) & 0xFFFF != 0
            runs[_at(count)], count, last = run, count + 1, run
        if last >> 16 != width:
            raise ValueError("the lattice's bytes are damaged")
        above_end, stretches[changed] = count, last
        for row in range(rows[y], rows[y + 1]):
            start = columns[0]
            for stretch in range(changed + 1):
                fill, stop = splat(values.dtype.type(stretches[stretch])), columns[_at(stretches[stretch] >> 16)]
                for column in range(start, stop, 2 * LANES):  # what spills past a stretch is painted over by the next
                    store(fill, picture, row, column)
                    store(fill, picture, row, column + LANES)
                start = stop
