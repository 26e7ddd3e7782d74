"""Turn a map of clusters into connected lexes, by union-find over the runs of each row."""

import numpy as np

from codemaps.core.kernel import kernel

_OWN_LEX = 0.3  # a stray piece of this share of the mean cluster's area becomes a lex of its own


@kernel
def connect_clusters(clusters: np.ndarray, planes: np.ndarray, count: int, limit: int) -> np.ndarray:
    """(height, width) uint16 labels: at most `limit` 4-connected lexes, numbered in raster order.

    `clusters` holds ids below `count`, and `planes` is the (3, height, width) image. Each cluster keeps its largest
    piece, and small strays join the neighbour nearest in colour.
    """
    height, width = clusters.shape
    runs = _runs(clusters)
    parents, borders = _pieces(runs, clusters)
    areas, colours = np.zeros(len(runs), np.int64), np.zeros((len(runs), 3), np.float32)
    for run in range(len(runs)):
        y, start, stop = runs[run]
        piece = parents[run]
        areas[piece] += stop - start
        for plane in range(3):
            colours[piece, plane] += planes[plane, y, (start + stop) // 2] * (stop - start)
    largest = np.full(count, -1)
    for piece in np.flatnonzero(areas):
        for plane in range(3):
            colours[piece, plane] /= areas[piece]
        cluster = clusters[runs[piece, 0], runs[piece, 1]]
        if largest[cluster] < 0 or areas[piece] > areas[largest[cluster]]:
            largest[cluster] = piece
    owners, spare = np.full(len(runs), -1), limit - count
    for piece in np.flatnonzero(areas):
        if piece == largest[clusters[runs[piece, 0], runs[piece, 1]]]:
            owners[piece] = piece
        elif spare and areas[piece] >= max(_OWN_LEX * height * width / count, 8):
            owners[piece], spare = piece, spare - 1
    _adopt_strays(owners, borders, colours)
    labels, ids, lexes = np.empty((height, width), np.uint16), np.full(len(runs), -1), 0
    for run in range(len(runs)):
        owner = owners[parents[run]]
        if ids[owner] < 0:
            ids[owner], lexes = lexes, lexes + 1
        labels[runs[run, 0], runs[run, 1] : runs[run, 2]] = ids[owner]
    return labels


@kernel
def _runs(clusters: np.ndarray) -> np.ndarray:
    """(runs, 3): row, start and stop, in raster order."""
    height, width = clusters.shape
    runs, count = np.empty((height * width, 3), np.int32), 0
    for y in range(height):
        row, start = clusters[y], 0
        for x in range(1, width + 1):
            if x == width or row[np.uint64(x)] != row[np.uint64(start)]:
                runs[count, 0], runs[count, 1], runs[count, 2] = y, start, x
                start, count = x, count + 1
    return runs[:count]


@kernel
def _root(parents: np.ndarray, run: int) -> int:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run


@kernel
def _pieces(runs: np.ndarray, clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each run's piece, named by the piece's first run, and the (pairs, 2) pieces that touch, with repeats."""
    parents, borders = np.arange(len(runs)), np.empty((3 * len(runs), 2), np.int64)
    count = above = 0
    for run in range(len(runs)):
        y, start, stop = runs[run]
        if start:
            borders[count, 0], borders[count, 1], count = run - 1, run, count + 1
        while runs[above, 0] < y and runs[above, 1] < stop:
            if clusters[y - 1, runs[above, 1]] == clusters[y, start]:
                first, second = _root(parents, above), _root(parents, run)
                parents[max(first, second)] = min(first, second)
            else:
                borders[count, 0], borders[count, 1], count = above, run, count + 1
            if runs[above, 2] > stop:
                break
            above += 1
    for run in range(len(runs)):
        parents[run] = parents[parents[run]]
    for pair in range(count):
        borders[pair, 0], borders[pair, 1] = parents[borders[pair, 0]], parents[borders[pair, 1]]
    return parents, borders[:count]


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
