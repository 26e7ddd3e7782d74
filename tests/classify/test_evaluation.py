import json

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import average_precision_score, jaccard_score, recall_score
from typer.testing import CliRunner

import codemaps
from codemaps.cli import app


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_measures_equal_scikit_learns_and_skip_unlabelled_pixels(own, blocks):
    random = np.random.default_rng(0)
    model = own.train(weights=random.normal(size=(4, 32)), classes={200: "200", 3: "3", 7: "7", 9: "9"}, task="segment")
    truth = {
        path: np.where(random.random(map.shape) < 0.2, 255, map).astype("u1") for path, map in blocks.truth.items()
    }
    sweep = own.sweep(model, "random", keep=2)
    result = own.evaluate(truth, "random")

    actual, predicted = np.ravel(list(truth.values())), np.ravel([sweep.labels(path) for path in truth])
    pixels, ids = (actual[actual != 255], predicted[actual != 255]), [0, 3, 7, 200]
    assert result["miou"] == pytest.approx(jaccard_score(*pixels, labels=ids, average="macro"))
    assert result["class_accuracy"] == pytest.approx(recall_score(*pixels, labels=ids, average="macro"))
    tags = [[key in labels for key in ids[1:]] for labels in truth.values()]
    scores = [[sweep.scores(path)[str(key)] for key in ids[1:]] for path in truth]
    assert result["map"] == pytest.approx(average_precision_score(tags, scores))
    assert own.evaluate(truth, model).metrics == pytest.approx(result.metrics)


def test_difficult_objects_count_neither_way(own, blocks, tmp_path):
    model = own.train(blocks.labels, task="classify")
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    (tmp_path / "voc").mkdir()
    for difficult, expected in ((1, lambda ap: ap == 1), (0, lambda ap: ap < 1)):
        for path, tags in blocks.tags.items():
            # Images 1 and 2 hold no red, whatever their labels say.
            objects = [(name, 0) for name in tags] + [("red", difficult)] * (path in blocks.photos[1:3])
            xml = "".join(f"<object><name>{n}</name><difficult>{d}</difficult>{box}</object>" for n, d in objects)
            (tmp_path / "voc" / f"{path.stem}.xml").write_text(f"<annotation>{xml}</annotation>")
        assert expected(round(own.evaluate(tmp_path / "voc", model).classes["red"]["ap"], 9))


def test_search_is_perfect_on_blocks_and_poor_against_shuffled_labels(own, blocks):
    result = own.evaluate(blocks.labels, queries=2)
    assert result.metrics == pytest.approx({"image_ap": 1, "mask_ap": 1, "top2_iou": 1}, abs=0.1)
    assert result.classes["red"]["queries"] == 2
    assert result.picture().width > 1000
    shuffled = dict(zip(np.random.default_rng(0).permutation(blocks.photos), blocks.truth.values(), strict=True))
    assert own.evaluate(shuffled)["mask_ap"] < 0.3


def test_train_sweep_and_evaluate_commands(own, blocks, tmp_path):
    store, model, picture = own.store.location, tmp_path / "blocks.npz", tmp_path / "cases.png"
    chosen = [f"--images={path}" for path in blocks.photos[:4]]
    trained = run("train", store, blocks.labels, "-o", model, "--option", "context=false", *chosen)
    assert "warning: these classes have one example" in trained.stderr
    assert "learnt 3 classes from 4 images" in trained.stderr
    with pytest.raises(codemaps.ExistsError, match="--overwrite"):
        run("train", store, blocks.labels, "-o", model)
    assert "swept 24 images" in run("sweep", store, model).stderr
    assert "swept 0 images" in run("sweep", store, "--name", "blocks").stderr

    result = run("evaluate", store, blocks.labels, "--sweep", "blocks", "--json", "--picture", picture)
    assert json.loads(result.stdout)["miou"] == 1
    assert Image.open(picture).height > 1000
    assert run("evaluate", store, blocks.labels, "--model", model).stdout.splitlines()[1].split() == [
        "red",
        "12",
        *["1.000"] * 3,
    ]
    run("sweep", store, "--name", "blocks", "--delete")
    assert not own.sweeps
