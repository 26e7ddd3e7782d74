"""A top-10 query against LanceDB's multivector search and against exhaustive NumPy, and the bytes that each stores."""

import itertools
import time
from pathlib import Path

import numpy as np

import codemaps
from benchmarks import synthesis
from benchmarks.harness import Comparison, main, store

_NUMPY_IMAGES = 2_000
_LANCE_INDEX = "IVF_RQ"  # at 2,000 images it answers a quarter sooner than IVF_PQ at the same recall


def median_ms(function, items) -> float:
    times = []
    for item in [*items, *items]:  # the first round warms up
        started = time.perf_counter()
        function(item)
        times.append(time.perf_counter() - started)
    return 1000 * float(np.median(times[len(items) :]))


def search_ms(index: codemaps.Index, queries: list) -> float:
    return median_ms(lambda query: [hit.mask for hit in index.search(query, k=10)], queries)


def recall(index: codemaps.Index, queries: list) -> float:
    """The share of the exhaustive top 10 that the shortlist keeps."""
    pairs = ([{hit.id for hit in index.search(query, exhaustive=full)} for full in (False, True)] for query in queries)
    return float(np.mean([len(quick & full) / len(full) for quick, full in pairs]))


def folder_bytes(path: Path | str) -> int:
    return sum(file.stat().st_size for file in Path(path).rglob("*") if file.is_file())


def query_vector(index: codemaps.Index, query: codemaps.Query) -> np.ndarray:
    codemap = index.codemap(query.image)
    return codemap.pool(codemap.lattice.coverage(query.mask))[0]


