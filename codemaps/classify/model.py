"""What every trained model is: classes, the encoder it fits, an optional prior, and a file without pickles."""

import io
import json
import os
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from codemaps.classify.running import batches
from codemaps.core.lattice import Lattice
from codemaps.errors import CodemapsError, ExistsError, InputError, NotFoundError
from codemaps.storage.lattice_codec import decode_lattice

if TYPE_CHECKING:
    from codemaps.collection import Collection

# Inside this package a class is a column of `Model.classes`, or one of these.
BACKGROUND, UNKNOWN = -1, -2

MAX_CLASSES = 30_000
_MAX_BYTES = 2**31
_VERSION = 1
_KINDS = {
    "linear": "linear.LinearModel",
    "pyramid": "pyramid.PyramidModel",
    "lexes": "lexes.LexSegmenter",
    "regions": "regions.RegionSegmenter",
    "patches": "patches.segmenter.PatchSegmenter",
    "kernel": "patches.prior.KernelClassifier",
}


@dataclass(frozen=True)
class Predictions:
    """A model's answers for m images. Image i has the lexes starts[i]:starts[i + 1]."""

    scores: np.ndarray  # (m, classes) float32
    starts: np.ndarray  # (m + 1,) int64; all 0 from a model that does not localise
    labels: np.ndarray  # (L,) int16: a column or BACKGROUND
    lex_scores: np.ndarray | None = None  # (L, classes) float32: w.h_i, from which any region can be scored
    lattices: Sequence[Lattice] | None = None  # where the lexes are not those of the stored lattice

    @classmethod
    def of_images(cls, scores: np.ndarray) -> "Predictions":
        return cls(scores, np.zeros(len(scores) + 1, np.int64), np.empty(0, np.int16))

    @classmethod
    def of_label_maps(cls, scores: np.ndarray, label_maps: Sequence[np.ndarray]) -> "Predictions":
        """From upright maps of columns, at any size; (1, 1) will do for an image that is all BACKGROUND."""
        labels = [np.unique(label_map).astype(np.int16) for label_map in label_maps]
        lattices = [Lattice.from_label_map(label_map) for label_map in label_maps]
        return cls(scores, np.cumsum([0, *map(len, labels)]), np.concatenate(labels), None, lattices)


