"""Turn a map of clusters into connected lexes, by union-find over the runs of each row."""

import numpy as np

from codemaps.core.kernel import kernel
from codemaps.core.runs import Runs

_OWN_LEX = 0.3  # a stray piece of this share of the mean cluster's area becomes a lex of its own


def connect_clusters(clusters: np.ndarray, planes: np.ndarray, count: int, limit: int) -> np.ndarray:
    """(height, width) uint16 labels: at most `limit` 4-connected lexes, numbered in raster order.

    `clusters` holds ids below `count`, and `planes` is the (3, height, width) image. Each cluster keeps its largest
    piece, and small strays join the neighbour nearest in colour.
    """
    runs = Runs.of(clusters)
    pieces, sources, borders = _pieces(runs.labels, runs.touching())
    areas, colours = _measure(runs.starts, pieces, len(sources), planes.reshape(3, -1))
    owners = _owners(sources, areas, count, limit - count, max(_OWN_LEX * clusters.size / count, 8.0))
    _adopt_strays(owners, borders, colours)
    return runs.painted(_renumber(owners).take(pieces))


@kernel
def _root(parents: np.ndarray, run: int) -> int:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run


@kernel
def _pieces(clusters: np.ndarray, touching: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each run's piece, in raster order; each piece's cluster; and the (pairs, 2) pieces that touch, with repeats."""
    joints, borders = np.empty_like(touching), np.empty_like(touching)
    joined = apart = np.uint64(0)
    for pair in range(len(touching)):  # sorted without a branch, which would be mispredicted
        first, second = touching[pair, 0], touching[pair, 1]
        joints[joined, 0], joints[joined, 1], borders[apart, 0], borders[apart, 1] = first, second, first, second
        same = clusters[first] == clusters[second]
        joined, apart = joined + np.uint64(same), apart + np.uint64(not same)
    parents = np.arange(len(clusters)).astype(np.uint32)
    for pair in range(joined):
        first, second = _root(parents, joints[pair, 0]), _root(parents, joints[pair, 1])
        parents[max(first, second)] = min(first, second)
    pieces, sources, count = np.empty_like(parents), np.empty_like(clusters), 0
    for run in range(len(clusters)):
        pieces[run], sources[count] = count, clusters[run]
        pieces[run] = pieces[parents[run]]
        count += parents[run] == run
    for pair in range(apart):
        borders[pair, 0], borders[pair, 1] = pieces[borders[pair, 0]], pieces[borders[pair, 1]]
    return pieces, sources[:count], borders[:apart]


@kernel
def _measure(starts: np.ndarray, pieces: np.ndarray, count: int, planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each piece's area, and its colour as judged from the middles of its runs."""
    areas, colours = np.zeros(count, np.int64), np.zeros((count, 3), np.float32)
    for run in range(len(pieces)):
        length, middle = starts[run + 1] - starts[run], np.uint64(starts[run] + starts[run + 1] >> 1)
        areas[pieces[run]] += length
        for plane in range(3):
            colours[pieces[run], plane] += planes[plane, middle] * np.float32(length)
    for piece in range(count):
        for plane in range(3):
            colours[piece, plane] /= areas[piece]
    return areas, colours


@kernel
def _owners(sources: np.ndarray, areas: np.ndarray, clusters: int, spare: int, large: float) -> np.ndarray:
    """Its own number for each cluster's largest piece and for up to `spare` other `large` ones, and else -1."""
    largest, owners = np.full(clusters, -1), np.full(len(areas), -1)
    for piece, cluster in enumerate(sources):
        if largest[cluster] < 0 or areas[piece] > areas[largest[cluster]]:
            largest[cluster] = piece
    for piece, cluster in enumerate(sources):
        if piece == largest[cluster]:
            owners[piece] = piece
        elif spare and areas[piece] >= large:
            owners[piece], spare = piece, spare - 1
    return owners


@kernel
def _renumber(owners: np.ndarray) -> np.ndarray:
    """uint16, counting in order of first appearance."""
    ids, labels, count = np.full(len(owners), -1), np.empty(len(owners), np.uint16), 0
    for piece, owner in enumerate(owners):
        if ids[owner] < 0:
            ids[owner], count = count, count + 1
        labels[piece] = ids[owner]
    return labels


@kernel
def _adopt_strays(owners: np.ndarray, borders: np.ndarray, colours: np.ndarray) -> None:
    """Fill the -1s of `owners` in waves, each from a touching piece that has an owner. Reorders `borders`."""
    gaps, offers = np.full(len(owners), np.inf), np.full(len(owners), -1)
    open_pairs = len(borders)
    while open_pairs:
        kept = 0
        for pair in range(open_pairs):
            first, second = borders[pair, 0], borders[pair, 1]
            if owners[first] >= 0 and owners[second] >= 0:
                continue
            stray, owner = (first, owners[second]) if owners[first] < 0 else (second, owners[first])
            borders[kept, 0], borders[kept, 1], kept = stray, first + second - stray, kept + 1
            if owner >= 0:
                gap = 0.0
                for plane in range(3):
                    gap += (colours[stray, plane] - colours[owner, plane]) ** 2
                if gap < gaps[stray]:
                    gaps[stray], offers[stray] = gap, owner
        open_pairs = kept
        for pair in range(open_pairs):
            owners[borders[pair, 0]] = offers[borders[pair, 0]]
