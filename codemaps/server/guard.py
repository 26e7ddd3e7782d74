"""What every request passes first: who may ask, how much, and how many at once."""

import asyncio
import hmac
import ipaddress
import json
import time
from collections.abc import Collection

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from codemaps.server.limits import BODY_SECONDS, MAX_JSON_BYTES, Limits
from codemaps.server.metrics import Metrics

_HEADERS = [
    (b"content-security-policy", b"default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
]
_PUBLIC = ("/", "/docs", "/openapi.json", "/health")  # and /page/: none of these tells anything of the store


class _Refusal(Exception):
    def __init__(self, status: int, error: str, detail: str, headers: dict[str, str] | None = None) -> None:
        self.response = Response(json.dumps({"error": error, "detail": detail}), status, headers, "application/json")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    def __init__(
        self, app: ASGIApp, token: str | None, origins: Collection[str], limits: Limits, metrics: Metrics
    ) -> None:
        self._app, self._limits, self._metrics = app, limits, metrics
        self._token = token and token.encode()
        self._origins = {origin.lower().rpartition("://")[2].rstrip("/") for origin in origins}
        self._admitted = 0
        metrics.admitted.set_function(lambda: self._admitted)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, message["headers"] = message["status"], [*message["headers"], *_HEADERS]
            await send(message)

        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        queued = scope["path"].startswith("/api/")
        self._admitted += queued
        try:
            self._check_caller(scope["path"], headers)
            if queued and self._admitted > self._limits.queue:
                raise _Refusal(429, "Busy", "the server's queue is full; try again shortly", {"Retry-After": "1"})
            if queued and scope["method"] == "POST":
                receive = await self._receive_all(scope["path"], headers, receive)
            await self._app(scope, receive, send_with_headers)
        except _Refusal as refusal:
            await refusal.response(scope, receive, send_with_headers)
        finally:
            self._admitted -= queued
            self._metrics.observe(getattr(scope.get("route"), "name", "none"), status, time.perf_counter() - started)
        return None

    def _check_caller(self, path: str, headers: dict[str, str]) -> None:
        host = headers.get("host", "").lower()
        # Without a token, only the name in Host keeps out a web page whose DNS has been pointed at this machine.
        if not self._token and not is_loopback(_without_port(host)):
            raise _Refusal(
                403, "Forbidden", "this server answers only to localhost; give it a token to use other names"
            )
        origin = headers.get("origin", f"http://{host}").lower().partition("://")[2]
        if not origin or (origin != host and origin not in self._origins):
            raise _Refusal(403, "Forbidden", "requests from other sites are refused; open this server's own page")
        if self._token and path not in _PUBLIC and not path.startswith("/page/"):
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode("latin-1"), self._token):
                remedy = "pass the server's token as token=, in CODEMAPS_TOKEN or as a Bearer header"
                raise _Refusal(
                    401, "Unauthorised", f"the token is missing or wrong; {remedy}", {"WWW-Authenticate": "Bearer"}
                )

    async def _receive_all(self, path: str, headers: dict[str, str], receive: Receive) -> Receive:
        limit = self._limits.upload_bytes if path == "/api/uploads" else MAX_JSON_BYTES
        size, chunks, more = 0, [], True
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while max(size, int(headers.get("content-length", 0))) <= limit and more:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise TimeoutError
                    chunks.append(message.get("body", b""))
                    size, more = size + len(chunks[-1]), message.get("more_body", False)
        except TimeoutError:
            raise _Refusal(408, "Timeout", "the request did not arrive in time; send it again") from None
        if more or size > limit:
            raise _Refusal(
                413, "TooLargeError", f"the request is over the limit of {limit:,} bytes; send a smaller one"
            )
        unread = [{"type": "http.request", "body": b"".join(chunks)}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return replay


def _without_port(host: str) -> str:
    name, colon, port = host.rpartition(":")
    return name if colon and port.isdecimal() else host
