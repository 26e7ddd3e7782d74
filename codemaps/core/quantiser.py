"""Scalar quantisation of lex encodings: a few bits a dimension and one scale a lex.

With `bits` in 1, 2, 4 or 8, a row is `width` = ceil(D * bits / 8) bytes. Dimension d lies in byte d % width,
from bit (d // width) * bits up, so one shift and mask of the row gives a contiguous run of dimensions.
Level q stands for (q - (2**bits - 1) / 2) * scale. With `bits` = 32 a row is the float32 values themselves.
"""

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

    # Stores depend on these signs, and RandomState's stream never changes.
    signs = np.random.RandomState(seed).choice(np.array([-1, 1], np.float32), vectors.shape[1])
    return dct(vectors * signs, norm="ortho")


def quantise(vectors: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """(n, width) uint8 codes and (n,) float32 scales. A decoded row keeps the length of its original."""
    count, dims = vectors.shape
    if bits == EXACT:
        return np.ascontiguousarray(vectors, np.float32).view(np.uint8), np.ones(count, np.float32)
    top, width = 2**bits - 1, code_width(dims, bits)
    norms = np.linalg.norm(vectors, axis=1)
    steps = np.maximum(norms, 1e-30) * (_STEPS[bits] / dims**0.5)
    levels = np.zeros((count, width * 8 // bits), np.uint8)
    levels[:, :dims] = np.clip(np.rint(vectors / steps[:, None] + top / 2), 0, top)
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    codes = np.bitwise_or.reduce(levels.reshape(count, 8 // bits, width) << shifts, axis=1)
    return codes, (norms / np.linalg.norm(levels[:, :dims] - np.float32(top / 2), axis=1)).astype(np.float32)


def dequantise(codes: np.ndarray, scales: np.ndarray, bits: int, dims: int) -> np.ndarray:
    """(n, dims) float32."""
    if bits == EXACT:
        return codes.view(np.float32)
    return np.ascontiguousarray(_unpack(codes, scales, bits)[:, :dims])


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
