"""Damage to any file gives an error that names it, and never a wrong hit."""

import json
import shutil

import pytest

import codemaps
from codemaps.storage.sharding import build_shard
from tests.support import colour_index, contents, write_photos


def flip(path, at=None):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if at is None else at] ^= 1
    path.write_bytes(data)


DAMAGE = {"flipped": flip, "cut": lambda path: path.write_bytes(path.read_bytes()[:-3]), "lost": lambda p: p.unlink()}


@pytest.fixture
def built(tmp_path, client):
    photos, index = write_photos(tmp_path / "photos", 4), colour_index(tmp_path / "store")
    index.add(photos, client=client)
    index.remove(photos.pop())
    assert build_shard(index.store, 0, 3)
    return index, photos


def hits(index, photo):
    return [(hit.path, hit.score, hit.rle) for hit in index.search(photo, box=(0, 0, 16, 16), shortlist=1, k=1)]


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_to_any_file_is_found_and_never_believed(kind, built, tmp_path, client):
    index, photos = built
    expected, whole = hits(index, photos[0]), contents(index)
    files = [path.relative_to(tmp_path / "store") for path in (tmp_path / "store").rglob("*") if path.is_file()]
    files.remove(type(files[0])("manifests/zarr.json"))  # only a hint of where to start looking
    for name in files:
        store = shutil.copytree(tmp_path / "store", tmp_path / "copy")
        DAMAGE[kind](store / name)
        try:
            damaged = colour_index(store)
        except codemaps.CorruptionError as error:
            assert name.as_posix() in str(error)
        else:
            try:
                assert hits(damaged, photos[0]) == expected
            except codemaps.CorruptionError as error:
                assert name.as_posix() in str(error)
            assert name.as_posix() in damaged.verify().problems[0]
            if name.parts[0] != "removed" or len(name.parts) == 2:
                damaged.verify(repair=True)
                damaged.add(photos, client=client)
                assert damaged.verify()
                assert contents(damaged) == whole
        shutil.rmtree(store)


def test_verify_lists_only_the_images_that_were_hit(built, tmp_path, client):
    index, photos = built
    whole = contents(index)
    flip(next((tmp_path / "store").glob("records/*/records/c.0")), at=20)
    assert index.verify().reindex == photos[:1]
    index.verify(repair=True)
    assert index.add(photos, client=client).added == 1
    assert contents(index) == whole


def test_a_file_cut_short_under_an_open_index_is_an_error_and_no_crash(built, tmp_path):
    index, photos = built
    hits(index, photos[0])
    next((tmp_path / "store").glob("records/*/records/c.0")).write_bytes(b"")
    with pytest.raises(codemaps.CorruptionError, match=r"records/c\.0"):
        hits(index, photos[0])


@pytest.mark.parametrize("kind", DAMAGE)
def test_the_hint_is_only_a_hint(kind, built, tmp_path):
    DAMAGE[kind](tmp_path / "store/manifests/zarr.json")
    assert contents(colour_index(tmp_path / "store")) == contents(built[0])


def test_a_newer_format_is_refused_by_name(built, tmp_path):
    marker = json.loads((tmp_path / "store/zarr.json").read_text())
    marker["attributes"]["version"] = 7
    (tmp_path / "store/zarr.json").write_text(json.dumps(marker, indent=2))
    with pytest.raises(codemaps.StoreError, match=r"format version 7.*upgrade"):
        codemaps.open(tmp_path / "store")
