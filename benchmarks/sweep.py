"""A 20-class sweep of lex and image scores, against a bare matrix product and against a sweep a tenth as large."""

import tempfile
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import codemaps
from benchmarks.harness import Comparison, best_time, main, store
from codemaps.storage.changes import Addition, commit_additions
from codemaps.storage.records import Record
from codemaps.storage.segment import write_segment

IMAGES, CLASSES = 10_000, 20


def repeated(source: "codemaps.Index", location: Path, images: int) -> "codemaps.Index":
    """An index of the source's records, again and again under new names."""
    index, snapshot = codemaps.create(location, source.encoder), source.collection.snapshot
    ids, infos = snapshot.ids(), list(snapshot.iter_infos())
    fields = [
        snapshot.ask(lambda view, f=f: view.gather(ids, lambda s, rows: s.field(f, rows))) for f in Record._fields
    ]
    records = list(map(Record, *fields))
    for start in range(0, images, len(ids)):
        rows = [info._replace(path=f"/copies/{start + n}.jpg") for n, info in enumerate(infos[: images - start])]
        segment = write_segment(index.store, index.collection.digest, rows, records[: len(rows)])
        commit_additions(index.store, index.collection.snapshot.manifest, [Addition(segment, rows, [])])
    return index


def run(data: Path, work: Path) -> list[Comparison]:
    source, random = store(data, work, "coco415", "dinov2"), np.random.default_rng(0)
    sample = source.collection.snapshot.read(source.collection.snapshot.ids())
    weights = random.standard_normal((CLASSES, sample.dims), np.float32)
    seconds = []
    with threadpool_limits(1), tempfile.TemporaryDirectory(dir=work) as folder:
        for images in (IMAGES // 10, IMAGES):
            with repeated(source, Path(folder, f"{images}.zarr"), images) as index:
                model = index.train(weights=weights)
                seconds.append(best_time(lambda i=index, m=model: i.sweep(m, "timed", overwrite=True, workers=1)))
        lexes = len(sample.codes) * IMAGES // len(sample)
        encodings, scores = random.random((lexes, sample.dims), np.float32), np.empty((lexes, CLASSES), np.float32)
        product = best_time(lambda: np.matmul(encodings, weights.T, out=scores))
    method = (
        "DINOv2 records of coco415, repeated; one core, warm cache. The sweep reads, checks and decodes the codes, "
        "labels every lex, and writes, syncs and commits its results."
    )
    work_name, shape = f"Sweep of {CLASSES} classes over {IMAGES:,} images", f"{lexes:,} x {sample.dims}"
    return [
        Comparison(work_name, seconds[1], product, f"a bare float32 product of {shape} in memory", "s", 1 / 3, method),
        Comparison(work_name, seconds[1], seconds[0], f"the same over {IMAGES // 10:,} images", "s", 1 / 11, method),
    ]


if __name__ == "__main__":
    main(run)
