"""Write the frozen store of today's format version: python -m tests.storage.freeze

Once that version is released, its files in frozen/ never change.
"""

import json
import shutil
import tempfile
from pathlib import Path

import codemaps
from codemaps.storage import manifest
from codemaps.storage.changes import rename_rows, update_rows
from codemaps.storage.log import FORMAT_VERSION
from codemaps.storage.sharding import build_shard
from tests.support import write_photos

FROZEN = Path(__file__).with_name("frozen")


def describe(index):
    """What a later version must read from the store."""
    sweep, images = index.sweeps["tags"], {}
    for info in index.collection.snapshot.iter_infos():
        codemap = index.collection.codemap(info.id)
        images[info.path] = {
            "exact": [info.id, list(info.size), info.metadata, codemap.lattice.labels.sum(axis=0).tolist()],
            "numbers": [
                *codemap.encodings[0].tolist(),
                *codemap.gram[0].tolist(),
                *codemap.vector[:8].tolist(),
                *(score for _, score in sorted(sweep.scores(info.id).items())),
            ],
        }
    return {"images": images, "failed": [failure.path for failure in index.failures()]}


def freeze(folder):
    manifest.PAGE_SIZE = 2
    photos = write_photos(folder / "photos", 7)
    Path(photos[6]).write_bytes(b"")
    encoder = codemaps.FisherEncoder(gaussians=2, dims=16, lexes=6, rank=4, bits=4)  # fills every field of a record
    index = codemaps.create(folder / "store", encoder.fit(photos[:6]))
    for batch in (photos[:4], photos[4:5], photos[5:]):
        index.add(batch)
    index.sweep(index.train({photo: "ab"[n % 2] for n, photo in enumerate(photos[:6])}, task="classify"), "tags")
    build_shard(index.store, 0, 4)
    update_rows(index.store, {0: {"metadata": {"site": "café", "year": 2020}}})
    index.remove(photos[2])
    rename_rows(index.store, lambda path: f"/photos/{Path(path).name}")
    shutil.make_archive(str(FROZEN / f"v{FORMAT_VERSION}"), "zip", folder / "store")
    (FROZEN / f"v{FORMAT_VERSION}.json").write_text(json.dumps(describe(index)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        freeze(Path(scratch))
