"""Requests to one server, with its errors raised as the library's own."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import httpx
import numpy as np

from codemaps.errors import InputError
from codemaps.formats.images import MAX_PIXELS, read_image
from codemaps.search.hits import Hit
from codemaps.server.wire import ServerError, error_from_json, hit_from_json, is_loopback

_WAITS = (0.05, 0.2, 0.5, 1, 2, 4)  # seconds between tries while the server's queue is full


class Connection:
    def __init__(self, url: str, token: str | None, timeout: float) -> None:
        try:
            base = httpx.URL(url)
        except httpx.InvalidURL:
            base = httpx.URL()
        if base.scheme not in ("http", "https") or not base.host:
            raise InputError("a server's address looks like http://localhost:8000; for a store use codemaps.open()")
        token = (token or os.environ.get("CODEMAPS_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise InputError("a token is plain ASCII text; copy it again")
        self.url = str(base.copy_with(userinfo=b"", query=None, fragment=None)).rstrip("/")
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=httpx.Timeout(timeout, connect=10),
            trust_env=not is_loopback(base.host),  # a proxy's localhost is not ours
            verify=base.scheme == "https",  # plain HTTP need not load the certificates
        )

    def close(self) -> None:
        self._http.close()

    def read(self, path: str, body: Any = None, **params: Any) -> bytes:
        with self._open(path, body, params) as response:
            return response.read()

    def json(self, path: str, body: Any = None, **params: Any) -> Any:
        try:
            return json.loads(self.read(path, body, **params))
        except json.JSONDecodeError:
            raise ServerError(f"{self.url} is not a Codemaps server; check the address") from None

    def lines(self, path: str, body: Any = None, **params: Any) -> Iterator[Any]:
        with self._open(path, body, params) as response:
            for item in map(json.loads, response.iter_lines()):
                if "error" in item:
                    raise error_from_json(item)
                yield item

    def pixels(self, id: int, max_side: int | None) -> np.ndarray:
        return read_image(self.read(f"images/{id}/pixels", max_side=max_side), max_pixels=4 * MAX_PIXELS).pixels

    def hit(self, item: dict[str, Any]) -> Hit:
        return hit_from_json(item, partial(self.pixels, item["id"]))

    @contextmanager
    def _open(self, path: str, body: Any, params: dict[str, Any]) -> Iterator[httpx.Response]:
        is_json = not isinstance(body, bytes | None)
        request = self._http.build_request(
            "GET" if body is None else "POST",
            f"{self.url}/api/{path}",
            content=json.dumps(body, default=_plain) if is_json else body,
            params={name: value for name, value in params.items() if value is not None} or None,
            headers={"Content-Type": "application/json" if is_json else "application/octet-stream"},
        )
        try:
            for wait in (*_WAITS, None):
                response = self._http.send(request, stream=True)
                try:
                    if response.is_success:
                        yield response
                        return
                    response.read()
                    if response.status_code != 429 or wait is None:
                        raise self._error(response)
                finally:
                    response.close()
                time.sleep(wait)
        except httpx.HTTPError as error:
            raise ServerError(f"cannot reach {self.url} ({error}); check that codemaps serve is running") from None

    def _error(self, response: httpx.Response) -> Exception:
        try:
            return error_from_json(response.json())
        except (ValueError, LookupError, TypeError):
            return ServerError(f"{self.url} answered HTTP {response.status_code}; check the address and its log")


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)
