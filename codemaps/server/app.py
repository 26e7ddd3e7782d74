"""The ASGI application: the API, the page, health and metrics, behind the guard."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from importlib.resources import files
from typing import Any

from anyio import to_thread
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

import codemaps
from codemaps.errors import CodemapsError, InputError, NotFoundError, StoreError
from codemaps.index import Index
from codemaps.server import routes, schemas
from codemaps.server.guard import Guard
from codemaps.server.limits import Limits
from codemaps.server.metrics import Metrics
from codemaps.server.photos import Photos
from codemaps.server.wire import error_to_json

# Not from `mimetypes`, which on Windows may call a script text/plain.
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"model": schemas.Problem} for status in (400, 401, 403, 404, 413, 422, 429, 503)
}


def create_app(
    index: Index, token: str | None = None, limits: Limits | None = None, origins: Collection[str] = ()
) -> FastAPI:
    """`origins` are the host[:port] names under which a proxy that rewrites Host shows the page."""
    limits = limits or Limits()
    metrics, photos = Metrics(), Photos(limits)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        to_thread.current_default_thread_limiter().total_tokens = limits.threads
        yield

    app = FastAPI(title="Codemaps", version=codemaps.__version__, docs_url=None, redoc_url=None, lifespan=lifespan)
    api = APIRouter(prefix="/api", responses=_PROBLEMS)
    routes.search_routes(api, index, photos)
    routes.image_routes(api, index, photos)
    routes.upload_routes(api, index, photos)
    routes.sweep_routes(api, index)
    app.include_router(api)
    _add_monitoring(app, index, metrics)
    _add_page(app)
    for kind in (CodemapsError, OSError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _problem)
    app.add_middleware(Guard, token=token, origins=origins, limits=limits, metrics=metrics)
    return app


def _add_monitoring(app: FastAPI, index: Index, metrics: Metrics) -> None:
    """These keep off the searches' threads, so that they answer under load."""

    def look() -> None:
        snapshot = index.collection.snapshot
        metrics.images.set(len(snapshot))
        metrics.commit.set(snapshot.number)

    @app.get("/health")
    async def health() -> Response:
        """200 while the store can be read, and 503 otherwise. It needs no token."""
        try:
            await asyncio.to_thread(look)
        except (CodemapsError, OSError):
            return routes.json_response({"status": "the store cannot be read"}, 503)
        return routes.json_response({"status": "ok"})

    @app.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        """Prometheus metrics."""
        await health()
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)


def _add_page(app: FastAPI) -> None:
    contents = {file.name: file.read_bytes() for file in (files("codemaps.server") / "page").iterdir()}
    homes = {"/": "index.html", "/docs": "docs.html"} | {f"/page/{name}": name for name in contents}

    async def page(request: Request) -> Response:
        name = homes[request.scope["path"]]
        return Response(contents[name], headers={"Cache-Control": "no-cache"}, media_type=_TYPES[name.split(".")[-1]])

    for path in homes:
        app.add_api_route(path, page, include_in_schema=False)


async def _problem(_: Request, error: Exception) -> Response:
    """Every failure as one line. FastAPI's own answers would echo the whole input."""
    if isinstance(error, HTTPException):
        kind = NotFoundError if error.status_code == 404 else InputError
        response = routes.json_response({"error": kind.__name__, "detail": error.detail}, error.status_code)
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][1:] or first["loc"]))
        error = InputError(f"{place[:200]}: {first['msg']}; see /docs on the server")
    status, body = error_to_json(error if isinstance(error, CodemapsError) else StoreError(str(error)))
    return routes.json_response(body, status)
