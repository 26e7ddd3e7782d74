"""The seed index: one sign bit a dimension for each seed, scanned by faiss straight from the mapped store.

Recent images are scanned flat. Older ones lie in shards, each an inverted file with its own k-means centroids.
A scan ranks by Hamming distance, then scores the leaders against the unquantised query. faiss's fast-scan
indexes would copy their codes into memory even when asked to map them.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from codemaps.core.quantiser import code_dots
from codemaps.storage.backend import Each
from codemaps.storage.parts import Contents, Part
from codemaps.storage.records import Seeds, sign_codes

SEEDS_PER_LIST = 1024
MAX_LISTS = 4096
SCANNED_SEEDS = 60_000  # in each shard
RESCORED_PER_IMAGE = 12
_TRAINING_SEEDS_PER_LIST = 128
_CHUNK = 1024


def shard_contents(pieces: Sequence[Seeds], first_id: int) -> Contents:
    """Clusters in two rounds of about the square root of the number of lists each, which costs far less than one."""
    codes, ids = _joined(pieces)
    list_size = max(SEEDS_PER_LIST, len(codes) / MAX_LISTS)
    centroids, lists = [], []
    for _, group in _clusters(codes, round((len(codes) / list_size) ** 0.5)):
        for centroid, members in _clusters(codes[group], round(len(group) / list_size)):
            rows = group[members]
            centroids.append(centroid)
            lists.append(codes[rows].tobytes() + (ids[rows] - first_id).astype(np.uint32).tobytes())
    return {"centroids": np.array(centroids), "lists": lists}


def _clusters(codes: np.ndarray, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The centroid and the rows of each cluster that spherical k-means leaves non-empty."""
    import faiss

    count = max(count, 1)
    sample = np.random.default_rng(0).choice(len(codes), min(len(codes), count * _TRAINING_SEEDS_PER_LIST), False)
    kmeans: Any = faiss.Kmeans(codes.shape[1] * 8, count, niter=10, spherical=True, seed=1, min_points_per_centroid=1)
    kmeans.train(_signs(codes[sample]))
    chunks = (_signs(codes[start : start + _CHUNK]) for start in range(0, len(codes), _CHUNK))
    homes = np.concatenate([(chunk @ kmeans.centroids.T).argmax(axis=1) for chunk in chunks])
    members = np.split(homes.argsort(kind="stable"), np.bincount(homes, minlength=count).cumsum()[:-1])
    return [(centroid, rows) for centroid, rows in zip(kmeans.centroids, members, strict=True) if len(rows)]


def _joined(pieces: Sequence[Seeds]) -> Seeds:
    return Seeds(np.concatenate([piece.codes for piece in pieces]), np.concatenate([piece.ids for piece in pieces]))


def _signs(codes: np.ndarray) -> np.ndarray:
    return np.unpackbits(codes, axis=1, bitorder="little") * np.float32(2) - 1


class _List(NamedTuple):
    codes: np.ndarray
    ids: np.ndarray
    first_id: int  # to add to the ids


class SeedIndex:
    def __init__(self, shards: Sequence[tuple[int, Part]], recent: Sequence[Seeds], each: Each = map) -> None:
        self._shards, self._each = shards, each
        recent = [piece for piece in recent if len(piece.ids)]
        self._flat = [_List(*_joined(recent), 0)] if recent else []

    def best_images(self, key: np.ndarray, count: int, eligible: np.ndarray, share: float) -> np.ndarray:
        """The ids, best first, of `count` images for which `eligible` is true, as it is for `share` of all ids."""
        code = sign_codes(key[None])
        query = np.zeros(code.size * 8, np.float32)
        query[: len(key)] = key
        planes = query.reshape(-1, 8).T.reshape(1, -1)  # signs lie bit by bit, and codes plane by plane
        rescored = count * RESCORED_PER_IMAGE
        scanned = max(SCANNED_SEEDS, 8 * rescored) / share
        while True:
            probed = list(self._each(partial(_probe, query, scanned), self._shards))
            lists, whole = [*self._flat, *(one for some, _ in probed for one in some)], all(done for _, done in probed)
            codes, ids = _nearest(code, lists, eligible if share < 0.9 else None, rescored)
            scores = code_dots(codes, np.ones(len(codes), np.float32), 1, np.array([0, len(codes)]), planes)
            ranked = ids[np.argsort(-scores)]
            images = list(dict.fromkeys(ranked[eligible[ranked]].tolist()))
            if len(images) >= count or (whole and len(ids) < rescored):
                return np.array(images[:count], np.int64)
            rescored, scanned = rescored * 4, scanned * 4


def _probe(query: np.ndarray, scanned: float, shard: tuple[int, Part]) -> tuple[list[_List], bool]:
    """The lists of a shard to scan, and whether they are all that it has."""
    (first_id, part), width, lists = shard, len(query) // 8, []
    order = np.argsort(part.remember("centroids", lambda: part.array("centroids")) @ -query)
    starts, ends, _ = part.index("lists").T
    probed = order[: (ends - starts)[order].cumsum().searchsorted(scanned * (width + 4)) + 1]
    for item in part.items("lists", probed):
        codes = np.ndarray((len(item) // (width + 4), width), np.uint8, item)
        lists.append(_List(codes, np.ndarray(len(codes), np.uint32, item, codes.size), first_id))
    return lists, len(probed) == len(order)


def _nearest(
    code: np.ndarray, lists: Sequence[_List], eligible: np.ndarray | None, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The codes and ids of at least `count` seeds nearest to `code` by Hamming distance, or of all."""
    import faiss

    if eligible is not None:
        kept = (np.flatnonzero(eligible[first_id:].take(ids)) for _, ids, first_id in lists)
        lists = [_List(codes[rows], ids[rows], first) for rows, (codes, ids, first) in zip(kept, lists, strict=True)]
    bounds = np.cumsum([0, *(len(ids) for _, ids, _ in lists)])
    distances = np.empty(bounds[-1], np.int32)
    pointer, hammings = faiss.swig_ptr(code), faiss.hammings  # type: ignore[attr-defined]
    for (codes, _, _), start in zip(lists, bounds.tolist(), strict=False):
        if len(codes):
            hammings(pointer, faiss.swig_ptr(codes), 1, len(codes), code.size, faiss.swig_ptr(distances[start:]))
    limit = np.partition(distances, count)[count] if count < len(distances) else code.size * 8
    chosen = np.flatnonzero(distances <= limit)
    cuts = chosen.searchsorted(bounds).tolist()
    found_codes, found_ids = [np.empty((0, code.size), np.uint8)], [np.empty(0, np.int64)]
    for number, (codes, ids, first_id) in enumerate(lists):
        if cuts[number] < cuts[number + 1]:
            rows = chosen[cuts[number] : cuts[number + 1]] - bounds[number]
            found_codes.append(codes.take(rows, axis=0))
            found_ids.append(ids.take(rows) + np.int64(first_id))
    return np.concatenate(found_codes), np.concatenate(found_ids)
