"""Each pair of racing commits, with the rival's commit placed just before the loser's."""

import shutil

import pytest

from codemaps import StaleError
from codemaps.storage.log import Log
from tests.support import colour_index, contents, write_photo, write_photos


@pytest.fixture
def race(tmp_path, client, monkeypatch):
    """race(ours, theirs): `theirs` runs, on its own Index, when `ours` is about to commit."""
    photos, append = write_photos(tmp_path / "photos", 8), Log.append
    for batch in (photos[:2], photos[2:4]):
        colour_index(tmp_path / "store").add(batch, client=client)

    def run(ours, theirs):
        def interrupted(log, plain):
            monkeypatch.setattr(Log, "append", append)
            theirs(colour_index(tmp_path / "store"))
            return append(log, plain)

        monkeypatch.setattr(Log, "append", interrupted)
        index = colour_index(tmp_path / "store")
        result = ours(index)
        assert index.verify()
        return index, result

    return photos, run


def test_add_add_keeps_each_image_once(race, client):
    photos, run = race
    index, report = run(lambda i: i.add(photos[4:7], client=client), lambda i: i.add(photos[5:], client=client))
    assert sorted(contents(index)) == photos
    assert (report.added, report.unchanged) == (1, 2)


def test_add_add_of_a_changed_file_keeps_it_once(race, client):
    photos, run = race
    write_photo(photos[0], 99)
    index, _ = run(*[lambda index: index.add(photos[0], client=client)] * 2)
    assert sorted(contents(index)) == photos[:4]


@pytest.mark.parametrize("order", [1, -1])
def test_compaction_never_brings_back_a_removed_image(race, order):
    photos, run = race
    index, _ = run(*[lambda i: i.compact(retention=0), lambda i: i.remove(photos[1])][::order])
    assert sorted(contents(index)) == [photos[0], *photos[2:4]]


@pytest.mark.parametrize("order", [1, -1])
def test_compaction_and_relocation_both_hold(race, order, tmp_path):
    _, run = race
    moved = (tmp_path / "photos").rename(tmp_path / "moved")
    index, _ = run(*[lambda i: i.compact(retention=0), lambda i: i.relocate(tmp_path / "photos", moved)][::order])
    assert len(index.paths({"path": moved})) == len(contents(index)) == 4


def test_a_writer_redoes_work_that_was_collected_while_it_stalled(race, client):
    photos, run = race
    index, report = run(lambda i: i.add(photos, client=client), lambda i: i.compact(retention=0))
    assert (sorted(contents(index)), report.added) == (photos, 4)


def test_add_racing_a_relocation_onto_its_paths_keeps_each_image_once(race, client, tmp_path):
    _, run = race
    moved = (tmp_path / "photos").rename(tmp_path / "moved")
    index, _ = run(lambda i: i.add(moved, client=client), lambda i: i.relocate(tmp_path / "photos", moved))
    assert len(contents(index)) == 8


def test_garbage_is_collected_and_manifest_numbers_stay_taken(race, tmp_path):
    photos, _ = race
    index = colour_index(tmp_path / "store")
    abandoned = index.store.write_part("records", {"records": [b"x"]})
    index.remove(photos[:3])
    index.compact()
    assert (tmp_path / "store" / abandoned.path).exists()
    index.compact(retention=0)
    on_disk = {f"{path.parent.name}/{path.name}" for path in (tmp_path / "store").glob("[!m]*/*-*")}
    assert on_disk == {ref.path for ref in index.store.view().manifest.parts()}
    assert len(list((tmp_path / "store").glob("manifests/*/zarr.json"))) == index.info()["commits"] + 1


def test_a_store_made_again_in_the_same_place_is_not_mistaken_for_the_old_one(race, tmp_path, client):
    photos, _ = race
    index = colour_index(tmp_path / "store")
    old_reader = index.collection.snapshot
    shutil.rmtree(tmp_path / "store")
    colour_index(tmp_path / "store").add(photos[7], client=client)
    index.add(photos[6], client=client)
    assert sorted(contents(colour_index(tmp_path / "store"))) == sorted(index.paths()) == photos[6:]
    with pytest.raises(StaleError):
        old_reader.read([0])


def test_files_that_a_late_search_opened_again_are_let_go(race, tmp_path):
    photos, _ = race
    reader, writer = colour_index(tmp_path / "store"), colour_index(tmp_path / "store")
    late = reader.collection.snapshot
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer.store, "discard", lambda *refs: None)  # as if it had not yet got to deleting
        writer.compact()
    assert len(reader) == 4
    late.read([0])
    writer.remove(photos[0])
    assert len(reader) == 3
    assert not any(key.startswith(ref.path) for key in reader.store.backend._maps for ref in late.manifest.parts())
