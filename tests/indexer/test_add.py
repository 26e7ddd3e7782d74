import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import codemaps
from tests.support import ColourEncoder, FittedEncoder, colour_index, contents, write_photo, write_photos


@pytest.fixture
def store(tmp_path):
    return colour_index(tmp_path / "store")


def counts(report):
    return report.added, report.unchanged, len(report.failed), report.removed


def test_adding_again_does_no_work(store, tmp_path, client):
    write_photos(tmp_path / "photos", 9)
    assert counts(store.add(tmp_path / "photos", client=client)) == (9, 0, 0, 0)
    commits = store.info()["commits"]
    assert counts(store.add(tmp_path / "photos", client="no scheduler is needed")) == (0, 9, 0, 0)
    assert store.info()["commits"] == commits


def test_changed_files_are_encoded_again_and_touched_ones_keep_their_id(store, tmp_path, client):
    changed, touched = write_photos(tmp_path / "photos", 2)
    store.add(tmp_path / "photos", client=client)
    before, touched_id = contents(store), store.collection.id_of(touched)
    write_photo(changed, 50)
    os.utime(touched, (5, 5))
    assert (store.collection.indexed_info(changed), store.collection.indexed_info(touched).id) == (None, touched_id)
    assert counts(store.add(tmp_path / "photos", client=client)) == (1, 1, 0, 0)
    assert contents(store)[changed] != before[changed]
    assert store.collection.id_of(touched) == touched_id
    assert counts(store.add(tmp_path / "photos", client="none needed")) == (0, 2, 0, 0)


def test_failures_are_kept_and_can_be_retried(store, tmp_path, client):
    write_photos(tmp_path / "photos", 2)
    (tmp_path / "photos/page.jpg").write_text("<html>")
    assert counts(store.add(tmp_path / "photos", client=client, max_pixels=10)) == (0, 0, 3, 0)
    assert counts(store.add(tmp_path / "photos", client=client)) == (0, 0, 3, 0)
    report = store.add(tmp_path / "photos", client=client, retry=True)
    assert counts(report) == (2, 0, 1, 0)
    assert colour_index(tmp_path / "store").failures() == report.failed
    assert report.failed[0].path.endswith("page.jpg")


def test_a_file_that_is_out_of_reach_keeps_its_record(store, tmp_path, client):
    photos = write_photos(tmp_path / "photos", 2)
    store.add(photos, client=client)
    Path(photos[0]).unlink()
    assert counts(store.add(photos, client=client)) == (0, 1, 1, 0)
    assert photos[0] in store


def test_prune_drops_only_vanished_files_of_the_source(store, tmp_path, client):
    photos, others = write_photos(tmp_path / "a", 3), write_photos(tmp_path / "ab", 1)
    store.add([tmp_path / "a", tmp_path / "ab"], client=client)
    for path in (photos[0], others[0]):
        Path(path).unlink()
    assert counts(store.add(tmp_path / "a/*1.png", prune=True)) == (0, 1, 0, 1)
    assert sorted(store.paths()) == photos[1:] + others


def test_prune_refuses_a_missing_or_empty_source(store, tmp_path, client):
    photos = write_photos(tmp_path / "a", 2) + write_photos(tmp_path / "b", 1)
    store.add(photos, client=client)
    Path(photos[2]).unlink()
    with pytest.raises(codemaps.InputError, match="nothing was pruned"):
        store.add([tmp_path / "a", tmp_path / "b"], prune=True)
    (tmp_path / "b").rmdir()
    with pytest.raises(codemaps.NotFoundError):
        store.add([tmp_path / "a", tmp_path / "b"], prune=True)
    assert len(store) == 3


def test_every_page_of_a_tiff_is_an_image(store, tmp_path, client):
    pages = [Image.open(path) for path in write_photos(tmp_path / "pages", 3)]
    pages[0].save(tmp_path / "scan.tif", save_all=True, append_images=pages[1:])
    assert store.add(tmp_path / "scan.tif", client=client).added == len(store) == 3
    assert store.search(np.asarray(pages[2]), k=1)[0].page == 2
    assert store.remove(tmp_path / "scan.tif") == 3


def test_a_tiff_with_one_bad_page_fails_whole(store, tmp_path, client):
    small = Image.open(write_photo(tmp_path / "page.png", 0))
    small.save(tmp_path / "scan.tif", save_all=True, append_images=[small.resize((300, 100))])
    assert counts(store.add(tmp_path / "scan.tif", client=client, max_pixels=5000)) == (0, 0, 1, 0)
    assert len(store) == 0


def test_remove_takes_folders_and_refuses_unknown_paths_whole(store, tmp_path, client):
    photos = write_photos(tmp_path / "a", 2) + write_photos(tmp_path / "ab", 1)
    store.add(photos, client=client)
    with pytest.raises(codemaps.NotFoundError, match="nothing was removed"):
        store.remove([photos[0], tmp_path / "typo.png"])
    assert store.remove(tmp_path / "a") == 2
    assert store.paths() == photos[2:]


