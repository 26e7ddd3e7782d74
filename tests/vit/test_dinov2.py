import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy.special import erf, softmax

from codemaps.encoders import dinov2_graph
from codemaps.encoders.dinov2 import Dinov2Encoder
from codemaps.encoders.dinov2_weights import converted
from codemaps.errors import InputError, NotFoundError


def cosines(first, second):
    return (first * second).sum(axis=-1) / np.linalg.norm(first, axis=-1) / np.linalg.norm(second, axis=-1)


def naive_tokens(weights, image):
    def linear(x, name):
        return x @ weights[f"{name}.weight"].reshape(-1, x.shape[-1]).T + weights[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-6)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    rows, columns = image.shape[0] // 14, image.shape[1] // 14
    pixels = (image / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    patches = pixels.reshape(rows, 14, columns, 14, 3).transpose(0, 2, 4, 1, 3).reshape(rows * columns, -1)
    table = weights["embeddings.position_embeddings"][0]
    planes = [cv2.resize(p.reshape(37, 37), (columns, rows), interpolation=cv2.INTER_CUBIC) for p in table[1:].T]
    x = linear(patches, "embeddings.patch_embeddings.projection") + np.reshape(planes, (len(planes), -1)).T
    x = np.vstack([weights["embeddings.cls_token"][0] + table[0], x])
    for name in (f"encoder.layer.{layer}" for layer in range(4)):
        q, k, v = (
            np.split(linear(norm(x, f"{name}.norm1"), f"{name}.attention.attention.{part}"), x.shape[1] // 64, axis=1)
            for part in ("query", "key", "value")
        )
        mixed = np.hstack([softmax(q[head] @ k[head].T / 8, axis=1) @ v[head] for head in range(len(q))])
        x = x + linear(mixed, f"{name}.attention.output.dense") * weights[f"{name}.layer_scale1.lambda1"]
        hidden = linear(norm(x, f"{name}.norm2"), f"{name}.mlp.fc1")
        hidden = hidden * (1 + erf(hidden / 2**0.5)) / 2
        x = x + linear(hidden, f"{name}.mlp.fc2") * weights[f"{name}.layer_scale2.lambda1"]
    return norm(x, "layernorm")


def test_the_graphs_equal_a_naive_transformer(tiny_model, cache, picture):
    images = np.stack([picture[:70, :98], picture[100:170, 200:298]])
    expected = np.stack([naive_tokens(load_file(tiny_model / "model.safetensors"), image) for image in images])
    exact, quick = (Dinov2Encoder(model=tiny_model, precision=p).tokens(images) for p in ("float32", "int8"))
    np.testing.assert_allclose(exact.patches.reshape(2, 35, -1), expected[:, 1:], atol=1e-3)
    np.testing.assert_allclose(exact.classes, expected[:, 0], atol=1e-3)
    assert cosines(quick.patches, exact.patches).min() > 0.995


@pytest.mark.parametrize("precision", ["int8", "float32"])
def test_an_image_is_encoded_alike_in_any_batch(tiny_model, cache, picture, precision):
    images = [picture, picture[::-1], picture[:100, :60], np.zeros_like(picture), picture[:1, :1]]
    alone, together = (Dinov2Encoder(model=tiny_model, precision=precision, batch_size=size) for size in (1, 4))
    lattices = [alone.make_lattice(np.ascontiguousarray(image)) for image in images]
    for one, other in zip(alone.encode(images, lattices), together.encode(images, lattices), strict=True):
        np.testing.assert_allclose(one.lexes, other.lexes, atol=1e-5, equal_nan=False)
        np.testing.assert_allclose(one.vector, other.vector, atol=1e-4, equal_nan=False)


def test_merging_leaves_the_stated_share_of_tokens(tiny_model, cache, picture):
    patches = Dinov2Encoder(model=tiny_model, keep_percent=50).tokens(picture[None]).patches
    assert len(np.unique(patches.reshape(21 * 32, -1), axis=0)) == 21 * 32 // 2


def test_real_int8_merged_lexes_stay_close_to_the_exact_ones(real_weights, picture):
    quick, exact = Dinov2Encoder(), Dinov2Encoder(precision="float32", keep_percent=100)
    lattice = quick.make_lattice(picture)
    ours, reference = (encoder.encode([picture], [lattice])[0] for encoder in (quick, exact))
    assert cosines(ours.lexes, reference.lexes).mean() > 0.97
    assert ours.vector @ reference.vector > 0.95


def test_making_and_pickling_an_encoder_loads_nothing():
    script = (
        "import pickle, sys; from codemaps.encoders.dinov2 import Dinov2Encoder as E;"
        "pickle.dumps(E(**E().settings()));"
        "assert not {'onnx', 'onnxruntime', 'huggingface_hub', 'safetensors', 'cv2'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_used_encoder_pickles_small_and_has_telemetry_off(tiny_model, cache, picture):
    encoder = Dinov2Encoder(model=tiny_model)
    encoder.tokens(picture[None, :28, :28])
    assert len(pickle.dumps(encoder)) < 2000
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_racing_workers_convert_once_and_a_damaged_cache_is_rebuilt(tiny_model, cache, monkeypatch):
    calls, build = [], dinov2_graph.build_stages
    monkeypatch.setattr(dinov2_graph, "build_stages", lambda *arguments: calls.append(1) or build(*arguments))
    arguments = (str(tiny_model), Dinov2Encoder(model=tiny_model).weights, True)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: converted(*arguments).stages, range(4)))
    assert len(calls) == 1
    assert all(result == results[0] for result in results)

    (archive,) = cache.glob("*.npz")
    sound = archive.read_bytes()
    for damaged in (sound[:1000], sound[:5000] + bytes([sound[5000] ^ 1]) + sound[5001:]):
        archive.write_bytes(damaged)
        assert converted(*arguments).stages == results[0]
    assert len(calls) == 3


def test_an_unwritable_cache_is_done_without(tiny_model, cache):
    cache.write_text("a file where the folder should be")
    assert len(converted(str(tiny_model), Dinov2Encoder(model=tiny_model).weights, True).stages) == 3


def test_moved_weights_are_found_by_the_variable_and_others_are_refused(tiny_model, cache, tmp_path, monkeypatch):
    encoder = Dinov2Encoder(model=shutil.copytree(tiny_model, tmp_path / "weights"))
    shutil.rmtree(tmp_path / "weights")
    with pytest.raises(NotFoundError, match="CODEMAPS_DINOV2"):
        encoder.prepare()
    monkeypatch.setenv("CODEMAPS_DINOV2", str(tiny_model))
    encoder.prepare()
    with pytest.raises(InputError, match="does not hold the weights"):
        Dinov2Encoder().prepare()


def test_a_failed_download_names_the_encoder_that_needs_none(cache, monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(NotFoundError, match="--encoder fisher"):
        Dinov2Encoder().prepare()


@pytest.mark.parametrize(
    "settings", [{"device": "tpu"}, {"precision": "int4"}, {"keep_percent": 0}, {"weights": "../x"}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Dinov2Encoder(**settings)
