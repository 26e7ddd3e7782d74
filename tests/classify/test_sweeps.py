import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr
from PIL import Image

import codemaps
from codemaps import ExistsError, NotFoundError, StaleError
from codemaps.classify import running, sweeping
from codemaps.formats.rle import decode_rle


def random_model(index, classes, seed=0, task="segment"):
    random, dims = np.random.default_rng(seed), index.codemap(index.paths()[0]).encodings.shape[1]
    return index.train(weights=random.normal(size=(classes, dims)), bias=random.normal(size=classes), task=task)


@pytest.fixture
def swept(monkeypatch):
    """The ids of each task, with five images to a task and a commit after each."""
    tasks, sweep_some = [], sweeping._sweep_some
    monkeypatch.setattr(sweeping, "_MAX_IMAGES_PER_PART", 5)
    monkeypatch.setattr(sweeping, "_SECONDS_PER_COMMIT", 0)
    monkeypatch.setattr(running, "_VALUES_PER_BATCH", 2000)
    monkeypatch.setattr(sweeping, "_sweep_some", lambda *given: tasks.append(given[-1][0]) or sweep_some(*given))
    return tasks


@pytest.mark.parametrize("keep", [None, 2])
@pytest.mark.parametrize("gram", ["derived", "stored"])
def test_every_result_equals_the_codemaps_own(own, index, tmp_path, swept, gram, keep):
    if gram == "stored":
        own = codemaps.open(shutil.copytree(index.store.location, tmp_path / "fisher.zarr"))
    model = random_model(own, 7)
    sweep, expected = own.sweep(model, "random", keep=keep), {}
    for path in own.paths():
        codemap = own.codemap(path)
        expected[path] = codemap.score(model.weights, np.ones(len(codemap.encodings)), model.bias)[0]
    for path in own.paths()[::7]:
        codemap = own.codemap(path)
        np.testing.assert_allclose(list(sweep.scores(path).values()), expected[path], atol=1e-4)
        units = codemap.encodings / np.linalg.norm(codemap.encodings, axis=1, keepdims=True)
        np.testing.assert_array_equal(
            sweep.labels(path), 1 + (units @ model.weights.T + model.bias).argmax(1)[codemap.labels]
        )
        masks = [codemap.labels % 3 == 0, codemap.labels < 9]
        scores = codemap.score(model.weights, codemap.regions(masks), model.bias)
        np.testing.assert_allclose(sweep.rescore(path, masks), scores, atol=1e-3)
        np.testing.assert_allclose(sweep.rescore(path, codemap.regions(masks)), scores, atol=1e-3)
        np.testing.assert_allclose(sweep.pyramid(path)[0], expected[path], atol=1e-3)
    for column, name in enumerate(model.names):
        best = sorted(expected, key=lambda path: -expected[path][column])[:4]
        hits = sweep.top(name, k=4)
        assert [hit.path for hit in hits] == best
        assert all(hit.mask.any() for hit in hits)
        assert len(sweep.top(name, min_score=hits[2].score)) == 3
    table = sweep.to_arrow().to_pylist()
    assert len(table) == 24 * (keep or 7)
    assert all(abs(row["score"] - expected[row["path"]][int(row["class"]) - 1]) < 1e-4 for row in table)


def test_a_thousand_classes_take_no_more_disk_than_those_kept(own):
    def result_bytes(classes):
        own.sweep(random_model(own, classes), str(classes))
        return sum(
            own.store.part(ref).nbytes for ref in own.collection.snapshot.manifest.sweeps[str(classes)].parts[1:]
        )

    assert result_bytes(1000) == result_bytes(32)
    assert len(own.sweeps["1000"].scores(own.paths()[0])) == 1000


def test_a_sweep_resumes_and_catches_up_without_the_photos(own, blocks, client, swept, monkeypatch, tmp_path):
    model, counting = own.train(blocks.labels), sweeping._sweep_some

    def interrupted(*given):
        if len(swept) == 2:
            raise KeyboardInterrupt
        return counting(*given)

    monkeypatch.setattr(sweeping, "_sweep_some", interrupted)
    with pytest.raises(KeyboardInterrupt):
        own.sweep(model, "blocks")
    sweep = own.sweeps["blocks"]
    assert len(sweep) == 10
    monkeypatch.setattr(sweeping, "_sweep_some", counting)
    own.sweep(model, "blocks")
    assert sorted(np.concatenate(swept)) == list(range(24))

    new = shutil.copy(blocks.photos[0], tmp_path / "new.png")
    own.add(new, client=client)
    new.unlink()
    with pytest.raises(NotFoundError, match="run it again"):
        sweep.scores(new)
    swept.clear()
    own.sweep(name="blocks")
    assert np.concatenate(swept).tolist() == [24]
    np.testing.assert_array_equal(sweep.labels(new), blocks.truth[blocks.photos[0]])


