"""A server's sweeps, read as local ones are."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from codemaps.formats.findings import Finding
from codemaps.formats.labelmaps import read_label_map
from codemaps.formats.locations import canonical
from codemaps.search.hits import Hits
from codemaps.server.connection import Connection
from codemaps.storage.sweeps import UnknownSweepError

if TYPE_CHECKING:
    import pyarrow

Class = str | int  # a name or an id


class RemoteSweep:
    def __init__(self, connection: Connection, header: Mapping[str, Any]) -> None:
        self._connection, self._images = connection, header["images"]
        self.name, self.background = header["name"], header["background"]
        self.classes = {int(id): name for id, name in header["classes"].items()}

    def __len__(self) -> int:
        return self._images

    def scores(self, image: str | os.PathLike | int, page: int = 0) -> dict[str, float]:
        return self._connection.json("sweeps/scores", name=self.name, id=self._id(image, page))

    def labels(self, image: str | os.PathLike | int, page: int = 0) -> np.ndarray:
        return np.array(
            read_label_map(self._connection.read("sweeps/labels", name=self.name, id=self._id(image, page)))
        )

    def top(self, name: Class, k: int = 10, min_score: float | None = None) -> Hits:
        asked = {"name": self.name, "label": self._name(name), "k": k, "min_score": min_score}
        return Hits(map(self._connection.hit, self._connection.json("sweeps/top", compact=True, **asked)["hits"]))

    def findings(
        self, classes: Iterable[Class] | Class | None = None, min_score: float | None = None
    ) -> Iterator[Finding]:
        several = classes if isinstance(classes, Iterable) and not isinstance(classes, str) else [classes]
        labels = None if classes is None else [self._name(name) for name in several]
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

    def _name(self, name_or_id: Any) -> str:
        return self.classes.get(name_or_id, name_or_id)

    def _id(self, image: str | os.PathLike | int, page: int) -> int:
        if isinstance(image, Integral | int):
            return int(image)
        return self._connection.json("lookup", {"path": canonical(image), "page": page})["id"]


class RemoteSweeps(Mapping[str, RemoteSweep]):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def __getitem__(self, name: str) -> RemoteSweep:
        headers = self._headers()
        if name not in headers:
            raise UnknownSweepError(f"the server has no sweep {name!r}; it has {', '.join(headers) or 'none'}")
        return RemoteSweep(self._connection, headers[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._headers())

    def __len__(self) -> int:
        return len(self._headers())

    def _headers(self) -> dict[str, Any]:
        return {header["name"]: header for header in self._connection.json("sweeps")}
