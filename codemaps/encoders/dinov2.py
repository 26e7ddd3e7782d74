"""The default encoder: DINOv2's patch tokens, by ONNX Runtime, with redundant tokens merged on the way."""

import os
import re
import threading
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import numpy as np

from codemaps.core.lattice import Lattice
from codemaps.core.ward import ward_groups
from codemaps.encoders.base import RUNTIME
from codemaps.encoders.dinov2_weights import DEFAULT_MODEL, converted, weights_digest
from codemaps.encoders.tokens import TokenEncoder, Tokens
from codemaps.errors import InputError

_PATCH = 14
_TABLE_SIDE = 37  # the position table was learnt at 518 px
_FEWEST_TOKENS = 256  # small images have little to merge, and cost little anyway
_PROVIDERS = {
    "cuda": "CUDAExecutionProvider",
    "directml": "DmlExecutionProvider",
    "cpu": "CPUExecutionProvider",
    "coreml": "CoreMLExecutionProvider",  # after the CPU: it recompiles for each shape, so `auto` leaves it alone
}
_LOADING = threading.Lock()


class _Network(NamedTuple):
    stages: list[Any]  # ONNX Runtime's sessions
    position_basis: np.ndarray
    int8: bool


@dataclass(kw_only=True, eq=False)
class Dinov2Encoder(TokenEncoder):
    """Needs no training. `precision`, `device`, `threads` and `batch_size` may differ between users of one store."""

    name: ClassVar[str] = "dinov2"

    model: str = DEFAULT_MODEL  # a Hugging Face name, or a folder with model.safetensors and config.json
    weights: str = ""  # their SHA-256; filled in when left empty
    keep_percent: int = 62  # of the tokens, in the network's second half; 100 merges none
    precision: str = field(default="auto", metadata=RUNTIME)  # int8 on a CPU and float32 elsewhere
    threads: int = field(default=1, metadata=RUNTIME)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_range("keep_percent", 10, 100)
        self.check_range("threads", 1, 1024)
        self.check_choice("precision", ("auto", "int8", "float32"))
        self.check_choice("device", ("auto", *_PROVIDERS))
        folder = Path(self.model).expanduser()
        self.model = str(folder.resolve() if folder.is_dir() else self.model)
        self.weights = self.weights or weights_digest(self.model)
        if not re.fullmatch("[0-9a-f]{64}", str(self.weights)):
            raise InputError(f"weights is {self.weights!r}, not a SHA-256; name a folder of weights with model=")

    @property
    def patch(self) -> int:
        return _PATCH

    def prepare(self) -> None:
        converted(self.model, self.weights, self._runtime()[1])

    def position_basis(self) -> np.ndarray:
        return self._network().position_basis

    def tokens(self, images: np.ndarray) -> Tokens:
        stages, _, int8 = self._network()
        if not int8:
            return self._forward(stages, images)
        results = [self._forward(stages, image[None]) for image in images]
        return Tokens(*(np.concatenate(part) for part in zip(*results, strict=True)))

    def _network(self) -> _Network:
        with _LOADING:
            return _load(self.model, self.weights, *self._runtime(), self.threads)

    def _runtime(self) -> tuple[str, bool]:
        """The execution provider, and whether to use int8."""
        present = [
            name for name, provider in _PROVIDERS.items() if provider in _onnxruntime().get_available_providers()
        ]
        device = present[0] if self.device == "auto" else self.device
        if device not in present:
            raise InputError(
                f"ONNX Runtime has no {device} provider here, only {', '.join(present)}; "
                "install its GPU build, such as onnxruntime-gpu, or choose device='cpu'"
            )
        return _PROVIDERS[device], self.precision == "int8" or (self.precision == "auto" and device == "cpu")

    def _forward(self, stages: list[Any], images: np.ndarray) -> Tokens:
        batch, rows, columns = len(images), images.shape[1] // _PATCH, images.shape[2] // _PATCH
        cells = rows * columns
        patches = images.reshape(batch, rows, _PATCH, columns, _PATCH, 3).swapaxes(2, 3).reshape(batch, cells, -1)
        feed = {"patches": patches, "rows": _resampler(rows), "columns": _resampler(columns)}
        feed["log_sizes"] = np.zeros((batch, 1, 1 + cells), np.float32)
        owners = np.tile(np.arange(cells), (batch, 1))  # the token that stands for each patch
        for stage, percent in zip(stages[:-1], ((100 + self.keep_percent) / 2, self.keep_percent), strict=True):
            count = max(round(cells * percent / 100), min(cells, _FEWEST_TOKENS))
            merged = [
                _merge(tokens, looks, owner.reshape(rows, columns), count)
                for tokens, looks, owner in zip(*stage.run(None, feed), owners, strict=True)
            ]
            tokens, sizes, owners = (np.stack(part) for part in zip(*merged, strict=True))
            feed = {"tokens": tokens, "log_sizes": np.log(sizes)[:, None]}
        tokens = stages[-1].run(None, feed)[0]
        return Tokens(tokens[np.arange(batch)[:, None], 1 + owners].reshape(batch, rows, columns, -1), tokens[:, 0])


def _merge(tokens: np.ndarray, looks: np.ndarray, owners: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    """Average the most alike neighbours until `count` patch tokens are left. Gives tokens, sizes and owners."""
    from scipy import sparse

    sizes = np.bincount(owners.ravel()).astype(np.float32)
    groups = ward_groups(looks[1:], sizes, Lattice(owners.astype(np.uint16)).edges, count)
    members = sparse.csr_array((np.r_[np.float32(1), sizes], (np.r_[0, 1 + groups], np.arange(len(tokens)))))
    totals = members.sum(axis=1)
    return members @ tokens / totals[:, None], totals, groups[owners.ravel()]


def _resampler(length: int) -> np.ndarray:
    """(length, 37): bicubic interpolation of one axis of the position table, as in torch."""
    import cv2

    return cv2.resize(np.eye(_TABLE_SIDE, dtype=np.float32), (_TABLE_SIDE, length), interpolation=cv2.INTER_CUBIC)


def _onnxruntime() -> ModuleType:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


@lru_cache(maxsize=2)
def _load(model: str, digest: str, provider: str, int8: bool, threads: int) -> _Network:
    """Kept by the process and not by the encoder, which is pickled for every worker."""
    runtime = _onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.enable_mem_pattern = False  # it would keep a plan for every shape of photo
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    stages, basis = converted(model, digest, int8)
    return _Network([runtime.InferenceSession(stage, options, [provider]) for stage in stages], basis, int8)
