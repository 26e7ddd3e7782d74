import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from codemaps.encoders.dinov2 import Dinov2Encoder
from codemaps.errors import NotFoundError

WIDTH, DEPTH = 128, 4


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A folder with a DINOv2 of random weights, small enough to convert in a moment."""
    rng = np.random.default_rng(0)
    linears = {"embeddings.patch_embeddings.projection": (WIDTH, 3, 14, 14), "layernorm": (WIDTH,)}
    weights = {
        "embeddings.cls_token": rng.normal(size=(1, 1, WIDTH)),
        "embeddings.position_embeddings": rng.normal(size=(1, 1 + 37 * 37, WIDTH)) / 4,
    }
    for layer in range(DEPTH):
        shapes = {"norm1": (WIDTH,), "norm2": (WIDTH,), "mlp.fc1": (4 * WIDTH, WIDTH), "mlp.fc2": (WIDTH, 4 * WIDTH)}
        for part in ("attention.query", "attention.key", "attention.value", "output.dense"):
            shapes[f"attention.{part}"] = (WIDTH, WIDTH)
        linears |= {f"encoder.layer.{layer}.{name}": shape for name, shape in shapes.items()}
        weights |= {f"encoder.layer.{layer}.layer_scale{n}.lambda1": rng.uniform(0.2, 1, WIDTH) for n in (1, 2)}
    for name, shape in linears.items():
        gains = rng.uniform(0.5, 1.5, shape)
        weights[f"{name}.weight"] = gains if len(shape) == 1 else rng.normal(size=shape) / np.prod(shape[1:]) ** 0.5
        weights[f"{name}.bias"] = rng.normal(size=shape[0]) / 10
    folder = tmp_path_factory.mktemp("tiny-dinov2")
    save_file({name: array.astype(np.float32) for name, array in weights.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"model_type": "dinov2", "patch_size": 14}))
    return folder


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEMAPS_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("CODEMAPS_DINOV2", raising=False)
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def real_weights():
    try:
        Dinov2Encoder().prepare()
    except NotFoundError as error:
        pytest.skip(f"the DINOv2 weights cannot be had: {error}")


@pytest.fixture(scope="session")
def picture():
    """A real photo, 448x294."""
    from skimage import data

    return np.ascontiguousarray(data.chelsea()[:294, :448])