def test_relocate_keeps_ids_and_refuses_a_clash(store, tmp_path, client):
    photos = write_photos(tmp_path / "old", 2)
    store.add(photos + write_photos(tmp_path / "other", 1), client=client)
    with pytest.raises(codemaps.InputError, match="already in the index"):
        store.relocate(tmp_path / "old", tmp_path / "other")
    image_id, new = store.collection.id_of(photos[1]), (tmp_path / "old").rename(tmp_path / "new")
    (tmp_path / "old").symlink_to(new)
    assert store.relocate(tmp_path / "old", new) == 2
    assert store.collection.id_of(new / "0001.png") == image_id
    assert counts(store.add(new)) == (0, 2, 0, 0)


def test_many_small_adds_leave_few_segments(store, tmp_path, client):
    for photo in write_photos(tmp_path / "photos", 30):
        store.add(photo, client=client)
    assert len(store) == 30
    assert len(list((tmp_path / "store/records").glob("*-*"))) == store.info()["segments"] <= 7


def test_an_outgrown_vocabulary_is_fitted_again_and_ids_hold(tmp_path, client):
    index, photos = colour_index(tmp_path / "store", FittedEncoder()), write_photos(tmp_path / "photos", 24)
    index.add(photos[:2], client=client)
    reader, before = codemaps.open(tmp_path / "store").collection, contents(index)
    index.add(photos[:19], client=client)
    assert index.info()["vocabulary_images"] == 2
    index.add(photos, client=client)
    assert index.info()["vocabulary_images"] == 16
    assert index.collection.id_of(photos[1]) == reader.id_of(photos[1])
    fresh = colour_index(tmp_path / "fresh", index.encoder)
    fresh.add(photos, client=client)
    assert contents(index) == contents(fresh)
    assert reader.snapshot.read([reader.id_of(photos[0])]).codes.tobytes() == before[photos[0]][0]


def test_growing_stops_and_says_why_if_an_original_is_missing(tmp_path, client):
    index, photos = colour_index(tmp_path / "store", FittedEncoder()), write_photos(tmp_path / "photos", 12)
    index.add(photos[0], client=client)
    Path(photos[0]).unlink()
    with pytest.raises(codemaps.StoreError, match=r"too few images.*0000\.png is missing"):
        index.add(tmp_path / "photos", client=client)
    assert index.paths() == photos[:1]


def test_a_first_add_of_only_broken_files_does_not_block_the_vocabulary(tmp_path, client):
    index = colour_index(tmp_path / "store", FittedEncoder())
    (tmp_path / "empty.jpg").touch()
    assert counts(index.add(tmp_path / "empty.jpg", client=client)) == (0, 0, 1, 0)
    assert index.add(write_photos(tmp_path / "photos", 3), client=client).added == 3
    assert index.verify()


def test_a_folder_of_label_maps_gives_the_lattices(tmp_path, client):
    photos = [write_photo(tmp_path / f"photos/{name}.png", 1) for name in ("a/1", "b/1", "b/2")]
    for name, columns in (("a", 8), ("b", 16)):
        (tmp_path / "maps" / name).mkdir(parents=True)
        np.save(tmp_path / f"maps/{name}/1.npy", np.tile(np.arange(32) // columns * 10, (24, 1)))
    index = colour_index(tmp_path / "store", lattice=tmp_path / "maps")
    assert "no label map 2.png" in index.add(photos, client=client).failed[0].reason
    assert [index.codemap(photo).labels[0, -1] for photo in photos[:2]] == [3, 1]


def test_an_existing_store_refuses_other_choices(store, tmp_path):
    with pytest.raises(codemaps.ExistsError):
        codemaps.create(tmp_path / "store", "fisher")
    for choice in ({"encoder": "fisher"}, {"encoder": ColourEncoder(lexes=6)}, {"compress": False}, {"lexes": 5}):
        with pytest.raises(codemaps.InputError):
            codemaps.create(tmp_path / "store", exist_ok=True, **choice)
    with pytest.raises(codemaps.ExistsError, match="holds other files"):
        colour_index(tmp_path)
    with pytest.raises(codemaps.InputError, match="your own encoder 'colour'"):
        codemaps.open(tmp_path / "store").add(write_photos(tmp_path / "photos", 1))


def test_settings_override_those_of_an_encoder_object(tmp_path):
    encoder = ColourEncoder()
    chosen = codemaps.create(tmp_path / "store", encoder, lexes=6, lattice="slic").encoder
    assert (chosen.lexes, chosen.lattice, encoder.lexes) == (6, "slic", 12)


def test_work_goes_only_to_workers_with_the_resources(store, tmp_path, client):
    with pytest.raises(codemaps.InputError, match="no worker has the resources GPU=1"):
        store.add(write_photos(tmp_path / "photos", 1), client=client, resources={"GPU": 1})


def test_a_script_without_a_main_guard_indexes_on_loopback_alone(tmp_path):
    write_photos(tmp_path / "photos", 3)
    script = """
import codemaps, psutil
from tests.support import colour_index
index = colour_index("store")
print(index.estimate("photos").files, index.add("photos").added)
me = psutil.Process()
print({c.laddr.ip for p in [me, *me.children()] for c in p.net_connections() if c.status == "LISTEN"})
"""
    (tmp_path / "script.py").write_text(script)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    result = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (result.stdout, result.stderr) == ("3 3\n{'127.0.0.1'}\n", "")