@dataclass(kw_only=True, eq=False, repr=False)
class Model(ABC):
    """Fields are what is saved: arrays, models, JSON values, and lists and str-keyed dicts of those."""

    kind: ClassVar[str]
    reads_pixels: ClassVar[bool] = False
    even_odds: ClassVar[float] = 0.5  # the image score from which a class is more likely present than not
    seconds_per_class: ClassVar[float] = 3e-5

    classes: dict[int, str]  # id in the labels -> name, in the order of the columns
    background: int = 0  # the id of pixels of no class
    encoder: str = ""  # digest of the encoder whose codes it reads; empty if it reads none
    # Image scores of classes that were present, in images held out of training. A prior's threshold comes from them.
    held_out: np.ndarray | None = None
    prior: "Model | None" = None
    threshold: float = 0.0  # a class whose prior score lies below this is not looked for

    @abstractmethod
    def apply(self, collection: "Collection", ids: np.ndarray, allowed: np.ndarray | None) -> Predictions:
        """Answer for indexed images. No lex may get a class for which the (m, classes) `allowed` is False."""

    def predict(self, collection: "Collection", ids: np.ndarray) -> Predictions:
        return self.apply(collection, ids, self.allowed(collection, ids))

    def predict_all(self, collection: "Collection", ids: np.ndarray) -> Iterator[tuple[np.ndarray, Predictions]]:
        """In batches of bounded memory."""
        return ((some, self.predict(collection, some)) for some in batches(collection, ids, len(self.classes)))

    def class_scores(self, collection: "Collection", ids: np.ndarray, column: int) -> np.ndarray:
        """(m,) image scores of one class."""
        return np.concatenate([found.scores[:, column] for _, found in self.predict_all(collection, ids)])

    def probability_maps(self, collection: "Collection", image_id: int) -> np.ndarray:
        """(classes, height, width) float32 from 0 to 1, at any size, whatever the prior says."""
        raise InputError(f"a {self.kind} model has no probability maps; train with task='segment'")

    @property
    def segments(self) -> bool:
        """Whether its label maps are meant to be exact, and not a classifier's hint of where it looked."""
        return True

    @property
    def seconds_each(self) -> float:
        """Roughly what an image costs, by which work is cut into tasks."""
        own = 0.1 if self.reads_pixels else self.seconds_per_class * (len(self.classes) + 20)
        return own + (self.prior.seconds_each if self.prior else 0)

    def allowed(self, collection: "Collection", ids: np.ndarray) -> np.ndarray | None:
        """(m, classes): what the prior lets through. It has no say on classes that it does not know."""
        if self.prior is None:
            return None
        scores = self.prior.predict(collection, ids).scores
        passed = np.c_[scores >= np.minimum(self.threshold, scores.max(axis=1, keepdims=True)), np.ones(len(ids), bool)]
        columns = {name: column for column, name in enumerate(self.prior.names)}
        return passed[:, [columns.get(name, -1) for name in self.names]]

    @property
    def names(self) -> list[str]:
        return list(self.classes.values())

    def check(self, collection: "Collection") -> None:
        """Refuse an index whose codes mean something else than those trained on."""
        if self.encoder and self.encoder != collection.digest:
            raise InputError(
                f"this model fits encoder {self.encoder[:12]} and the index has encoder {collection.digest[:12]}; "
                "train it again on this index"
            )
        if self.prior is not None:
            self.prior.check(collection)

    def save(self, path: str | os.PathLike, *, overwrite: bool = False) -> None:
        """Write one .npz file, whole or not at all. It replaces an earlier model, and other files only if told to."""
        target = Path(path).expanduser()
        if target.exists() and not overwrite:
            try:
                load_model(target)
            except CodemapsError:
                raise ExistsError(f"{target} exists and is not a model; choose another name") from None
        draft = target.with_name(f".{target.name}.{os.getpid()}.part")
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(self.to_bytes())
        draft.replace(target)

    def to_bytes(self) -> bytes:
        """Equal models give equal bytes."""
        arrays: dict[str, np.ndarray] = {}
        header = json.dumps({"version": _VERSION, "model": _flatten(self, arrays)})
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(zipfile.ZipInfo("model.json"), header)
            for name, array in arrays.items():
                with archive.open(zipfile.ZipInfo(name), "w") as member:
                    np.save(member, np.asarray(array, order="C"), allow_pickle=False)
        return buffer.getvalue()

    def with_prior(self, prior: "Model | None", threshold: float = 0.0) -> Self:
        """A copy that looks for a class only where `prior` scores it at `threshold` or more, or first."""
        return replace(self, prior=prior, threshold=float(threshold))

    def __repr__(self) -> str:
        shown = ", ".join(self.names[:5]) + (", ..." if len(self.classes) > 5 else "")
        return f"<{type(self).__name__} of {len(self.classes)} classes: {shown}>"


def paint_lexes(collection: "Collection", image_id: int, values: np.ndarray) -> np.ndarray:
    """(classes, height, width) from (lexes, classes), on the stored lattice."""
    return values.T[:, decode_lattice(collection.snapshot.lattice_bytes(image_id)).labels]


def load_model(source: str | os.PathLike | bytes) -> Model:
    """Read what `Model.save` wrote. Nothing in the file is executed."""
    name = "the stored model" if isinstance(source, bytes) else os.fspath(source)
    file = io.BytesIO(source) if isinstance(source, bytes) else Path(source).expanduser()
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_BYTES:
                raise ValueError(f"it is over {_MAX_BYTES >> 30} GiB")
            header = json.loads(archive.read("model.json"))
            if header["version"] != _VERSION:
                raise ValueError(f"its version is {header['version']} and this Codemaps reads {_VERSION}")
            return _restore({"model": header["model"]["model"]}, archive)
    except FileNotFoundError:
        raise NotFoundError(f"there is no model at {name}; make one with `codemaps train`") from None
    except (
        zipfile.BadZipFile,
        OSError,
        EOFError,
        KeyError,
        TypeError,
        ValueError,
        RecursionError,
        MemoryError,
    ) as error:
        raise InputError(f"{name} is not a sound Codemaps model ({error}); train it again") from error


def _flatten(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        name = f"{len(arrays)}.npy"
        arrays[name] = value
        return {"array": name}
    if isinstance(value, Model):
        return {"model": [value.kind, _flatten({f.name: getattr(value, f.name) for f in fields(value)}, arrays)]}
    if isinstance(value, dict):  # as pairs, since JSON's keys cannot be integers
        return {"dict": [[_flatten(key, arrays), _flatten(item, arrays)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [_flatten(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _restore(value: Any, archive: zipfile.ZipFile) -> Any:
    match value:
        case {"array": name}:
            return np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
        case {"model": [kind, values]}:
            module, _, name = _KINDS[kind].rpartition(".")
            return getattr(import_module(f"codemaps.classify.{module}"), name)(**_restore(values, archive))
        case {"dict": pairs}:
            return {key: _restore(item, archive) for key, item in pairs}
        case list():
            return [_restore(item, archive) for item in value]
    return value
