"""Finding DINOv2's weights, and the cache of their conversions to ONNX."""

import contextlib
import hashlib
import json
import os
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from codemaps.errors import InputError, NotFoundError

DEFAULT_MODEL = "facebook/dinov2-small"
# Known beforehand, so that making or opening a store needs no download.
DEFAULT_DIGEST = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
FOLDER_VARIABLE, CACHE_VARIABLE = "CODEMAPS_DINOV2", "CODEMAPS_CACHE"

_GRAPH_VERSION = 3  # raise it when dinov2_graph.py changes what it writes
_SUPPORTED = {"model_type": "dinov2", "patch_size": 14, "hidden_act": "gelu", "use_swiglu_ffn": False}


class Conversion(NamedTuple):
    stages: list[bytes]  # serialised ONNX models
    position_basis: np.ndarray


def weights_digest(model: str) -> str:
    """The SHA-256 of a model's weights file."""
    return DEFAULT_DIGEST if model == DEFAULT_MODEL else file_digest(_fetch(model, "model.safetensors"))


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def converted(model: str, digest: str, int8: bool) -> Conversion:
    """From the cache if possible. Of several processes that ask at once, one converts and the others wait."""
    from filelock import FileLock
    from platformdirs import user_cache_dir

    folder = Path(os.environ.get(CACHE_VARIABLE) or user_cache_dir("codemaps"))
    path = folder / f"dinov2-{digest[:32]}-{'int8' if int8 else 'float32'}-v{_GRAPH_VERSION}.npz"
    if conversion := _read(path):
        return conversion
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # without a writable cache, each process converts for itself
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(path.with_suffix(".lock")))
        if conversion := _read(path):
            return conversion
        conversion = _convert(model, digest, int8)
        with contextlib.suppress(OSError):
            _write(path, conversion)
        return conversion


def _read(path: Path) -> Conversion | None:
    """None for a file that is missing, cut short or fails its checksums."""
    try:
        with path.open("rb") as file:
            basis, *stages = np.load(file).values()
    except (OSError, EOFError, ValueError, zipfile.BadZipFile):
        return None
    return Conversion([stage.tobytes() for stage in stages], basis)


def _write(path: Path, conversion: Conversion) -> None:
    draft = path.with_suffix(".part")
    with draft.open("wb") as file:
        np.savez(file, conversion.position_basis, *(np.frombuffer(stage, np.uint8) for stage in conversion.stages))
    draft.replace(path)


def _convert(model: str, digest: str, int8: bool) -> Conversion:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    from codemaps.encoders.dinov2_graph import build_stages, position_basis

    source = os.environ.get(FOLDER_VARIABLE) or model
    path = _fetch(source, "model.safetensors")
    if file_digest(path) != digest:
        raise InputError(
            f"{path} does not hold the weights that this index uses (SHA-256 {digest[:12]}...); "
            f"set {FOLDER_VARIABLE} to a folder that does"
        )
    try:
        config, weights = json.loads(_fetch(source, "config.json").read_bytes()), load_file(path)
    except (ValueError, TypeError, SafetensorError) as error:
        raise InputError(f"cannot read the model in {source} ({error}); download it again") from error
    if any(config.get(key, value) != value for key, value in _SUPPORTED.items()) or "layernorm.weight" not in weights:
        raise InputError(f"{source} is not a plain DINOv2 small, base or large; use the encoder hf:{source}")
    weights = {name: array.astype(np.float32) for name, array in weights.items()}
    return Conversion(build_stages(weights, int8), position_basis(weights))


def _fetch(source: str, name: str) -> Path:
    """A file of a folder or of a Hugging Face repository."""
    remedy = f"set {FOLDER_VARIABLE} to a folder with model.safetensors and config.json, or use --encoder fisher"
    if Path(source).is_absolute() or Path(source).is_dir():
        if not Path(source, name).is_file():
            raise NotFoundError(f"there is no {name} in {source}; {remedy}")
        return Path(source, name)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(source, name))
    except Exception as error:  # the hub's client lets through whatever its HTTP library raises
        raise NotFoundError(
            f"cannot download {source} from Hugging Face ({type(error).__name__}); connect to the internet, {remedy}"
        ) from error
