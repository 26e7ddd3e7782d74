import io
import zipfile

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

import codemaps
from codemaps import ExistsError, InputError, NotFoundError
from codemaps.classify.gathering import LabelWarning
from codemaps.classify.hypotheses import hierarchy
from codemaps.classify.regions import paste
from codemaps.core.completion import label_parts
from codemaps.core.pooling import pyramid_regions

SEGMENTERS = [
    {},
    {"context": False},
    {"estimator": LinearSVC()},
    {"prior": "linear"},
    {"method": "regions"},
    {"method": "regions", "fuse_channels": True},
    {"method": "regions", "estimator": Ridge(0.1)},
]


@pytest.mark.parametrize("options", SEGMENTERS, ids=str)
def test_segmenters_find_unseen_blocks_under_their_own_ids(own, blocks, tmp_path, options):
    model = own.train(blocks.labels, task="segment", images=blocks.photos[:18], **options)
    model.save(tmp_path / "model.npz")
    assert codemaps.load_model(tmp_path / "model.npz").to_bytes() == model.to_bytes()
    sweep = own.sweep(tmp_path / "model.npz", "blocks")
    assert sweep.classes == blocks.names
    right = np.mean([sweep.labels(path) == blocks.truth[path] for path in blocks.photos[18:]])
    assert right >= (0.95 if options.get("method") else 1)


@pytest.mark.parametrize("options", [{}, {"estimator": LinearSVC()}, {"method": "pyramid"}], ids=str)
@pytest.mark.parametrize("form", ["tags", "masks"])
def test_classifiers_rank_unseen_images(own, blocks, form, options):
    labels = blocks.tags if form == "tags" else blocks.labels
    model = own.train(labels, task="classify", images=blocks.photos[:18], **options)
    assert own.evaluate(blocks.labels, model, images=blocks.photos[18:])["map"] >= (0.85 if options else 1)


def test_a_trained_classifier_scores_present_classes_above_zero_and_points_at_them(own, blocks):
    sweep = own.sweep(own.train(blocks.labels, task="classify", images=blocks.photos[:18]))
    for path in blocks.photos[18:]:
        assert {name for name, score in sweep.scores(path).items() if score > 0} == set(blocks.tags[path])
        np.testing.assert_array_equal(sweep.labels(path), blocks.truth[path])


def test_an_estimator_scores_as_it_does_on_pooled_encodings(own, blocks):
    sweep = own.sweep(own.train(blocks.tags, estimator=LogisticRegression()))
    pooled = np.vstack([own.codemap(path).pool(np.ones(48)) for path in blocks.photos])
    fitted = LogisticRegression().fit(pooled, ["red" in tags for tags in blocks.tags.values()])
    found = [sweep.scores(path)["red"] for path in blocks.photos]
    np.testing.assert_allclose(found, fitted.decision_function(pooled), atol=1e-3)


def test_a_pyramid_adds_up_its_cells_scores(own, blocks):
    model, codemap = own.train(blocks.tags, method="pyramid"), own.codemap(blocks.photos[0])
    cells, weights = pyramid_regions(codemap.lattice), model.cell_weights.reshape(3, 8, -1)
    shares = np.array([1, 4, 4, 4, 4, 3, 3, 3]) * 3
    expected = sum(codemap.score(weights[:, n], cells[n])[0] / shares[n] ** 0.5 for n in range(8)) + model.image_bias
    np.testing.assert_allclose(list(own.sweep(model).scores(blocks.photos[0]).values()), expected, atol=1e-5)


@pytest.mark.parametrize("task", ["segment", "classify"])
@pytest.mark.parametrize("reject", [True, False])
def test_accepted_and_rejected_hits_teach_a_class(own, blocks, task, reject):
    hits = own.search(blocks.photos[0], mask=blocks.truth[blocks.photos[0]] == 3, k=23, exhaustive=True)
    red = {str(path) for path, tags in blocks.tags.items() if "red" in tags}
    negative = [hit for hit in hits if hit.path not in red][:3] if reject else None
    model = own.train([hits[0], hits[1].segments[0]], task, negative=negative, name="red")
    assert {hit.path for hit in own.sweep(model).top("red", k=len(red))} == red


def test_fusion_learns_which_channel_and_outside_model_to_trust(own, blocks, tmp_path):
    gains = own.train(blocks.labels, method="regions", fuse_channels=True).gains
    assert gains[0] > 3 * gains[1]
    assert gains[2] == 0
    for path, truth in blocks.truth.items():
        masks = np.stack([truth == key for key in (*blocks.names, 0)] + [truth >= 0])
        overlaps = [[(mask & (truth == key)).sum() / mask.sum().clip(1) for key in blocks.names] for mask in masks]
        np.savez(tmp_path / f"{path.stem}.npz", masks=masks, scores=overlaps)
    model = own.train(blocks.labels, method="regions", proposals=tmp_path)
    assert model.gains[1] > 0.95
    assert own.evaluate(blocks.labels, model)["miou"] == 1
    np.savez(tmp_path / "00.npz", masks=np.ones((1, 5, 5), bool))
    with pytest.raises(InputError, match=r"00\.npz"):
        own.sweep(model)


def test_hypotheses_are_connected_and_pasting_equals_its_definition(own, blocks):
    codemap = own.codemap(blocks.photos[3])
    members = hierarchy(codemap).members > 0
    assert len(np.unique(members, axis=0)) == 2 * 48 - 1
    assert all(len(set(label_parts(region, codemap.lattice.edges)[region])) == 1 for region in members)
    scores, expected = np.random.default_rng(0).random((len(members), 3), np.float32), np.zeros((48, 3))
    for column in range(3):
        for region in scores[:, column].argsort():
            expected[members[region], column] = scores[region, column]
    np.testing.assert_array_equal(paste(members, scores, blend=False), expected)
    means = [scores[holders].mean(axis=0) for holders in members.T]
    np.testing.assert_allclose(paste(members, scores, blend=True), means, rtol=1e-5)


