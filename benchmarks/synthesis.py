"""Large stores made from real codemaps, and the queries to put to them.

A distractor has the lattice of one real photo. Each of its lexes blends that photo's encoding with one from the same
place in a second photo, which gets 25-50% of the weight, plus a little noise. No query's photo is used.
"""

import csv
import os
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

import codemaps
from benchmarks import harness
from codemaps.indexer.compaction import tidy
from codemaps.storage import ImageInfo
from codemaps.storage.changes import Addition, commit_additions
from codemaps.storage.segment import write_segment

QUERY_SETS = ("msrc21", "davis20", "coco415")
SIZES = (2_000, 10_000, 20_000, 100_000)
METHOD = (
    "Stores hold the 1,922 real photos and distractors that each blend the codemaps of two of them, never a query's."
)
_QUERIES_PER_SET = 30
_BATCH = 2000
_NOISE = 0.2


def queries(data: Path) -> list[codemaps.Query]:
    found = []
    for dataset in QUERY_SETS:
        with (data / dataset / "queries.csv").open(newline="") as file:
            rows = list(csv.DictReader(file))
        for row in (rows[n * len(rows) // _QUERIES_PER_SET] for n in range(_QUERIES_PER_SET)):
            labels = np.asarray(Image.open(data / dataset / "labels" / f"{Path(row['image']).stem}.png"))
            found.append(
                codemaps.Query(str(data / dataset / "images" / row["image"]), mask=labels == int(row["class"]))
            )
    return found


def store(data: Path, work: Path, images: int) -> codemaps.Index:
    """A DINOv2 store of one of SIZES, grown from the next smaller one."""
    path = work / f"synthetic-{images}.zarr"
    if not path.exists():
        draft = path.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        if smaller := [size for size in SIZES if size < images]:
            shutil.copytree(store(data, work, smaller[-1]).store.location, draft, copy_function=os.link)
        else:
            _copy_real(data, work, codemaps.create(draft))
        _grow(codemaps.open(draft), images, {query.image for query in queries(data)})
        draft.rename(path)
    return codemaps.open(path)


def append(index: codemaps.Index, infos: list[ImageInfo], records: list) -> None:
    manifest = index.store.view().manifest
    segment = write_segment(index.store, manifest.encoding.digest, infos, records)
    commit_additions(index.store, manifest, [Addition(segment, infos, [])])


def _copy_real(data: Path, work: Path, index: codemaps.Index) -> None:
    for dataset in (*QUERY_SETS, "voc756"):
        for segment in harness.store(data, work, dataset, "dinov2").store.view().segments:
            append(index, segment.catalogue.infos(), segment.records(np.arange(segment.ref.rows)))


def _grow(index: codemaps.Index, images: int, held_out: set[str]) -> None:
    collection, rng = index.collection, np.random.default_rng(images)
    real = (info for info in collection.snapshot.iter_infos() if info.stamp and info.path not in held_out)
    parents = [collection.codemap(info.id) for info in real]
    directions = [parent.encodings / np.linalg.norm(parent.encodings, axis=1, keepdims=True) for parent in parents]
    noise = rng.normal(0, _NOISE / directions[0].shape[1] ** 0.5, (1 << 15, directions[0].shape[1])).astype(np.float32)
    for start in range(len(index), images, _BATCH):
        infos, records = [], []
        for number in range(start, min(start + _BATCH, images)):
            first, second = rng.choice(len(parents), 2, replace=False)
            parent, own, other, share = parents[first], directions[first], directions[second], rng.uniform(0.25, 0.5)
            blend = (1 - share) * own + share * other[np.arange(len(own)) * len(other) // len(own)]
            blend += noise[rng.integers(len(noise) - len(own)) :][: len(own)]
            blend *= (np.linalg.norm(parent.encodings, axis=1) / np.linalg.norm(blend, axis=1))[:, None]
            infos.append(ImageInfo(f"/synthetic/{number}.jpg", size=parent.size, metadata={"lot": number % 1000}))
            records.append(
                collection.recipe.record(codemaps.Codemap(parent.lattice, blend, parent.size, None, parent.vector))
            )
        append(index, infos, records)
    tidy(index.store, None)
