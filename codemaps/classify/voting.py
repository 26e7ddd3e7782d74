"""The vote in which an image's lexes pass their probabilities to those that look like them."""

import numpy as np

from codemaps.core.kernel import kernel
from codemaps.core.packed import PackedCodemaps
from codemaps.core.quantiser import dequantise
from codemaps.core.units import unit

_SHARPNESS = np.float32(10)  # a lex's say is its area * exp(this * cosine)
_VOTERS = 1024  # a tiled scan votes in bands of this many lexes, which keeps the time linear
_EVEN_BITS = np.uint64(0x5555555555555555)


def vote(packed: PackedCodemaps, chances: np.ndarray) -> np.ndarray:
    """Each lex's (L, classes) probabilities, which sum to 1, as the lexes of its image see them."""
    ballots = chances * packed.areas[:, None]
    totals = np.empty_like(ballots)
    for first, stop in zip(packed.starts[:-1].tolist(), packed.starts[1:].tolist(), strict=True):
        for start in range(first, stop, _VOTERS):
            band = slice(start, min(start + _VOTERS, stop))
            says = cosines(packed.codes[band], packed.scales[band], packed.bits, packed.columns)
            says *= _SHARPNESS
            np.matmul(np.exp(says, out=says), ballots[band], out=totals[band])
    totals /= np.einsum("ij->i", totals)[:, None]
    return totals


def cosines(codes: np.ndarray, scales: np.ndarray, bits: int, dims: int) -> np.ndarray:
    """(n, n), between the encodings that rows of codes stand for. One of zeros has a cosine of 0 with all."""
    if bits > 2:
        units = unit(dequantise(codes, scales, bits, dims))
        return units @ units.T
    padded = np.zeros((len(codes), -(-codes.shape[1] // 16) * 16), np.uint8)
    padded[:, : codes.shape[1]] = codes
    return _counted_cosines(_bit_planes(padded.view(np.uint64), bits), scales, dims)


@kernel
def _bit_planes(words: np.ndarray, bits: int) -> np.ndarray:
    """(2, words, n): the low and the high bit of every level, in no set order. A one-bit level serves as both."""
    planes, one = np.empty((2, words.shape[1] // bits, len(words)), np.uint64), np.uint64(1)
    for word in range(planes.shape[1]):
        for lex in range(len(words)):
            if bits == 1:
                planes[:, word, lex] = words[lex, word]
            else:
                first, second = words[lex, 2 * word], words[lex, 2 * word + 1]
                planes[0, word, lex] = (first & _EVEN_BITS) | (second & _EVEN_BITS) << one
                planes[1, word, lex] = (first >> one & _EVEN_BITS) | (second & ~_EVEN_BITS)
    return planes


@kernel
def _counted_cosines(planes: np.ndarray, scales: np.ndarray, dims: int) -> np.ndarray:
    """A level is 2 * high + low, with each bit as a sign. Signs that differ in d places multiply to dims - 2 d."""
    count = planes.shape[2]
    table, inverses = np.empty((count, count), np.float32), np.empty(count, np.float32)
    distances = np.empty(count, np.uint64)
    for lex in range(count):
        distances[: lex + 1] = 0
        for word in range(planes.shape[1]):
            lows, highs = planes[0, word], planes[1, word]
            low, high = lows[lex], highs[lex]
            for other in range(lex + 1):
                crossed = _ones(low ^ highs[other]) + _ones(high ^ lows[other])
                both_high = _ones(high ^ highs[other])
                distances[other] += _ones(low ^ lows[other]) + np.uint64(2) * crossed + np.uint64(4) * both_high
        inverses[lex] = (scales[lex] > 0) / np.sqrt(9 * dims - 2 * np.int64(distances[lex]))
        row, inverse = table[lex], inverses[lex]
        for other in range(lex + 1):
            row[other] = np.float32(np.int32(9 * dims - 2 * np.int64(distances[other]))) * inverse * inverses[other]
        for other in range(lex):
            table[other, lex] = row[other]
    return table


@kernel
def _ones(word: np.uint64) -> np.uint64:
    """The count of set bits. The compiler knows this form, and emits the processor's own instruction."""
    pairs, nibbles = np.uint64(0x3333333333333333), np.uint64(0x0F0F0F0F0F0F0F0F)
    word -= word >> np.uint64(1) & _EVEN_BITS
    word = (word & pairs) + (word >> np.uint64(2) & pairs)
    return ((word + (word >> np.uint64(4))) & nibbles) * np.uint64(0x0101010101010101) >> np.uint64(56)
