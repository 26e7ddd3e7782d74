"""One image's record as bytes, and back. docs/format.md describes each field."""

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise, starmap
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from codemaps.core.bases import Bases
from codemaps.core.lattice import Lattice
from codemaps.core.packed import PackedCodemaps
from codemaps.core.quantiser import code_width, dequantise, quantise
from codemaps.core.units import unit
from codemaps.storage.backend import Buffer
from codemaps.storage.lattice_codec import encode_lattice

CODECS = {"codemap": "scalar-1", "lattice": "runs-1", "vector": "scalar-1", "seeds": "signs-1"}
_HEADER = struct.Struct("<IIIHBB")  # lexes, edges, dims, rank, bits, whether a Gram matrix follows
_ARRAYS = tuple(map(np.dtype, ("f4", "f2", "u2", "u1", "u1", "f4", "u1", "f4", "f4", "i1")))  # that follow it
_VECTOR_HEADER = struct.Struct("<II")  # dims, bits
_SEEDS_HEADER = struct.Struct("<II")  # seeds, bytes each


class Seeds(NamedTuple):
    codes: np.ndarray  # (seeds, width) uint8
    ids: np.ndarray  # (seeds,) the image of each


class Record(NamedTuple):
    """Each field is read, and checksummed, on its own. All are empty for a file that failed."""

    codemap: Buffer = b""
    lattice: Buffer = b""
    vector: Buffer = b""
    seeds: Buffer = b""


def make_record(
    packed: PackedCodemaps, lattice: Lattice, vector: np.ndarray | None, vector_bits: int, seeds: np.ndarray
) -> Record:
    bases, areas = packed.bases, packed.areas.astype(np.float16)
    header = _HEADER.pack(len(areas), len(packed.edges), packed.dims, bases.rank, packed.bits, len(packed.norms) > 0)
    arrays = (packed.scales, areas, packed.edges, packed.codes, *bases[:4], packed.norms, packed.cosines)
    levels = b""
    if vector is not None:
        levels = _VECTOR_HEADER.pack(len(vector), vector_bits) + quantise(vector[None], vector_bits)[0].tobytes()
    codemap = header + b"".join(array.tobytes() for array in arrays)
    return Record(codemap, encode_lattice(lattice), levels, seeds_field(seeds))


def seeds_field(vectors: np.ndarray) -> bytes:
    signs = sign_codes(vectors)
    return _SEEDS_HEADER.pack(*signs.shape) + signs.tobytes()


def sign_codes(vectors: np.ndarray) -> np.ndarray:
    """One bit a dimension, padded to whole 64-bit words."""
    codes = np.zeros((len(vectors), -(-vectors.shape[1] // 64) * 8), np.uint8)
    codes[:, : code_width(vectors.shape[1], 1)] = np.packbits(vectors > 0, axis=1, bitorder="little")
    return codes


def parse_seeds(items: Sequence[Buffer], ids: np.ndarray) -> Seeds:
    shapes = np.array([_SEEDS_HEADER.unpack_from(item) if len(item) else (0, 0) for item in items], int).reshape(-1, 2)
    codes = np.frombuffer(b"".join(item[_SEEDS_HEADER.size :] for item in items), np.uint8)
    return Seeds(codes.reshape(-1, shapes[:, 1].max(initial=1)), ids.repeat(shapes[:, 0]))


def parse_codemaps(items: Sequence[Buffer]) -> PackedCodemaps:
    headers = [_HEADER.unpack_from(item) for item in items]
    *_, dims, rank, bits, _ = headers[0] if headers else (0, 0, 8, False)
    width, basis_width = code_width(rank or dims, bits), code_width(dims, bits)
    pieces = [_splitter(*header)(item) for header, item in zip(headers, items, strict=True)]
    scales, areas, pairs, codes, basis, basis_scales, repair, repair_scales, norms, triangles = (
        np.frombuffer(bytearray().join(map(itemgetter(number), pieces)), dtype) for number, dtype in enumerate(_ARRAYS)
    )
    counts = [(0, 0, 0), *((header[0], header[1], len(own[-1])) for header, own in zip(headers, pieces, strict=True))]
    (starts, edge_starts, cosine_starts), rows = np.array(counts).T.cumsum(axis=1).copy(), (len(items), rank)
    return PackedCodemaps(
        bits=bits,
        dims=dims,
        starts=starts,
        codes=codes.reshape(starts[-1], width),
        scales=scales,
        areas=areas.astype(np.float32),
        edge_starts=edge_starts,
        edges=pairs.reshape(-1, 2),
        norms=norms,
        cosine_starts=cosine_starts,
        cosines=triangles,
        bases=Bases(
            basis.reshape(basis_scales.size, basis_width),
            basis_scales.reshape(rows),
            repair.reshape(basis_scales.size, rank),
            repair_scales.reshape(rows),
            bits,
            dims,
        ),
    )


@lru_cache(maxsize=1024)
def _splitter(lexes: int, edges: int, dims: int, rank: int, bits: int, has_gram: int) -> Callable[[Buffer], Any]:
    """What cuts a codemap with this header into the bytes of its arrays."""
    sizes = [4 * lexes, 2 * lexes, 4 * edges, lexes * code_width(rank or dims, bits)]
    sizes += [rank * code_width(dims, bits), 4 * rank, rank * rank, 4 * rank]
    sizes += [4 * lexes, lexes * (lexes - 1) // 2] if has_gram else [0, 0]
    return itemgetter(*starmap(slice, pairwise(accumulate(sizes, initial=_HEADER.size))))


def parse_vectors(items: Sequence[Buffer]) -> np.ndarray | None:
    """(images, d) float32 of unit length, or None if the encoder makes no whole-image vector."""
    if not items or not len(items[0]):
        return None
    dims, bits = _VECTOR_HEADER.unpack_from(items[0])
    codes = np.frombuffer(bytearray().join(item[_VECTOR_HEADER.size :] for item in items), np.uint8)
    return unit(dequantise(codes.reshape(len(items), -1), np.ones(len(items), np.float32), bits, dims))
