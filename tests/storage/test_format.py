"""docs/format.md's own reader, and a frozen store of each format version."""

import re
from pathlib import Path

import numpy as np
import pytest
import zarr

from codemaps.storage import manifest
from tests.support import ColourEncoder, colour_index, write_photos

DOC = Path(__file__).parents[2] / "docs/format.md"


@pytest.fixture(scope="module")
def read_store():
    names = {}
    exec(re.search(r"```python\n(.*?)\n\n\nfile, ", DOC.read_text(), re.DOTALL)[1], names)
    return names["read_store"]


def assert_reads_alike(read_store, index):
    images = list(read_store(index.store.location))
    assert [file["path"] for file, _, _ in images] == index.paths()
    for file, encodings, labels in images:
        codemap = index.codemap(file["path"])
        np.testing.assert_allclose(encodings, codemap.encodings, rtol=1e-6)
        assert np.array_equal(labels, codemap.lattice.labels)


def test_plain_zarr_reads_a_fisher_store(read_store, index):
    assert_reads_alike(read_store, index)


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
