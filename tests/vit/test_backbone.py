import sys

import numpy as np
import pytest

from codemaps.encoders.backbone import BackboneEncoder
from codemaps.encoders.dinov2 import Dinov2Encoder
from codemaps.encoders.registry import make_encoder
from codemaps.errors import InputError


@pytest.fixture
def transformers():
    pytest.importorskip("torch", reason="needs the torch extra")
    return pytest.importorskip("transformers", reason="needs the torch extra")


def test_the_onnx_graph_equals_transformers(transformers, real_weights, picture):
    ours = Dinov2Encoder(precision="float32", keep_percent=100).tokens(picture[None])
    theirs = make_encoder("hf:facebook/dinov2-small", device="cpu").tokens(picture[None])
    np.testing.assert_allclose(ours.patches, theirs.patches, atol=5e-3)
    np.testing.assert_allclose(ours.classes, theirs.classes, atol=5e-3)


@pytest.mark.parametrize("kind", ["ViT", "CLIPVision", "SiglipVision", "Dinov2WithRegisters"])
def test_other_backbones_encode_any_shape_in_batches(transformers, picture, tmp_path, kind):
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 16, "image_size": 64}
    getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**sizes)).save_pretrained(tmp_path)
    encoder = BackboneEncoder(model=tmp_path, batch_size=2)
    images = [picture, picture[:, :200].copy(), picture[::-1].copy()]
    lattices = [encoder.make_lattice(image) for image in images]
    together = encoder.encode(images, lattices)
    (alone,) = BackboneEncoder(**encoder.settings()).encode(images[2:], lattices[2:])
    assert together[1].lexes.shape == (lattices[1].lexes, 32)
    np.testing.assert_allclose(together[2].lexes, alone.lexes, atol=1e-5)
    with pytest.raises(InputError, match="no longer holds the weights"):
        BackboneEncoder(model=tmp_path, weights="0" * 64).prepare()


def test_without_torch_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match="its torch extra"):
        make_encoder("hf:any/model")
