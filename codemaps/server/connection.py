"""Requests to one server, with its errors raised as the library's own.

It is built on http.client because httpx alone took a third of the 3 ms that HTTP may add to a search.
"""

import json
import os
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import urlencode, urlsplit

import numpy as np

from codemaps.errors import InputError
from codemaps.formats.images import MAX_PIXELS, read_image
from codemaps.search.hits import Hit
from codemaps.server.wire import ServerError, error_from_json, hit_from_json

_WAITS = (0.05, 0.2, 0.5, 1, 2, 4)  # seconds between tries while the server's queue is full
_CONNECT_SECONDS = 10


class Connection:
    """Threads may share one: each request takes a socket of its own from those kept open."""

    def __init__(self, url: str, token: str | None, timeout: float) -> None:
        try:
            parts = urlsplit(url)
            kind, port = {"http": (HTTPConnection, 80), "https": (HTTPSConnection, 443)}[parts.scheme]
            self._new = partial(kind, parts.hostname or "", parts.port or port, timeout=_CONNECT_SECONDS)
        except (KeyError, ValueError):
            raise InputError(
                "a server's address is like http://localhost:8000; for a store use codemaps.open"
            ) from None
        token = (token or os.environ.get("CODEMAPS_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise InputError("a token is plain ASCII text; copy it again")
        self._prefix, self._timeout = parts.path.rstrip("/"), timeout
        self.url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{self._prefix}"
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._idle: list[HTTPConnection] = []
        weakref.finalize(self, _close_all, self._idle)

    def close(self) -> None:
        _close_all(self._idle)

    def read(self, path: str, body: Any = None, **params: Any) -> bytes:
        with self._open(path, body, params) as response:
            return response.read()

    def json(self, path: str, body: Any = None, **params: Any) -> Any:
        return self._parse(self.read(path, body, **params))

    def lines(self, path: str, body: Any = None, **params: Any) -> Iterator[Any]:
        with self._open(path, body, params) as response:
            for item in map(self._parse, response):
                if "error" in item:
                    raise error_from_json(item)
                if "end" in item:
                    response.read()
                    return
                yield item
        raise ServerError(f"the answer of {self.url} broke off; ask again")

    def picture(self, path: str, **params: Any) -> np.ndarray:
        return read_image(self.read(path, **params), max_pixels=4 * MAX_PIXELS).pixels

    def pixels(self, id: int, max_side: int | None) -> np.ndarray:
        return self.picture(f"images/{id}/pixels", max_side=max_side)

    def hit(self, item: dict[str, Any]) -> Hit:
        return hit_from_json(item, partial(self.pixels, item["id"]))

    @contextmanager
    def _open(self, path: str, body: Any, params: dict[str, Any]) -> Iterator[HTTPResponse]:
        query = urlencode({name: value for name, value in params.items() if value is not None}, doseq=True)
        headers = self._headers | {
            "Content-Type": f"application/{'octet-stream' if isinstance(body, bytes) else 'json'}"
        }
        data = body if isinstance(body, bytes | None) else json.dumps(body, default=_plain).encode()
        request = ("GET" if body is None else "POST", f"{self._prefix}/api/{path}?{query}", data, headers)
        try:
            for wait in (*_WAITS, None):
                socket, response = self._send(request)
                try:
                    if response.status == 200:
                        yield response
                        return
                    answer = response.read()
                finally:
                    if response.isclosed():  # read to its end
                        self._idle.append(socket)
                    else:
                        socket.close()
                if response.status != 429 or wait is None:
                    raise self._error(response.status, answer)
                time.sleep(wait)
        except (ConnectionError, TimeoutError, HTTPException) as error:
            raise ServerError(f"lost the connection to {self.url} ({error!r}); ask again") from None

    def _send(self, request: tuple[str, str, bytes | None, dict[str, str]]) -> tuple[HTTPConnection, HTTPResponse]:
        # The server may have closed an idle socket. Requests change nothing, so they can be sent twice.
        with suppress(IndexError, ConnectionError):
            return self._exchange(self._idle.pop(), request)
        return self._exchange(self._new(), request)

    def _exchange(self, socket: HTTPConnection, request: tuple[Any, ...]) -> tuple[HTTPConnection, HTTPResponse]:
        try:
            if socket.sock is None:
                socket.connect()
            socket.sock.settimeout(self._timeout)
        except OSError as error:
            raise ServerError(f"cannot reach {self.url} ({error}); check that codemaps serve is running") from None
        try:
            socket.request(*request)
            return socket, socket.getresponse()
        except BaseException:
            socket.close()
            raise

    def _parse(self, text: bytes) -> Any:
        try:
            return json.loads(text)
        except ValueError:
            raise ServerError(f"{self.url} does not answer as a Codemaps server; check the address") from None

    def _error(self, status: int, answer: bytes) -> Exception:
        try:
            return error_from_json(json.loads(answer))
        except (ValueError, LookupError, TypeError):
            return ServerError(f"{self.url} answered HTTP {status}; check the address and the server's log")


def _close_all(sockets: list[HTTPConnection]) -> None:
    while sockets:
        sockets.pop().close()


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)
