"""Scalar quantisation of lex encodings: a few bits a dimension and one scale a lex.

With `bits` in 1, 2, 4 or 8, a row is `width` = ceil(D * bits / 8) bytes. Dimension d lies in byte d % width,
from bit (d // width) * bits up, so one shift and mask of the row gives a contiguous run of dimensions.
Level q stands for (q - (2**bits - 1) / 2) * scale. With `bits` = 32 a row is the float32 values themselves.
"""

from functools import cache

import numpy as np

from codemaps.core.kernel import kernel

EXACT = 32
# The step of the uniform quantiser with the least squared error on a unit Gaussian.
_STEPS = {1: 1.596, 2: 0.9957, 4: 0.3352, 8: 0.0308}
BITS = (*_STEPS, EXACT)


def code_width(dims: int, bits: int) -> int:
    return -(-dims * bits // 8)


def spread(vectors: np.ndarray, seed: int = 0) -> np.ndarray:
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


def dequantise(codes: np.ndarray, scales: np.ndarray, bits: int, dims: int) -> np.ndarray:
    """(n, dims) float32."""
    if bits == EXACT:
        return codes.view(np.float32)
    return np.ascontiguousarray(_unpack(codes, scales, bits)[:, :dims])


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


@kernel
def unpack_row(row: np.ndarray, scale: np.float32, bits: int, out: np.ndarray) -> None:
    """Decode one row of codes into `out`, which has room for all 8 // bits dimensions of each byte."""
    width, top = len(row), np.int32((1 << bits) - 1)
    middle = np.float32(top / 2)
    for plane in range(8 // bits):
        shift, part = np.int32(plane * bits), out[plane * width : (plane + 1) * width]
        for byte in range(width):
            part[byte] = (np.float32(np.int32((row[byte] >> shift) & top)) - middle) * scale


@kernel
def _unpack(codes: np.ndarray, scales: np.ndarray, bits: int) -> np.ndarray:
    vectors = np.empty((len(codes), codes.shape[1] * (8 // bits)), np.float32)
    for lex in range(len(codes)):
        unpack_row(codes[lex], scales[lex], bits, vectors[lex])
    return vectors