@pytest.mark.parametrize("method", ["lexes", "regions"])
def test_a_prior_keeps_rejected_classes_out_of_the_label_map(own, blocks, method):
    only_green = own.train(weights=np.zeros((2, 32)), bias=[-1, 1], classes=["red", "green"])
    sweep = own.sweep(own.train(blocks.labels, method=method).with_prior(only_green))
    assert set(np.unique([sweep.labels(path) for path in blocks.photos])) == {0, 7, 200}


@pytest.mark.parametrize("options", [{"task": "classify"}, {"task": "segment"}, {"method": "regions"}], ids=str)
def test_one_example_a_class_is_enough_and_is_pointed_out(own, blocks, options):
    with pytest.warns(LabelWarning) as caught:
        model = own.train(blocks.labels, images=blocks.photos[:2], **options)
    assert [str(warning.message).rpartition(": ")[2] for warning in caught] == ["blue", "red, green"]
    assert own.evaluate(blocks.labels, model).classes["red"]["ap"] > 0.9


def test_labels_and_images_without_their_match_are_named(own, blocks):
    with pytest.warns(LabelWarning, match="not indexed: elsewhere"):
        own.train(blocks.tags | {"elsewhere.png": "red"})
    with pytest.warns(LabelWarning, match=r"no label: .*23\.png"):
        own.train(dict(list(blocks.tags.items())[:23]), images=blocks.photos)
    with pytest.raises(InputError, match="names an indexed image"):
        own.train({"elsewhere.png": "red"})
    with pytest.raises(NotFoundError, match="no indexed image or folder is named elsewhere"):
        own.train(blocks.tags, images=["elsewhere.png"])
    with pytest.raises(NotFoundError, match="not in the index"):
        own.train(blocks.tags, images=[blocks.labels / "00.png"])


def test_images_may_be_chosen_by_a_list_of_bare_names(own, blocks, tmp_path):
    (tmp_path / "train.txt").write_bytes(b"\xef\xbb\xbf" + b"".join(b"%02d  1\r\n" % n for n in reversed(range(12))))
    expected = own.train(blocks.tags, images=blocks.photos[:12]).to_bytes()
    assert own.train(blocks.tags, images=tmp_path / "train.txt").to_bytes() == expected


def test_training_on_dask_gives_the_same_model(own, blocks, client):
    assert own.train(blocks.labels, client=client).to_bytes() == own.train(blocks.labels).to_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "detect"}, "classify, segment"),
        ({"task": "classify", "method": "regions"}, "linear, pyramid"),
        ({"depth": 3}, "no option 'depth'"),
        ({"estimator": RandomForestClassifier(2)}, "not linear"),
        ({"estimator": "svm"}, "scikit-learn estimator"),
        ({"method": "regions", "estimator": LinearSVC()}, "regressor"),
        ({"prior": "magic"}, "linear, kernel"),
        ({"weights": np.ones((2, 32))}, "either labels"),
        ({"labels": None, "weights": np.ones((2, 31))}, r"\(classes, 32\)"),
        ({"labels": None, "weights": np.full((2, 32), np.nan)}, "finite"),
        ({"labels": None, "weights": np.ones((2, 32)), "classes": ["a", "a"]}, "distinct"),
        ({"labels": {"00.png": "red", "03.png": "red"}}, "nothing to tell apart"),
        ({"labels": {"00.png": "red", "01.png": "green"}, "task": "segment"}, "tags"),
        ({"labels": {"00.png": "red", "01.png": None}}, "label of 01.png is None"),
        ({"labels": []}, "one or more hits"),
    ],
)
def test_what_cannot_be_trained_is_refused_with_the_reason(own, blocks, options, message):
    with pytest.raises(InputError, match=message):
        own.train(**{"labels": blocks.labels} | options)


def test_a_model_refuses_another_encoder(own, blocks, index):
    with pytest.raises(InputError, match="train it again"):
        index.sweep(own.train(blocks.tags))
    assert not index.sweeps


def test_model_files_hold_no_pickles_and_harm_no_other_file(own, blocks, tmp_path):
    model, notes = own.train(blocks.tags), tmp_path / "notes.txt"
    notes.write_text("mine")
    with pytest.raises(ExistsError):
        model.save(notes)
    assert notes.read_text() == "mine"
    pickled = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(model.to_bytes())) as sound, zipfile.ZipFile(pickled, "w") as archive:
        archive.writestr("model.json", sound.read("model.json"))
        with archive.open("0.npy", "w") as member:
            np.save(member, np.array([{}]), allow_pickle=True)
    for damaged in (pickled.getvalue(), model.to_bytes()[:-40], b""):
        with pytest.raises(InputError, match="not a sound"):
            codemaps.load_model(damaged)


def test_a_tilde_is_the_home_folder(own, blocks, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "some.txt").write_text("\n".join(path.name for path in blocks.photos[:12]))
    own.train(blocks.tags, images="~/some.txt").save("~/model.npz")
    assert (tmp_path / "model.npz").exists()
    assert own.evaluate(blocks.tags, "~/model.npz")["map"] == 1
    np.save(tmp_path / "mask.npy", np.eye(3, dtype=bool))
    assert np.array_equal(codemaps.read_mask("~/mask.npy"), np.eye(3))
