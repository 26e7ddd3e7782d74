"""Scalar quantisation of lex encodings: a few bits a dimension and one scale a lex.

With `bits` in 1, 2, 4 or 8, a row is `width` = ceil(D * bits / 8) bytes. Dimension d lies in byte d % width,
from bit (d // width) * bits up, so one shift and mask of the row gives a contiguous run of dimensions.
Level q stands for (q - (2**bits - 1) / 2) * scale. With `bits` = 32 a row is the float32 values themselves.
"""

from functools import cache

import numpy as np

from codemaps.core.kernel import inlined, kernel
from codemaps.core.simd import LANES, floats, load, splat, store, total

EXACT = 32
# The step of the uniform quantiser with the least squared error on a unit Gaussian.
_STEPS = {1: 1.596, 2: 0.9957, 4: 0.3352, 8: 0.0308}
BITS = (*_STEPS, EXACT)


def code_width(dims: int, bits: int) -> int:
    return -(-dims * bits // 8)


def rotate(vectors: np.ndarray, seed: int = 0) -> np.ndarray:
    """A fixed random rotation of the rows. The quantiser has no level for zero and expects evenly spread values."""
    from scipy.fft import dct

    return dct(vectors * _signs(vectors.shape[1], seed), norm="ortho")


@cache
def _signs(count: int, seed: int) -> np.ndarray:
    """Stores depend on these, and RandomState's stream never changes."""
    return np.random.RandomState(seed).choice(np.array([-1, 1], np.float32), count)


def quantise(vectors: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """(n, width) uint8 codes and (n,) float32 scales. A decoded row keeps the length of its original."""
    count, dims = vectors.shape
    if bits == EXACT:
        return np.ascontiguousarray(vectors, np.float32).view(np.uint8), np.ones(count, np.float32)
    codes = np.zeros((count, code_width(dims, bits)), np.uint8)
    return codes, _round(np.ascontiguousarray(vectors, np.float32), _STEPS[bits] / dims**0.5, bits, codes)


@kernel
def dequantise(codes: np.ndarray, scales: np.ndarray, bits: int, dims: int) -> np.ndarray:
    """(n, dims) float32."""
    if bits == EXACT:
        return codes.copy().view(np.float32)
    vectors = np.empty((len(codes), dims), np.float32)
    for row in range(len(codes)):
        unpack_row(codes, row, scales[row], bits, vectors, row)
    return vectors


@kernel
def _round(vectors: np.ndarray, step: float, bits: int, codes: np.ndarray) -> np.ndarray:
    """Fill the zeroed `codes`, with levels that are `step` times a row's length apart, and give the scales."""
    (count, dims), width, top = vectors.shape, codes.shape[1], np.float32((1 << bits) - 1)
    scales, middle = np.empty(count, np.float32), top / np.float32(2)
    for row in range(count):
        square, rounded_square = 0.0, np.float32(0)
        for dim in range(dims):
            square += np.float64(vectors[row, dim]) ** 2
        inverse = np.float32(1 / max(np.sqrt(square) * step, 1e-30))
        for plane in range(8 // bits):
            values, gain = vectors[row, plane * width : (plane + 1) * width], np.float32(1 << plane * bits)
            for byte in range(len(values)):
                level = min(max(np.rint(values[byte] * inverse + middle), np.float32(0)), top)
                codes[row, byte] |= np.uint8(np.int32(level * gain))
                rounded_square += (level - middle) * (level - middle)
        scales[row] = np.sqrt(square / rounded_square)
    return scales


@inlined
def unpack_row(codes: np.ndarray, row: int, scale: np.float32, bits: int, out: np.ndarray, out_row: int) -> None:
    """Decode the rounded codes[row] into out[out_row]. What spills past one plane is overwritten by the next."""
    width, mask, first, shrink = codes.shape[1], (1 << bits) - 1, 0, np.float32(1 / (1 << bits))
    while mask < 256:  # masking a byte leaves a level times 2**shift, which the scale undoes
        for byte in range(0, width, LANES):
            store((floats(load(codes, row, byte) & mask) - mask / 2) * scale, out, out_row, first + byte)
        first, mask, scale = first + width, mask << bits, scale * shrink


@kernel
def code_dots(codes: np.ndarray, scales: np.ndarray, bits: int, starts: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """The decoded rows starts[i]:starts[i + 1] times the float32 vectors[i], without decoding them."""
    width, top, shrink = codes.shape[1], (1 << bits) - 1, np.float32(1 / (1 << bits))
    dots = np.empty(len(codes), np.float32)
    for run in range(len(vectors)):
        offset = np.float32(0)
        for dim in range(vectors.shape[1]):
            offset += vectors[run, dim] * np.float32(top / 2)
        for row in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
            sums, first, mask, gain = splat(np.float32(0)), 0, top, np.float32(1)
            while mask < 256:
                plane = splat(np.float32(0))
                for byte in range(0, width, LANES):
                    plane += floats(load(codes, row, byte) & mask) * load(vectors, run, first + byte)
                sums, first, mask, gain = sums + plane * gain, first + width, mask << bits, gain * shrink
            dots[row] = (total(sums) - offset) * scales[row]
    return dots


@kernel
def code_sums(codes: np.ndarray, weights: np.ndarray, bits: int, dims: int) -> np.ndarray:
    """(m, dims): each of m runs of rows summed, for (m, rows) `weights` that include the scales."""
    (count, rows), width, top = weights.shape, codes.shape[1], (1 << bits) - 1
    sums = np.empty((count, dims), np.float32)
    for run in range(count):
        offset = weights[run].sum() * np.float32(top / 2)
        for plane in range(8 // bits):
            mask, gain = top << plane * bits, np.float32(1 / (1 << plane * bits))
            for byte in range(0, width, LANES):
                part = splat(np.float32(0))
                for row in range(rows):
                    part += floats(load(codes, run * rows + row, byte) & mask) * weights[run, row]
                store(part * gain - offset, sums, run, plane * width + byte)
    return sums
