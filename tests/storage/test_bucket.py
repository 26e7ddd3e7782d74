"""Stores and sources on a real MinIO, which these tests start on loopback."""

import shutil
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import codemaps
from codemaps.remote import Options, connect_bucket
from codemaps.storage.backend import Bucket
from codemaps.storage.sharding import build_shard
from tests.support import SECRET, colour_index, contents, minio, write_photos, write_shard

pytestmark = [
    pytest.mark.skipif(not shutil.which("minio"), reason="MinIO's server is not on the PATH"),
]


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    with minio(tmp_path_factory.mktemp("minio")) as running:
        yield running


@pytest.fixture
def place():
    return f"s3://bucket/{uuid.uuid4().hex}"


def test_a_store_in_a_bucket_equals_one_on_disk(options, place, tmp_path, client):
    photos = write_photos(tmp_path / "photos", 7)
    indexes = colour_index(tmp_path / "store"), colour_index(f"{place}/my store", storage_options=options)
    for index in indexes:
        index.add(photos, client=client)
        index.remove(photos[2])
        index.compact(retention=0)
        assert build_shard(index.store, 0, 7)
        assert index.verify()
    on_disk, in_bucket = ([(h.path, h.score, h.rle) for h in i.search(photos[0], k=3, shortlist=3)] for i in indexes)
    assert on_disk == in_bucket
    assert contents(indexes[0]) == contents(codemaps.open(f"{place}/my store/", storage_options=options))
    bucket = connect_bucket("bucket", Options(options))
    assert not any(SECRET.encode() in bytes(bucket.get(item["path"]).bytes()) for item in bucket.list().collect())


def test_segments_in_a_bucket_are_opened_and_read_at_the_same_time(options, place, tmp_path, client, monkeypatch):
    photos, writer = write_photos(tmp_path / "photos", 3), colour_index(place, storage_options=options)
    for photo in photos:
        writer.add(photo, client=client)
    snapshot, together = codemaps.open(place, storage_options=options).collection.snapshot, threading.Barrier(3)
    expected = writer.collection.snapshot.read([2, 0, 1]).codes
    for name in ("get", "get_ranges"):

        def wait_for_the_others(*arguments, read=getattr(Bucket, name)):  # noqa: B008
            together.wait(timeout=20)
            return read(*arguments)

        monkeypatch.setattr(Bucket, name, wait_for_the_others)
    assert snapshot.read([2, 0, 1]).codes.tobytes() == expected.tobytes()
    assert [info.path for info in snapshot.infos([0, 1, 2])] == photos


def test_sources_in_a_bucket(options, place, tmp_path, client):
    photos, bucket = write_photos(tmp_path / "photos", 4), connect_bucket("bucket", Options(options))
    prefix = place.removeprefix("s3://bucket/")
    files = {"a/x [1].PNG": photos[0], "a/y.png": photos[1], "ab/z.png": photos[1], "a/._junk.png": photos[1]}
    for name, path in (files | {"a/part.tar": write_shard(tmp_path / "part.tar", photos[2:])}).items():
        bucket.put(f"{prefix}/{name}", Path(path).read_bytes())
    bucket.put(f"{prefix}/list.csv", b"path,site\nab/z.png,north\n")
    index = colour_index(tmp_path / "store", source_options=options)
    assert index.add(f"{place}/a", client=client).added == 4
    assert index.add(f"{place}/list.csv", client=client).added == 1
    assert index.add(f"{place}/*/*.png", client="none needed").unchanged == 2
    assert index.paths("site = north") == [f"{place}/ab/z.png"]
    [hit] = index.search(photos[3], k=1)
    assert (hit.path, index.collection.photo(hit.id).size) == (f"{place}/a/part.tar::0003.png", (32, 24))
    bucket.delete(f"{prefix}/a/y.png")
    assert index.add(f"{place}/a/", prune=True).removed == 1


def test_racing_writers_in_a_bucket(options, place, tmp_path, client):
    photos = write_photos(tmp_path / "photos", 8)
    with ThreadPoolExecutor(4) as pool:
        reports = pool.map(
            lambda n: colour_index(place, storage_options=options).add(photos[n:], client=client), range(4)
        )
        assert sum(report.added for report in reports) == 8
    assert sorted(contents(colour_index(place, storage_options=options))) == photos


def test_errors_are_one_line_and_hold_no_credentials(options, place):
    with pytest.raises(codemaps.NotFoundError, match="no store at"):
        codemaps.open(place, storage_options=options)
    for wrong in ({"secret_access_key": "WRONG-SECRET"}, {"no_such_option": "WRONG-SECRET"}):
        with pytest.raises(codemaps.CodemapsError) as caught:
            codemaps.open(place, storage_options=options | wrong)
        assert "WRONG-SECRET" not in str(caught.value)
        assert "\n" not in str(caught.value)
    assert SECRET not in repr(Options(options))
