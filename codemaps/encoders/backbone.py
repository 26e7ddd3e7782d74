"""Any vision transformer of Hugging Face's transformers as an encoder. Needs the `torch` extra."""

import hashlib
import inspect
import os
import threading
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from codemaps.encoders.tokens import TokenEncoder, Tokens
from codemaps.errors import InputError, NotFoundError

_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_LOADING = threading.Lock()


class _Network(NamedTuple):
    module: Any
    digest: str
    mean: np.ndarray
    deviation: np.ndarray


@dataclass(kw_only=True, eq=False)
class BackboneEncoder(TokenEncoder):
    """`device` is `auto` or a torch device, such as `cuda:1`, `mps` or `cpu`."""

    name: ClassVar[str] = "hf"

    model: str  # a Hugging Face name or a folder
    weights: str = ""  # a SHA-256 of the parameters; filled in when left empty

    def __post_init__(self) -> None:
        super().__post_init__()
        folder = Path(self.model).expanduser()
        self.model = str(folder.resolve() if folder.is_dir() else self.model)
        self.weights = self.weights or self._network().digest

    @property
    def patch(self) -> int:
        return self._network().module.config.patch_size

    def prepare(self) -> None:
        self._network()

    def tokens(self, images: np.ndarray) -> Tokens:
        module, _, mean, deviation = self._network()
        import torch

        rows, columns = images.shape[1] // self.patch, images.shape[2] // self.patch
        pixels = torch.from_numpy((images / np.float32(255) - mean) / deviation).permute(0, 3, 1, 2)
        asks = "interpolate_pos_encoding" in inspect.signature(module.forward).parameters
        with torch.inference_mode():
            output = module(
                pixel_values=pixels.to(module.device), **({"interpolate_pos_encoding": True} if asks else {})
            )
        tokens = output.last_hidden_state.cpu().numpy()
        # Class and register tokens, where the network has them, come before the patches.
        patches = tokens[:, -rows * columns :]
        classes = tokens[:, 0] if tokens.shape[1] > rows * columns else patches.mean(axis=1)
        return Tokens(patches.reshape(len(images), rows, columns, -1), classes)

    def _network(self) -> _Network:
        with _LOADING:
            network = _load(self.model, self.device)
        if self.weights and network.digest != self.weights:
            raise InputError(f"{self.model} no longer holds the weights that this index uses; restore them or reindex")
        return network


@lru_cache(maxsize=2)
def _load(model: str, device: str) -> _Network:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")  # or transformers asks the hub to convert old files
    try:
        import torch
        from transformers import AutoModel
        from transformers.image_processing_base import ImageProcessingMixin
    except ImportError as error:
        raise InputError(f"hf:{model} needs torch and transformers; install Codemaps with its torch extra") from error
    try:
        module, report = AutoModel.from_pretrained(model, trust_remote_code=False, output_loading_info=True)
    except (OSError, ValueError) as error:
        raise NotFoundError(
            f"cannot load {model} ({str(error).splitlines()[0]}); check the name, or use --encoder fisher"
        ) from error
    try:
        colours = _IMAGENET | ImageProcessingMixin.get_image_processor_dict(model)[0]
    except OSError:
        colours = _IMAGENET

    digest = hashlib.sha256()
    for name, tensor in sorted(module.state_dict().items()):
        if name not in report["missing_keys"]:  # those are random: an unused pooling head, as a rule
            digest.update(tensor.float().contiguous().numpy())
    module = getattr(module, "vision_model", module)  # CLIP and SigLIP hold a text model too
    if not isinstance(getattr(module.config, "patch_size", None), int) or hasattr(module.config, "depths"):
        raise InputError(f"{model} is no plain vision transformer; choose one such as google/vit-base-patch16-224")
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        module = module.float().eval().to(device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"torch cannot use the device {device!r} here; choose device='cpu'") from error
    mean, deviation = (np.array(colours[key], np.float32) for key in _IMAGENET)
    return _Network(module, digest.hexdigest(), mean, deviation)
