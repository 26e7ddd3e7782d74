"""Label maps as runs, each predicted from the row above, under a Huffman code.

After the height and width (two uint32) comes a raw DEFLATE stream with one symbol for each run of each row.
A cursor walks the runs of the row above. With r the run `skip` places past the cursor,

    symbol < 240   skip = symbol // 30: this run has r's label and ends symbol % 30 - 14 pixels past r's end;
                   the cursor moves to just past r
    240            the label and the length follow, as two and three little-endian bytes; the cursor stays
    241            the label is one more than the highest so far; the length follows as one byte; the cursor stays
    242            the label follows as two bytes and the length as one; the cursor stays
"""

import struct
import zlib

import numpy as np

from codemaps.core.kernel import kernel
from codemaps.core.lattice import Lattice

_SKIPS, _SHIFTS, _NO_SHIFT = 8, 30, 14
_LONG, _NEXT_LABEL, _SHORT = 240, 241, 242
_SHAPE = struct.Struct("<II")


def encode_lattice(lattice: Lattice) -> bytes:
    deflate = zlib.compressobj(wbits=-15, memLevel=9, strategy=zlib.Z_HUFFMAN_ONLY)
    return _SHAPE.pack(*lattice.labels.shape) + deflate.compress(_to_symbols(lattice.labels).data) + deflate.flush()


def decode_lattice(data: bytes) -> Lattice:
    symbols = np.frombuffer(zlib.decompress(data[_SHAPE.size :], wbits=-15), np.uint8)
    return Lattice(_from_symbols(symbols, *_SHAPE.unpack_from(data)))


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
            label, start = np.int64(labels[y, x]), x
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
def _from_symbols(symbols: np.ndarray, height: int, width: int) -> np.ndarray:
    labels = np.empty((height, width), np.uint16)
    runs = np.zeros((2, width + _SKIPS, 2), np.int64)
    at, highest = 0, -1
    for y in range(height):
        row, above, pixels = runs[y & 1], runs[1 - (y & 1)], labels[y]
        count, cursor, x = 0, 0, 0
        while x < width:
            symbol = np.int64(symbols[at]) if at < len(symbols) else _LONG
            size = 1 if symbol < _LONG else 2 if symbol == _NEXT_LABEL else 4 if symbol == _SHORT else 6
            if at + size > len(symbols) or cursor > width:
                raise ValueError("the lattice's bytes are damaged")
            if symbol < _LONG:
                cursor += symbol // _SHIFTS + 1
                label, end = above[cursor - 1, 0], above[cursor - 1, 1] + symbol % _SHIFTS - _NO_SHIFT
            else:
                word = 0
                for byte in range(1, size):
                    word |= np.int64(symbols[at + byte]) << 8 * (byte - 1)
                label, end = (highest + 1, x + word) if size == 2 else (word & 0xFFFF, x + (word >> 16))
                highest = max(highest, label)
            if not x < end <= width:
                raise ValueError("the lattice's bytes are damaged")
            pixels[x:end] = label
            row[count, 0], row[count, 1] = label, end
            at, count, x = at + size, count + 1, end
    return labels