def test_removed_images_stay_gone_through_compaction(own, blocks, client):
    sweep = own.sweep(own.train(blocks.labels), "blocks", client=client)
    first, *rest = (hit.path for hit in sweep.top("red", k=5))
    own.remove(first)
    for _ in range(2):
        assert [hit.path for hit in sweep.top("red", k=4)] == rest
        assert first not in sweep.to_arrow()["path"].to_pylist()
        assert len(list(sweep.findings())) == len(sweep) == 23
        own.compact(retention=0, client=client)
    assert own.verify().ok


def test_compaction_erases_the_results_of_removed_images_once_they_are_old_enough(own, blocks):
    def ids_on_disk():
        files = Path(own.store.location).glob("sweeps/*/ids/c.0")
        return sorted(image_id for file in files for image_id in np.fromfile(file, np.int64).tolist())

    sweep, everything = own.sweep(random_model(own, 2), "name"), own.collection.snapshot.ids().tolist()
    before = [(sweep.scores(path), sweep.labels(path).tolist()) for path in blocks.photos[1:]]
    own.remove(blocks.photos[0])
    own.compact()
    assert ids_on_disk() == everything
    own.compact(retention=0)
    assert ids_on_disk() == own.collection.snapshot.ids().tolist() != everything
    assert [(sweep.scores(path), sweep.labels(path).tolist()) for path in blocks.photos[1:]] == before
    own.remove(blocks.photos[1:])
    own.compact(retention=0)
    assert (ids_on_disk(), len(sweep)) == ([], 0)


def test_a_name_holds_one_model(own, blocks):
    first, second = random_model(own, 2), random_model(own, 3)
    sweep = own.sweep(first, "name")
    with pytest.raises(ExistsError, match="overwrite"):
        own.sweep(second, "name")
    assert len(sweep.scores(blocks.photos[0])) == 2
    own.sweep(second, "name", overwrite=True)
    assert len(sweep.scores(blocks.photos[0])) == 3
    del own.sweeps["name"]
    assert own.sweeps.get("name") is None
    with pytest.raises(NotFoundError, match="no sweep 'name'"):
        sweep.top("1")


@pytest.mark.parametrize("same_model", [True, False])
def test_racing_sweeps_never_mix_or_repeat_results(own, monkeypatch, same_model):
    model, sweep_some = random_model(own, 2), sweeping._sweep_some
    rival = model if same_model else random_model(own, 2, seed=1)

    def overtaken(*given):
        monkeypatch.setattr(sweeping, "_sweep_some", sweep_some)
        own.sweep(rival, "name", overwrite=not same_model)
        return sweep_some(*given)

    monkeypatch.setattr(sweeping, "_sweep_some", overtaken)
    if same_model:
        own.sweep(model, "name")
    else:
        with pytest.raises(StaleError, match="replaced"):
            own.sweep(model, "name")
    assert own.sweeps["name"].to_arrow().equals(own.sweep(rival, "alone").to_arrow())


def test_results_are_plain_zarr_and_damage_is_caught(own, tmp_path):
    sweep = own.sweep(random_model(own, 2), "name")
    part = own.collection.snapshot.manifest.sweeps["name"].parts[1].path
    stored = zarr.open_group(tmp_path / "own.zarr" / part, mode="r")["scores"][:]
    assert stored.ravel().tolist() == sweep.to_arrow()["score"].to_pylist()
    chunk = tmp_path / "own.zarr" / part / "scores" / "c.0.0"
    chunk.write_bytes(chunk.read_bytes()[::-1])
    assert not own.verify().ok
    with pytest.raises(codemaps.CorruptionError):
        codemaps.open(tmp_path / "own.zarr").sweeps["name"].top("1")


def test_hits_findings_exports_and_maps_agree_with_the_labels(own, blocks, tmp_path):
    sweep = own.sweep(own.train(blocks.labels))
    truth = {str(path): labels for path, labels in blocks.truth.items()}
    for hit in sweep.top("blue", k=3):
        np.testing.assert_array_equal(hit.mask, truth[hit.path] == 200)
        np.testing.assert_array_equal(sweep.probabilities(hit.path, classes="blue")[0] > 0.5, hit.mask)
        heat = np.asarray(sweep.heat_map(hit.path, "blue"))[..., 0]
        assert heat[hit.mask].mean() > heat[~hit.mask].mean() + 50
    findings = list(sweep.findings("green"))
    assert len(findings) == 12
    assert all((decode_rle(found.rle) == (truth[found.path] == 7)).all() for found in findings)
    sweep.export(tmp_path / "maps", "labelmaps")
    np.testing.assert_array_equal(Image.open(tmp_path / "maps" / "04.png"), blocks.truth[blocks.photos[4]])
    coco = json.loads(sweep.export(tmp_path / "coco.json").read_text())
    assert {item["id"]: item["name"] for item in coco["categories"]} == blocks.names
