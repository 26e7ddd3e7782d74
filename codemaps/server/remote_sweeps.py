"""A server's sweeps, read as local ones are."""

import os
from collections.abc import Iterator, Mapping
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from PIL import Image

from codemaps.classify.choices import Class, Classes, Photo, Regions, class_columns, stack_regions
from codemaps.formats.findings import Finding
from codemaps.formats.labelmaps import read_label_map
from codemaps.formats.locations import canonical
from codemaps.formats.rle import encode_rle
from codemaps.search.hits import Hits
from codemaps.server.connection import Connection
from codemaps.server.limits import MAX_EXAMPLES
from codemaps.server.wire import refuse_local_only
from codemaps.storage.sweeps import UnknownSweepError

if TYPE_CHECKING:
    import pyarrow


class RemoteSweep:
    """As a local `Sweep`, every call sees the newest commit."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection, self.name = connection, name
        self._header()

    @property
    def classes(self) -> dict[int, str]:
        return {int(id): name for id, name in self._header()["classes"].items()}

    @property
    def background(self) -> int:
        return self._header()["background"]

    def __len__(self) -> int:
        return self._header()["images"]

    def __repr__(self) -> str:
        return f"<RemoteSweep {self.name!r} at {self._connection.url}>"

    def __getattr__(self, name: str) -> NoReturn:
        refuse_local_only(self, name, ("model", "ids", "lex_scores", "pyramid", "probabilities"))

    def scores(self, image: Photo, page: int = 0) -> dict[str, float]:
        return self._connection.json("sweeps/scores", name=self.name, id=self._id(image, page))

    def labels(self, image: Photo, page: int = 0) -> np.ndarray:
        png = self._connection.read("sweeps/labels", name=self.name, id=self._id(image, page))
        return np.array(read_label_map(png))

    def rescore(self, image: Photo, regions: Regions, page: int = 0) -> np.ndarray:
        id = self._id(image, page)
        width, height = self._connection.json(f"images/{id}")["size"]
        given = stack_regions(regions, (width, height))
        if given.ndim == 3:
            field, items = "masks", [encode_rle(mask.astype(bool)) for mask in given]
        else:
            field, items = "lexes", given.astype(float).tolist()
        scores = []
        for start in range(0, len(items), MAX_EXAMPLES):
            body = {"name": self.name, "id": id, field: items[start : start + MAX_EXAMPLES]}
            scores += self._connection.json("sweeps/rescore", body)
        return np.array(scores, np.float32)

    def heat_map(self, image: Photo, name: Class, page: int = 0) -> Image.Image:
        asked = {"name": self.name, "id": self._id(image, page), "label": self._name(name)}
        return Image.fromarray(self._connection.picture("sweeps/heat", **asked))

    def top(self, name: Class, k: int = 10, min_score: float | None = None) -> Hits:
        asked = {"name": self.name, "label": self._name(name), "k": k, "min_score": min_score}
        return Hits(map(self._connection.hit, self._connection.json("sweeps/top", compact=True, **asked)["hits"]))

    def findings(self, classes: Classes = None, min_score: float | None = None) -> Iterator[Finding]:
        labels = None if classes is None else self._names(classes)
        lines = self._connection.lines("sweeps/findings", name=self.name, label=labels, min_score=min_score)
        next(lines)
        return (Finding.from_json(item, partial(self._connection.pixels, item["id"])) for item in lines)

    def export(
        self, path: str | os.PathLike, format: str | None = None, *, overwrite: bool = False, **which: Any
    ) -> Path:
        from codemaps.formats.export import export

        ids: dict[str, Any] = {"classes": self.classes, "background": self.background}
        return export(self.findings(**which), path, format, overwrite=overwrite, **ids)

    def to_arrow(self) -> "pyarrow.Table":
        import pyarrow as pa

        return pa.ipc.open_stream(self._connection.read("sweeps/table", name=self.name)).read_all()

    def _header(self) -> dict[str, Any]:
        headers = _headers(self._connection)
        if self.name not in headers:
            raise UnknownSweepError(f"the server has no sweep {self.name!r}; it has {', '.join(headers) or 'none'}")
        return headers[self.name]

    def _name(self, name: Class) -> str:
        return name if isinstance(name, str) else self._names([name])[0]

    def _names(self, classes: Classes) -> list[str]:
        known = self.classes
        names = list(known.values())
        return [names[column] for column in class_columns(self.name, known, classes)]

    def _id(self, image: Photo, page: int) -> int:
        if isinstance(image, Integral | int):
            return int(image)
        return self._connection.json("lookup", {"path": canonical(image), "page": page})["id"]


class RemoteSweeps(Mapping[str, RemoteSweep]):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def __getitem__(self, name: str) -> RemoteSweep:
        return RemoteSweep(self._connection, name)

    def __iter__(self) -> Iterator[str]:
        return iter(_headers(self._connection))

    def __len__(self) -> int:
        return len(_headers(self._connection))


def _headers(connection: Connection) -> dict[str, Any]:
    return {header["name"]: header for header in connection.json("sweeps")}
