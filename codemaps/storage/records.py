"""One image's record as bytes, and back. docs/format.md describes each field."""

import struct
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from codemaps.core.lattice import Lattice
from codemaps.core.packed import PackedCodemaps
from codemaps.core.quantiser import code_width, dequantise, quantise
from codemaps.storage.backend import Buffer
from codemaps.storage.lattice_codec import encode_lattice

CODECS = {"codemap": "scalar-1", "lattice": "runs-1", "vector": "scalar-1", "seeds": "signs-1"}
_HEADER = struct.Struct("<IIIHH")  # lexes, edges, dims, bits, whether a Gram matrix follows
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
    header = _HEADER.pack(len(packed.codes), len(packed.edges), packed.dims, packed.bits, len(packed.norms) > 0)
    arrays = (packed.scales, packed.areas.astype(np.float16), packed.edges, packed.codes, packed.norms, packed.cosines)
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
    fields: list[list[Buffer]] = [[], [], [], [], [], []]
    scales, areas, edges, codes, norms, cosines = fields
    lex_counts, edge_counts, dims, bits, width = [0], [0], 0, 8, 0
    for item in items:
        lexes, edge_count, dims, bits, has_gram = _HEADER.unpack_from(item)
        width = width or code_width(dims, bits)
        areas_at = _HEADER.size + 4 * lexes
        edges_at = areas_at + 2 * lexes
        codes_at = edges_at + 4 * edge_count
        norms_at = codes_at + width * lexes
        scales.append(item[_HEADER.size : areas_at])
        areas.append(item[areas_at:edges_at])
        edges.append(item[edges_at:codes_at])
        codes.append(item[codes_at:norms_at])
        if has_gram:
            norms.append(item[norms_at : norms_at + 4 * lexes])
            cosines.append(item[norms_at + 4 * lexes :])
        lex_counts.append(lexes)
        edge_counts.append(edge_count)
    joined = [bytearray().join(field) for field in fields]
    starts = np.cumsum(lex_counts)
    return PackedCodemaps(
        bits=bits,
        dims=dims,
        starts=starts,
        codes=np.frombuffer(joined[3], np.uint8).reshape(starts[-1], width),
        scales=np.frombuffer(joined[0], np.float32),
        areas=np.frombuffer(joined[1], np.float16).astype(np.float32),
        edge_starts=np.cumsum(edge_counts),
        edges=np.frombuffer(joined[2], np.uint16).reshape(-1, 2),
        norms=np.frombuffer(joined[4], np.float32),
        cosine_starts=np.array([0, *accumulate(map(len, cosines))]) if cosines else np.zeros_like(starts),
        cosines=np.frombuffer(joined[5], np.int8),
    )


def parse_vectors(items: Sequence[Buffer]) -> np.ndarray | None:
    """(images, d) float32 of unit length, or None if the encoder makes no whole-image vector."""
    if not items or not len(items[0]):
        return None
    dims, bits = _VECTOR_HEADER.unpack_from(items[0])
    codes = np.frombuffer(bytearray().join(item[_VECTOR_HEADER.size :] for item in items), np.uint8)
    vectors = dequantise(codes.reshape(len(items), -1), np.ones(len(items), np.float32), bits, dims)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
