"""The store against a dict, under any order of adds, changes, removals, moves and compactions."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

import codemaps
from codemaps.storage import manifest
from codemaps.storage.sharding import build_shard, plan_shards
from tests.support import ColourEncoder, colour_index, write_photo

names = st.sampled_from([f"{folder}/{number}.png" for folder in "ab" for number in range(5)])


def test_the_store_behaves_like_a_dict(client, monkeypatch, tmp_path):
    monkeypatch.setattr(manifest, "PAGE_SIZE", 2)
    expected = {seed: codemaps.encode(write_photo(tmp_path / "x.png", seed), ColourEncoder()) for seed in range(6)}

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.root = Path(tempfile.mkdtemp(dir=tmp_path)).resolve()
            self.folder, self.moves = self.root / "photos", 0
            self.folder.mkdir()
            self.index = colour_index(self.root / "store", compress=False)
            self.model, self.ids, self.readers = {}, {}, []  # by name: the seed, or None for a broken file

        def teardown(self):
            shutil.rmtree(self.root)

        @rule(files=st.dictionaries(names, st.none() | st.integers(0, 5), min_size=1, max_size=6))
        def add(self, files):
            for name, seed in files.items():
                write_photo(self.folder / name, seed or 0)
                if seed is None:
                    (self.folder / name).write_bytes(b"broken")
                if self.model.get(name) != seed:
                    self.ids.pop(name, None)
            report = self.index.add([self.folder / name for name in files], client=client)
            assert report.added == sum(seed not in (None, self.model.get(name)) for name, seed in files.items())
            assert len(report.failed) == list(files.values()).count(None)
            self.model |= files

        @precondition(lambda self: self.model)
        @rule(data=st.data())
        def remove(self, data):
            name = data.draw(st.sampled_from(sorted(self.model)))
            assert self.index.remove(self.folder / name) == (self.model.pop(name) is not None)
            self.ids.pop(name, None)

        @rule(retention=st.sampled_from([0, 3600]))
        def compact(self, retention):
            self.index.compact(retention=retention)
            if not retention:
                self.readers = []
                assert self.index.info()["removed_but_kept"] == 0

        @rule()
        def build_shards(self):
            for first_id, end_id in plan_shards(self.index.store.view(), min_images=1):
                assert build_shard(self.index.store, first_id, end_id)

        @precondition(lambda self: self.ids)
        @rule()
        def move(self):
            self.moves += 1
            old, self.folder = self.folder, self.folder.rename(self.root / f"moved{self.moves}")
            assert self.index.relocate(old, self.folder) == len(self.ids)

        @rule()
        def start_reader(self):
            self.index = colour_index(self.root / "store")
            snapshot = colour_index(self.root / "store").collection.snapshot
            self.readers.append((snapshot, {self.ids[name]: self.model[name] for name in self.ids}))

        @precondition(lambda self: self.readers)
        @rule()
        def an_old_reader_still_reads_its_ids(self):
            snapshot, seeds = self.readers.pop(0)
            for image_id, seed in seeds.items():
                assert np.array_equal(snapshot.read([image_id]).encodings(0), expected[seed].encodings)

        @invariant()
        def agrees(self):
            images = {name: seed for name, seed in self.model.items() if seed is not None}
            assert sorted(self.index.paths()) == sorted(str(self.folder / name) for name in images)
            assert len(self.index) == len(images)
            assert len(self.index.failures()) == len(self.model) - len(images)
            collection = self.index.collection
            for name, seed in images.items():
                image_id = collection.id_of(self.folder / name)
                assert self.ids.setdefault(name, image_id) == image_id
                assert np.array_equal(collection.codemap(image_id).encodings, expected[seed].encodings)
            [shortlist] = collection.snapshot.shortlist(np.ones((1, 64), np.float32), 20)
            assert sorted(shortlist) == sorted(self.ids.values())
            assert self.index.verify()

    run_state_machine_as_test(Machine, settings=settings(max_examples=12, stateful_step_count=25))