def unit_lexes(index: codemaps.Index):
    """Batches of ids, each image's first lex, and all their lex vectors at unit length."""
    snapshot = index.collection.snapshot
    for ids in np.array_split(snapshot.ids(), len(index) // 250):
        packed = snapshot.read(ids)
        lexes = np.concatenate([packed.encodings(image) for image in range(len(ids))])
        yield ids, packed.starts, lexes / np.linalg.norm(lexes, axis=1, keepdims=True)


def lance_table(index: codemaps.Index, work: Path):
    import lancedb
    import pyarrow as pa

    database, name = lancedb.connect(work / "lance"), f"{_LANCE_INDEX}-{len(index)}"
    if (work / "lance" / f"{name}.done").exists():
        return database.open_table(name)
    schema = pa.schema({"id": pa.int64(), "vector": pa.list_(pa.list_(pa.float16(), 384))})

    def batches():
        for ids, starts, lexes in unit_lexes(index):
            vectors = pa.FixedSizeListArray.from_arrays(lexes.astype(np.float16).ravel(), lexes.shape[1])
            yield pa.record_batch([ids, pa.ListArray.from_arrays(starts.astype(np.int32), vectors)], schema=schema)

    table = database.create_table(name, batches(), schema=schema, mode="overwrite")
    partitions = int((200 * len(index)) ** 0.5) // 4
    table.create_index("cosine", partitions, index_type=_LANCE_INDEX, sample_rate=64, max_iterations=12)
    (work / "lance" / f"{name}.done").touch()
    return table


def best_lance(index: codemaps.Index, work: Path, vectors: np.ndarray, wanted: float) -> tuple[float, str]:
    """Its quickest setting that keeps as much of its own exact top 10, or else its most exact one."""
    best = [(ids, np.maximum.reduceat(lexes @ vectors.T, starts[:-1])) for ids, starts, lexes in unit_lexes(index)]
    ids, scores = (np.concatenate(column) for column in zip(*best, strict=True))
    truths, trials = ids[np.argsort(-scores, axis=0)[:10]].T, []
    table, enough = lance_table(index, work), []
    for probes, refine in itertools.product((16, 32, 48, 64, 96, 128, 192, 256), (None, 1, 2, 4)):
        if any(probes >= least_probes and (refine or 0) >= least for least_probes, least in enough):
            continue

        def search(vector, probes=probes, refine=refine):
            request = table.search(vector[None]).distance_type("cosine").nprobes(probes).limit(10)
            request = request.refine_factor(refine) if refine else request
            return request.select(["id", "_distance"]).to_arrow()["id"].to_numpy()

        kept = np.mean([np.isin(truth, search(v)).mean() for v, truth in zip(vectors, truths, strict=True)])
        setting = f"{_LANCE_INDEX}, {probes} probes, refine factor {refine}, recall {kept:.3f}"
        if kept >= wanted:
            enough.append((probes, refine or 0))
        trials.append((min(kept, wanted), search, setting))
    top = max(trial[0] for trial in trials)
    return min((median_ms(search, list(vectors)), setting) for kept, search, setting in trials if kept == top)


def numpy_search(images: list, vector: np.ndarray) -> np.ndarray:
    """The paper's search: grow greedily from each image's three best lexes."""
    results = []
    for encodings, gram, adjacent in images:
        scores, norms, best = encodings @ vector, gram.diagonal(), -1.0
        for seed in np.argsort(-scores / np.sqrt(norms))[:3]:
            inside, border, cross = np.arange(len(scores)) == seed, adjacent[seed].copy(), gram[seed].copy()
            total, norm = scores[seed], norms[seed]
            while True:
                grown = np.where(border & ~inside, (total + scores) / np.sqrt(norm + 2 * cross + norms), -1)
                lex = grown.argmax()
                if grown[lex] <= total / norm**0.5:
                    break
                total, norm, inside[lex] = total + scores[lex], norm + 2 * cross[lex] + norms[lex], True
                border |= adjacent[lex]
                cross += gram[lex]
            best = max(best, total / norm**0.5)
        results.append(best)
    return np.argsort(results)[-10:]


def numpy_ms(index: codemaps.Index, vectors: np.ndarray) -> float:
    packed, images = index.collection.snapshot.read(index.collection.snapshot.ids()[-_NUMPY_IMAGES:]), []
    for image in range(len(packed)):
        encodings, (first, second) = packed.encodings(image), packed.edges_of(image).T
        adjacent = np.zeros((len(encodings),) * 2, bool)
        adjacent[first, second] = adjacent[second, first] = True
        images.append((encodings, encodings @ encodings.T, adjacent))
    return median_ms(lambda vector: numpy_search(images, vector), list(vectors)) * len(index) / _NUMPY_IMAGES


def run(data: Path, work: Path) -> list[Comparison]:
    queries, results = synthesis.queries(data), []
    ours = f"Median of {len(queries)} mask queries from indexed images; ours includes ten full-size masks."
    for images in (2_000, 20_000):
        index = synthesis.store(data, work, images)
        vectors, kept = np.array([query_vector(index, query) for query in queries]), recall(index, queries)
        peer, setting = best_lance(index, work, vectors, kept)
        method = (
            f"{ours} {synthesis.METHOD} Our recall@10 is {kept:.3f}. LanceDB has the same lex vectors as float16, "
            f"gives no masks, and ran at the quickest setting that comes as near to its own exact answer: {setting}."
        )
        name = f"Top-10 query, {images:,} images"
        results.append(Comparison(name, search_ms(index, queries), peer, "LanceDB multivector", "ms", 2, method))
    index = synthesis.store(data, work, 100_000)
    method = (
        f"As above; our recall@10 on every third query is {recall(index, queries[::3]):.3f}. NumPy has float32 "
        f"encodings and Gram matrices in memory, so it was timed on {_NUMPY_IMAGES:,} images and scaled up."
    )
    times = search_ms(index, queries), numpy_ms(index, vectors[::18])
    results.append(Comparison("Top-10 query, 100,000 images", *times, "exhaustive NumPy", "ms", 200, method))
    return results + sizes(data, work)


def stored_kb(index: codemaps.Index) -> float:
    location = index.store.location
    return (folder_bytes(location) - folder_bytes(f"{location}/vocabularies")) / len(index) / 1000


def sizes(data: Path, work: Path) -> list[Comparison]:
    method = "All files of the store but its vocabulary. The goals are 24 KB with DINOv2 and 48 KB with Fisher."
    results = []
    for images in (2_000, 20_000):  # only the larger store has a seed shard
        ours = stored_kb(synthesis.store(data, work, images))
        lance = folder_bytes(work / "lance" / f"{_LANCE_INDEX}-{images}.lance") / images / 1000
        name = f"Bytes an image, dinov2, {images:,} images"
        results.append(Comparison(name, ours, lance, "LanceDB, the same vectors", "KB", lance / 24, method))
    ours, name = stored_kb(store(data, work, "coco415", "fisher")), "Bytes an image, fisher, coco415"
    return [*results, Comparison(name, ours, 30_000, "the paper's upper figure", "KB", 30_000 / 48, method)]


if __name__ == "__main__":
    main(run)
