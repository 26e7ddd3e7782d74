"""`codemaps.connect`: a running server, searched as a local index is."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NoReturn, Self

from codemaps.errors import InputError
from codemaps.formats.images import read_image
from codemaps.formats.locations import canonical
from codemaps.search.examples import SmallQueryWarning
from codemaps.search.hits import Hit, Hits
from codemaps.search.options import Options
from codemaps.search.query import Example, Query, as_batch, as_queries
from codemaps.server.connection import Connection
from codemaps.server.limits import MAX_K
from codemaps.server.remote_sweeps import RemoteSweeps
from codemaps.server.sending import Json, ask, look_up
from codemaps.server.wire import refuse_local_only
from codemaps.storage.filters import Where, parse_where

_LOCAL_ONLY = (
    *("add", "estimate", "failures", "remove", "relocate", "compact", "verify", "info"),
    *("codemap", "encoder", "train", "sweep", "evaluate"),
)


def connect(url: str, token: str | None = None, *, timeout: float = 600) -> "RemoteIndex":
    """Connect to `codemaps serve`. The token may also be in CODEMAPS_TOKEN; `timeout` is in seconds of silence."""
    index = RemoteIndex(Connection(url, token, timeout))
    len(index)  # a wrong address or token fails here, and not at the first search
    return index


class RemoteIndex:
    """The reading half of `Index`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.sweeps = RemoteSweeps(connection)

    def search(self, query: Any, *, negative: Any = (), **options: Any) -> Hits:
        """As `Index.search`."""
        positives, connection = _take_marks(query, options), self._connection
        body = _body(options)
        if body["k"] is None:
            found = self.iter_search(positives, negative=negative, **options)
            return Hits(sorted(found, key=lambda hit: (-hit.score, hit.id)))
        answer = ask(connection, positives, as_queries(negative), lambda sent: connection.json("search", body | sent))
        _warn(answer["notes"])
        return Hits(map(connection.hit, answer["hits"]))

    def search_batch(self, queries: Iterable[Any], *, negative: Any = (), **options: Any) -> list[Hits]:
        """As `Index.search_batch`, but each query sees the newest commit."""
        negatives = as_queries(negative)
        return [self.search(positives, negative=negatives, **options) for positives in as_batch(queries)]

    def iter_search(self, query: Any, *, negative: Any = (), **options: Any) -> Iterator[Hit]:
        """As `Index.iter_search`."""
        positives, connection = _take_marks(query, options), self._connection
        body = _body({"k": None} | options)

        def begin(sent: Json) -> Iterator[Json]:
            lines = connection.lines("scan", body | sent)
            _warn(next(lines)["notes"])
            return lines

        return map(connection.hit, ask(connection, positives, as_queries(negative), begin))

    def select(self, query: Any, **marks: Any) -> Hit:
        """As `Index.select`."""
        connection, examples = self._connection, as_queries(query, **marks)
        if len(examples) != 1 or not isinstance(one := examples[0], Query):
            raise InputError("select takes one image with its mark, or one Query")
        hit = connection.hit(ask(connection, [one], [], lambda sent: connection.json("select", sent["positive"][0])))
        if hit.id >= 0:
            return hit
        path = canonical(one.image) if isinstance(one.image, str | os.PathLike) else hit.path
        return replace(hit, path=path, pixels=lambda side: read_image(one.image, max_side=side, page=one.page).pixels)

    def paths(self, where: Where | None = None) -> list[str]:
        """The indexed files, each once, or those that pass a filter."""
        paths: dict[str, None] = {}
        body = {"after": -1, "limit": MAX_K, "where": None if where is None else parse_where(where)}
        while body["after"] is not None:
            page = self._connection.json("images", body)
            paths |= dict.fromkeys(image["path"] for image in page["images"])
            body["after"] = page["next"]
        return list(paths)

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return self._connection.json("store")["images"]

    def __contains__(self, path: object) -> bool:
        return isinstance(path, str | os.PathLike) and look_up(self._connection, path) is not None

    def __getattr__(self, name: str) -> NoReturn:
        refuse_local_only(self, name, _LOCAL_ONLY)

    def __repr__(self) -> str:
        return f"<RemoteIndex {self._connection.url}>"


def _take_marks(query: Any, options: Json) -> list[Example]:
    return as_queries(query, **{name: options.pop(name, None) for name in ("mask", "box", "point", "polygon", "page")})


def _body(given: Mapping[str, Any]) -> Json:
    """Options are checked here, so that errors read as the local ones do, and paths in a filter are the caller's."""
    options = Options.of(**given)
    where = None if options.where is None else parse_where(options.where)
    return {**given, "k": options.k, "where": where, "compact": True}


def _warn(notes: list[str]) -> None:
    for note in notes:
        warnings.warn(note, SmallQueryWarning, stacklevel=3)
