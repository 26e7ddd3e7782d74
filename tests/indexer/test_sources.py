import os
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

import codemaps
from codemaps.indexer.plan import Listing
from codemaps.remote import Options
from tests.support import colour_index, contents, write_photo, write_photos, write_shard


def listed(sources, root):
    listing = Listing(sources, Options())
    return sorted(os.path.relpath(file.path, root.resolve()) for file in listing.files())


def test_a_messy_folder_gives_every_photo_once_and_nothing_else(tmp_path):
    root = tmp_path / "photos [1]"
    names = ["A.JPG", "a/1.jpg", "b/1.jpg", "café 猫.png", os.fsdecode(b"latin\xe9.png")]
    for name in [*names, "._A.JPG", ".cache/x.jpg", "__MACOSX/a/1.jpg", "a/@eaDir/1.jpg/thumb.jpg"]:
        write_photo(root / name, 0)
    (root / "Thumbs.db").write_text("junk")
    (root / "a/loop").symlink_to(root)
    (root / "self").symlink_to(root / "self")
    (root / "alias.jpg").symlink_to(root / "a/1.jpg")
    colour_index(root / "index.zarr")
    assert listed(root, root) == sorted(names)
    assert listed([root, root / "b/../a", str(root / "alias.jpg")], root) == sorted(names)
    assert listed(f"{root}/[ab]/*.jpg", root) == ["a/1.jpg", "b/1.jpg"]


def test_odd_names_survive_the_store(tmp_path, client):
    photos = [write_photo(tmp_path / name, 0) for name in ("猫\n.png", os.fsdecode(b"\xe9.png"))]
    index = colour_index(tmp_path / "store")
    index.add(tmp_path, client=client)
    assert sorted(index.paths({"path": tmp_path})) == sorted(photos)
    assert all(photo in index for photo in photos)


def test_a_named_pipe_fails_without_hanging(tmp_path, client):
    write_photos(tmp_path / "photos", 1)
    os.mkfifo(tmp_path / "photos/pipe.jpg")
    report = colour_index(tmp_path / "store").add(tmp_path / "photos", client=client)
    assert (report.added, report.failed[0].reason[-21:]) == (1, "is not a regular file")


@pytest.mark.parametrize("source", ["nowhere", "nowhere.jpg", "nowhere.csv", "*.jpg", "."])
def test_a_source_without_images_is_an_error(source, tmp_path):
    with pytest.raises(codemaps.NotFoundError, match="check the path"):
        listed(tmp_path / source, tmp_path)


def test_manifest_metadata_changes_without_encoding_again(tmp_path, client):
    photo, manifest = write_photo(tmp_path / "photos/a.png", 0), tmp_path / "list.csv"
    index = colour_index(tmp_path / "store")
    manifest.write_text("path,site\nphotos/a.png,north\nphotos/gone.png,north\n")
    assert len(index.add(manifest, client=client).failed) == 1
    manifest.write_text("path,site\nphotos/a.png,south\n")
    assert index.add(manifest, client="none needed").unchanged == 1
    write_photo(photo, 1)
    assert index.add(tmp_path / "photos", client=client).added == 1
    assert contents(index)[photo][2] == {"site": "south"}


def test_tar_shards_are_read_in_place(tmp_path, client):
    photos, index = write_photos(tmp_path / "photos", 4), colour_index(tmp_path / "store")
    shards = [write_shard(tmp_path / f"shards/part-0{n}.tar", photos[2 * n : 2 * n + 2]) for n in range(2)]
    assert index.add(tmp_path / "shards/part-{00..01}.tar", client=client).added == 4
    [hit] = index.search(photos[3], k=1)
    assert (hit.path, hit.metadata, hit.crop().any()) == (f"{shards[1]}::0003.png", {"cls": 1}, True)
    write_shard(shards[1], photos[3:])
    report = index.add(tmp_path / "shards", client=client, prune=True)
    assert (report.added, report.unchanged, report.removed) == (0, 3, 1)
    assert index.collection.photo(hit.id).size == (32, 24)


def test_a_damaged_shard_is_reported_and_prunes_nothing(tmp_path, client):
    photos, index = write_photos(tmp_path / "photos", 3), colour_index(tmp_path / "store")
    shard = Path(write_shard(tmp_path / "shards/a.tar", photos))
    index.add(shard, client=client)
    shard.write_bytes(shard.read_bytes()[:2600])
    report = index.add([tmp_path], client=client, prune=True)
    assert (report.removed, report.failed[0].path) == (0, str(shard))


def test_a_signed_url_is_fetched_whole_and_stored_without_its_secrets(tmp_path, client):
    write_photos(tmp_path, 1)
    seen = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            seen.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address, index = f"127.0.0.1:{server.server_port}", colour_index(tmp_path / "store")
        urls = [f"http://me:SECRET@{address}/{name}?v=2&X-Amz-Signature=SECRET" for name in ("0000.png", "gone.png")]
        report = index.add(urls, client=client)
        server.shutdown()
    assert index.paths() == [f"http://{address}/0000.png?v=2"]
    assert "SECRET" in seen[0]
    assert "404" in report.failed[0].reason
    assert not any(b"SECRET" in path.read_bytes() for path in (tmp_path / "store").rglob("*") if path.is_file())
