"""docs/format.md's own reader, and a frozen store of each format version."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

import codemaps
from codemaps.storage import manifest
from codemaps.storage.log import FORMAT_VERSION
from tests.storage.freeze import FROZEN, describe
from tests.support import ColourEncoder, colour_index, write_photos

DOC = Path(__file__).parents[2] / "docs/format.md"


@pytest.fixture(scope="module")
def read_store():
    names = {}
    exec(re.search(r"```python\n(.*?)\n\n\nfile, ", DOC.read_text(), re.DOTALL)[1], names)
    return names["read_store"]


def assert_reads_alike(read_store, index, share_of_largest=0):
    images = list(read_store(index.store.location))
    assert [file["path"] for file, _, _ in images] == index.paths()
    for file, encodings, labels in images:
        codemap = index.codemap(file["path"])
        np.testing.assert_allclose(
            encodings, codemap.encodings, rtol=1e-6, atol=share_of_largest * np.abs(encodings).max()
        )
        assert np.array_equal(labels, codemap.lattice.labels)


def test_plain_zarr_reads_a_fisher_store(read_store, index):
    assert_reads_alike(read_store, index)


def test_plain_zarr_reads_lexes_in_their_own_basis(read_store, tmp_path, client):
    index = colour_index(tmp_path / "s", ColourEncoder(rank=7))
    index.add(write_photos(tmp_path / "photos", 2), client=client)
    assert index.collection.snapshot.read([0]).columns == 7
    assert_reads_alike(read_store, index, share_of_largest=1e-6)  # the terms of a sum over the basis may cancel


@pytest.mark.filterwarnings("error")
def test_plain_zarr_reads_pages_failures_and_removals(read_store, tmp_path, client, monkeypatch):
    monkeypatch.setattr(manifest, "PAGE_SIZE", 2)
    photos, index = write_photos(tmp_path / "photos", 5), colour_index(tmp_path / "s", ColourEncoder(), compress=False)
    Path(photos[1]).write_bytes(b"")
    for batch in (photos[:3], photos[3], photos[4]):
        index.add(batch, client=client)
    index.remove(photos[2])
    assert index.store.view().manifest.to_json()["pages"]
    assert_reads_alike(read_store, index)
    nodes = dict(zarr.open(tmp_path / "s", mode="r").members(max_depth=None))
    assert len(nodes) == len(list((tmp_path / "s").rglob("zarr.json"))) - 1


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_frozen_store_of_each_version_opens_whole_and_grows(version, tmp_path, client):
    shutil.unpack_archive(FROZEN / f"v{version}.zip", tmp_path / "store")
    index, expected = codemaps.open(tmp_path / "store"), json.loads((FROZEN / f"v{version}.json").read_text())
    found = describe(index)
    assert index.verify()
    assert (list(found["images"]), found["failed"]) == (list(expected["images"]), ["/photos/0006.png"])
    for path, image in expected["images"].items():
        assert found["images"][path]["exact"] == image["exact"]
        np.testing.assert_allclose(found["images"][path]["numbers"], image["numbers"], rtol=1e-4, atol=1e-7)
    [photo] = write_photos(tmp_path / "photos", 1, first=3)
    assert index.add(photo, client=client).added == 1
    assert index.search(photo, k=1)[0].path == "/photos/0003.png"
