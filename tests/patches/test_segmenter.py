from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import codemaps
from codemaps.classify.model import BACKGROUND, load_model
from codemaps.errors import InputError

QUICK = {"task": "segment", "method": "patches", "gaussians": 16, "side": 160}
COLOURS = {1: (200, 50, 50), 2: (50, 60, 200), 3: (220, 210, 60)}


@pytest.fixture(scope="module")
def labelled(tmp_path_factory, client):
    """An index of 24 noisy pictures, each with a square of one class, and their label maps by path."""
    folder, random, labels = tmp_path_factory.mktemp("squares"), np.random.default_rng(0), {}
    for number in range(24):
        truth, (top, left) = np.zeros((120, 160), np.uint8), random.integers(5, 55, 2)
        truth[top : top + 60, left : left + 70] = number % 3 + 1
        pixels = np.array([(70, 130, 70), *COLOURS.values()])[truth] + random.normal(0, 10, (120, 160, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path := folder / f"{number:02}.png")
        labels[str(path)] = truth
    index = codemaps.create(folder / "squares.zarr", "fisher", gaussians=4, dims=16, lexes=60)
    index.add(list(labels), client=client)
    return index, dict(list(labels.items())[:18]), dict(list(labels.items())[18:])


@pytest.fixture(scope="module")
def model(labelled):
    return labelled[0].train(labelled[1], **QUICK)


@pytest.mark.parametrize("regions", ["meanshift", "lattice", "none"])
def test_unseen_images_are_segmented_with_background(labelled, model, regions):
    index, _, unseen = labelled
    assert 0 < model.background_threshold < 1
    assert index.evaluate(unseen, replace(model, regions=regions))["miou"] > 0.8


def test_a_sweep_of_a_saved_model_gives_labels_scores_and_probabilities(labelled, model, client):
    index, _, unseen = labelled
    sweep = index.sweep(load_model(model.to_bytes()), name="squares", client=client)
    for path, truth in unseen.items():
        assert (sweep.labels(path) == truth).mean() > 0.95
        scores = sweep.scores(path)
        assert max(scores, key=scores.get) == model.classes[truth.max()]
        own = sweep.probabilities(path)[truth.max() - 1]
        assert own[truth > 0].mean() > 0.6 > 0.2 > own[truth == 0].mean()


def test_the_prior_keeps_the_true_class_and_rejects_most_others(labelled, model):
    index, _, unseen = labelled
    allowed = model.allowed(index.collection, np.array([index.collection.id_of(path) for path in unseen]))
    assert allowed[np.arange(6), [truth.max() - 1 for truth in unseen.values()]].all()
    assert allowed.mean() < 0.5


def test_rejected_classes_are_never_painted(labelled, model):
    index, _, unseen = labelled
    ids = np.array([index.collection.id_of(path) for path in unseen])[:2]
    found = model.apply(index.collection, ids, np.array([[False, True, False], [False] * 3]))
    assert set(found.labels.tolist()) <= {BACKGROUND, 1}
    assert np.array_equal(found.scores > 0, [[False, True, False], [False] * 3])


def test_bags_of_words_train_on_dask_as_they_do_here(labelled, client):
    index, seen, unseen = labelled
    options = QUICK | {"encoding": "bow", "classifiers": "mpc", "prior": None, "background_threshold": 0.5}
    here, there = index.train(seen, **options), index.train(seen, client=client, **options)
    np.testing.assert_allclose(here.weights["colour"], there.weights["colour"], atol=1e-4)
    assert index.evaluate(unseen, here)["pixel_accuracy"] > 0.85


def test_expected_likelihood_also_classifies(labelled):
    index, seen, unseen = labelled
    classifier = index.train(seen, task="classify", method="kernel", rho=1, gaussians=16, side=160)
    assert index.evaluate(unseen, classifier)["map"] > 0.9


@pytest.mark.parametrize("task", [QUICK, {"task": "classify", "method": "kernel", "gaussians": 16}])
@pytest.mark.filterwarnings("ignore:these classes have one example")
def test_one_image_a_class_is_enough_to_train(labelled, task):
    index, seen, _ = labelled
    few = dict(list(seen.items())[:2])
    assert index.evaluate(few, index.train(few, **task))["map"] == 1


@pytest.mark.parametrize("option", [{"regions": "slic"}, {"gaussians": 0}, {"background_threshold": 2}])
def test_bad_options_are_refused(labelled, option):
    with pytest.raises(InputError, match=f"{next(iter(option))} is"):
        labelled[0].train(labelled[1], **QUICK | option)
