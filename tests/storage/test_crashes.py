"""A crash, or a full disk, at every single write."""

import copy
import errno
import os
import shutil
from contextlib import contextmanager, suppress
from itertools import count

import pytest

import codemaps
from codemaps.storage import backend
from tests.support import FittedEncoder, colour_index, contents, write_photo, write_photos


class Crash(Exception):
    pass


@contextmanager
def failing_from(write, error):
    """From the given write on nothing more reaches the disk, not even clean-up, and a file is left half written."""
    counter, state = count(), {"failed": False}

    def guarded(original, torn=None):
        def call(*args, **kwargs):
            if state["failed"] or next(counter) >= write:
                if torn and not state["failed"]:
                    torn(*args)
                state["failed"] = True
                raise copy.copy(error)
            return original(*args, **kwargs)

        return call

    with pytest.MonkeyPatch.context() as patch:
        whole = backend._write
        patch.setattr(backend, "_write", guarded(whole, lambda path, pieces: whole(path, [b"".join(pieces)[:9]])))
        patch.setattr(backend, "_CONCURRENT_WRITES", 1)
        patch.setattr(os, "link", guarded(os.link))
        patch.setattr(os, "replace", guarded(os.replace))
        if isinstance(error, Crash):
            patch.setattr(backend.Disk, "delete_folder", guarded(backend.Disk.delete_folder))
        yield state


@pytest.mark.parametrize(
    ("operation", "error"),
    [(name, Crash()) for name in ("create", "add", "remove", "compact", "rebuild")]
    + [("compact", OSError(errno.ENOSPC, "No space left on device"))],
)
def test_every_write_can_fail(operation, error, tmp_path, client):
    photos, base = write_photos(tmp_path / "photos", 10), tmp_path / "base"
    encoder = FittedEncoder() if operation in ("create", "rebuild") else None
    if operation != "create":
        for batch in [photos[:1]] if operation == "rebuild" else [photos[:3], photos[3:5], photos[5:6]]:
            colour_index(base, encoder).add(batch, client=client)
    if operation == "compact":
        colour_index(base).remove(photos[1])
    if operation == "add":
        write_photo(photos[0], 77)

    def perform(store):
        index = colour_index(store, encoder)
        if operation == "remove":
            index.remove([path for path in photos[2:4] if path in index])
        elif operation == "compact":
            index.compact(retention=0)
        else:
            index.add({"create": photos[:2], "add": photos[:7], "rebuild": photos}[operation], client=client)
        return index

    def clone(name):
        return shutil.copytree(base, tmp_path / name) if base.exists() else tmp_path / name

    before = contents(colour_index(base, encoder)) if base.exists() else {}
    expected = contents(perform(clone("whole")))
    # A rebuild's hundreds of writes are mostly those of the add that follows it.
    for write in count(step=7 if operation == "rebuild" else 1):
        store = clone("crashed")
        with failing_from(write, error) as state, suppress(Crash, codemaps.StoreError):
            perform(store)
        if not state["failed"]:
            break
        survivor = colour_index(store, encoder)
        assert survivor.verify()
        assert before.keys() & expected.keys() <= contents(survivor).keys() <= before.keys() | expected.keys()
        assert contents(perform(store)) == expected
        shutil.rmtree(store)
    assert write > 5


def test_a_full_disk_is_named(tmp_path, client):
    index, photos = colour_index(tmp_path / "store"), write_photos(tmp_path, 2)
    with failing_from(3, OSError(errno.ENOSPC, "No space left")), pytest.raises(codemaps.StoreError, match="free some"):
        index.add(photos, client=client)
    assert [path.name for path in (tmp_path / "store/records").iterdir()] == ["zarr.json"]


def test_a_commit_whose_reply_was_lost_counts_once(tmp_path, client, monkeypatch):
    index, put = colour_index(tmp_path / "store"), backend.Disk.put

    def put_twice(self, key, data, exclusive=False):
        put(self, key, data, exclusive=exclusive)
        put(self, key, data, exclusive=exclusive)

    monkeypatch.setattr(backend.Disk, "put", put_twice)
    assert index.add(write_photos(tmp_path, 2), client=client).added == 2
    assert (index.info()["commits"], len(contents(index))) == (1, 2)


@pytest.mark.skipif(os.name != "posix", reason="folders cannot be synced here")
def test_all_that_a_manifest_names_is_synced_before_it_appears(tmp_path, client, monkeypatch):
    index, photos, synced, link = colour_index(tmp_path / "store"), write_photos(tmp_path, 2), set(), os.link

    def publish(draft, path):
        parts = [*(tmp_path / "store/records").rglob("*"), *(tmp_path / "store/catalogues").rglob("*")]
        assert {path.stat().st_ino for path in [draft, *parts] if "-" in str(path.relative_to(tmp_path))} <= synced
        assert draft.stat().st_ino in synced
        link(draft, path)

    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "link", publish)
    assert index.add(photos, client=client).added == 2
