import json
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import codemaps
from codemaps.cli import app
from codemaps.encoders.dinov2 import Dinov2Encoder
from codemaps.index import Index


def run(*arguments, stdin=None):
    return CliRunner().invoke(app, list(map(str, arguments)), stdin, catch_exceptions=False)


@pytest.fixture
def own(index, tmp_path):
    return codemaps.open(shutil.copytree(index.store.location, tmp_path / "own.zarr"))


def test_saved_hits_export_as_the_hits_themselves(index, scenes, tmp_path):
    store, hits = index.store.location, index.search(scenes.query, mask=scenes.mask)
    lines = run("search", store, scenes.query, "--mask", scenes.mask, "--jsonl").stdout
    (tmp_path / "hits.jsonl").write_text(lines, "utf-16")  # as PowerShell's > saves it
    run("export", store, tmp_path / "hits.jsonl", "--out", tmp_path / "saved.json")
    assert (tmp_path / "saved.json").read_text() == hits.export(tmp_path / "direct.json").read_text()

    run("export", store, "-", "-o", tmp_path / "cups.json", "--label", "cup", "--min-score", hits[2].score, stdin=lines)
    coco = json.loads((tmp_path / "cups.json").read_text())
    assert (len(coco["images"]), coco["categories"][0]["name"]) == (3, "cup")
    with pytest.raises(codemaps.InputError, match="line 11"):
        run("export", store, "-", "-o", tmp_path / "cut.json", stdin=lines + '{"path": ')
    with pytest.raises(codemaps.NotFoundError, match="neither"):
        run("export", store, "animals", "-o", tmp_path / "x.json")


def test_no_cutout_comes_from_a_photo_that_changed(own, scenes, client, tmp_path):
    copy = shutil.copy(scenes.query, tmp_path)
    own.add(copy, client=client)
    saved = own.search(scenes.query, mask=scenes.mask, k=1).export(tmp_path / "hits.jsonl")
    command = ("export", own.store.location, saved, "--format", "cutouts", "--out")
    run(*command, tmp_path / "before")
    assert Image.open(tmp_path / "before/scene_00.png").mode == "RGBA"
    shutil.copy(scenes.photos / "scene_01.jpg", copy)
    for _ in ("changed", "and indexed again"):
        with pytest.raises(codemaps.InputError, match="has changed"):
            run(*command, tmp_path / "after")
        own.add(copy, client=client)
    assert not (tmp_path / "after").exists()


def test_a_sweep_exports_its_label_maps(own, scenes, client, tmp_path):
    sweep = own.sweep(own.train(scenes.labels, task="segment"), name="things", client=client)
    run("export", own.store.location, "things", "--format", "labelmaps", "--out", tmp_path / "maps")
    assert np.array_equal(Image.open(tmp_path / "maps/scene_00.png"), sweep.labels(scenes.query))
    assert codemaps.read_labels(tmp_path / "maps").classes == sweep.classes


def test_the_demo_goes_on_without_weights_and_finds_cups(tmp_path, monkeypatch, client):
    def no_weights(_):
        raise codemaps.NotFoundError("no weights")

    add, create = Index.add, codemaps.create
    small = {"gaussians": 8, "dims": 64}
    monkeypatch.setattr(Dinov2Encoder, "prepare", no_weights)
    monkeypatch.setattr(Index, "add", lambda self, source, workers, **how: add(self, source, client=client, **how))
    monkeypatch.setattr(
        codemaps, "create", lambda at, name, **how: create(at, name, **how, **(small if name else {})), False
    )
    monkeypatch.chdir(tmp_path)
    result = run("demo")
    assert "goes on with the Fisher encoder" in result.stderr
    best = result.stdout.splitlines()[1].split()[1].replace("photos", "labels").replace(".jpg", ".png")
    assert 1 in np.asarray(Image.open(best))
    assert Image.open("codemaps-demo/sheet.png").size == (1350, 872)
    with pytest.raises(codemaps.ExistsError, match="other files"):
        run("demo", "--out", tmp_path)


@pytest.mark.parametrize("how", [["o.png"], ["o.WEBP"], ["o.jpg", "--format", "Sheet"]], ids=str)
def test_every_contact_sheet_starts_with_the_query(index, scenes, tmp_path, how):
    run("search", index.store.location, scenes.query, "-k", 1, "--out", tmp_path / how[0], *how[1:])
    assert Image.open(tmp_path / how[0]).size == (682, 300)


def test_train_takes_pythons_spelling_and_names_a_command_that_runs(own, scenes, tmp_path):
    model = tmp_path / "l'été 1.npz"
    said = run("train", own.store.location, scenes.labels, "--option", "context=False", "--out", model).stderr
    assert len(codemaps.load_model(model).all_weights) == 1
    run(*shlex.split(said.partition("next: codemaps")[2]))
    assert len(own.sweeps["l'été 1"]) == 24
