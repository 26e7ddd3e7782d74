"""Running the application on a port."""

import re
import socket
import warnings
from collections.abc import Callable, Collection
from contextlib import suppress

import numpy as np
import uvicorn
from threadpoolctl import threadpool_limits

from codemaps.errors import CodemapsError, InputError
from codemaps.index import Index
from codemaps.search.query import Query
from codemaps.server.app import create_app
from codemaps.server.guard import is_loopback
from codemaps.server.limits import Limits

MIN_TOKEN_LENGTH = 12


def listen(host: str, port: int, token: str | None) -> socket.socket:
    """Bind first, so that a mistake is reported before the model has loaded."""
    if not token and not is_loopback(host):
        raise InputError(f"serving on {host!r} lets other machines in, so it needs a token; set CODEMAPS_TOKEN")
    if token and not re.fullmatch(rf"[!-~]{{{MIN_TOKEN_LENGTH},}}", token):
        raise InputError(
            f"a token needs {MIN_TOKEN_LENGTH} or more ASCII characters and no spaces; choose a random one"
        )
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {host} port {port} ({error}); choose another with --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio leaves it off on a socket it is given
    return listener


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{host}:{port}"


def make_server(
    index: Index, token: str | None = None, limits: Limits | None = None, origins: Collection[str] = ()
) -> uvicorn.Server:
    app = create_app(index, token, limits, origins)
    quiet = {"log_level": "warning", "access_log": False, "server_header": False, "proxy_headers": False}
    return uvicorn.Server(uvicorn.Config(app, ws="none", timeout_keep_alive=75, timeout_graceful_shutdown=5, **quiet))  # type: ignore[arg-type]


def run(
    index: Index,
    listener: socket.socket,
    ready: Callable[[str], None],
    tell: Callable[[str], None],
    token: str | None = None,
    limits: Limits | None = None,
    origins: Collection[str] = (),
) -> None:
    """Serve until interrupted. `ready` gets the address, and `tell` any warning."""
    server = make_server(index, token, limits, origins)
    _warm_up(index, tell)
    ready(address(listener))
    # Requests run side by side, so each keeps to one thread of BLAS and faiss.
    with threadpool_limits(1), suppress(KeyboardInterrupt):
        server.run([listener])


def _warm_up(index: Index, tell: Callable[[str], None]) -> None:
    """Load the seed index, the compiled kernels and the model, so that the first user waits for none of them."""
    ids = index.collection.snapshot.ids()
    if not len(ids):
        return
    width, height = index.collection.snapshot.info(ids[0]).size
    marks = ({"point": (0, 0)}, {"box": (0, 0, width / 2, height / 2)}, {"polygon": (0, 0, width, 0, 0, height)})
    with warnings.catch_warnings(action="ignore"):
        for mark in marks:
            with suppress(InputError):  # an image may be too small to mark
                for hit in index.search(Query(int(ids[0]), **mark), include_query=True, k=2):
                    hit.finding().to_json()
    for sweep in index.sweeps.values():
        with suppress(CodemapsError):
            sweep.top(next(iter(sweep.classes)), k=1)
    try:
        index.collection.encode(np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8))
    except CodemapsError as error:
        tell(f"Uploaded photos cannot be searched: {error}")
