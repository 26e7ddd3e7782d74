"""What server and client share: hits and errors as they cross the wire."""

import base64
from collections.abc import Callable, Collection, Mapping
from typing import Any, NoReturn

import numpy as np

from codemaps.errors import CodemapsError, ImageError, InputError, NotFoundError, StoreError
from codemaps.formats.findings import Finding
from codemaps.search.hits import Hit


class NotIndexedError(NotFoundError):
    """The server holds no such image, or not as the client has it. Uploading it would help."""


class TooLargeError(InputError):
    """A request is past one of the server's limits on size."""


class ServerError(CodemapsError):
    """A server cannot be reached, or does not let this client in."""


STATUSES: dict[type[CodemapsError], int] = {
    NotIndexedError: 404,
    NotFoundError: 404,
    TooLargeError: 413,
    ImageError: 422,
    InputError: 422,
    StoreError: 503,
    CodemapsError: 422,
}
_BY_NAME = {kind.__name__: kind for kind in STATUSES}


def refuse_local_only(remote: object, name: str, local_only: Collection[str]) -> NoReturn:
    """The error for an attribute that a client's stand-in lacks."""
    remedy = "; a server does not offer it, so open the store itself with codemaps.open" * (name in local_only)
    raise AttributeError(f"{type(remote).__name__} has no {name!r}{remedy}")


def error_to_json(error: CodemapsError) -> tuple[int, dict[str, str]]:
    kind = next(kind for kind in STATUSES if isinstance(error, kind))
    return STATUSES[kind], {"error": kind.__name__, "detail": str(error)}


def error_from_json(item: Mapping[str, str]) -> CodemapsError:
    return _BY_NAME.get(item["error"], ServerError)(item["detail"])


def hit_to_json(hit: Hit, compact: bool) -> dict[str, Any]:
    """The compact form leaves masks as lex ids on the stored lattice, for the receiver to draw if it needs them."""
    if not (compact and hit.has_lexes):
        return hit.finding().to_json()
    return {
        "id": int(hit.id),
        "path": hit.path,
        "page": hit.page,
        "size": hit.size,
        "score": hit.score,
        "label": hit.label,
        "digest": hit.digest,
        "metadata": hit.metadata,
        "regions": [(float(score), np.asarray(lexes).tolist()) for score, lexes in hit.shapes],
        "lattice": base64.b64encode(hit.lattice).decode(),
    }


def hit_from_json(item: Mapping[str, Any], pixels: Callable[[int | None], np.ndarray]) -> Hit:
    if "lattice" not in item:
        return Hit.from_finding(Finding.from_json(item, pixels))
    width, height = item["size"]
    plain = {name: item[name] for name in ("id", "path", "page", "score", "label", "digest", "metadata")}
    shapes = [(score, np.array(lexes, np.intp)) for score, lexes in item["regions"]]
    return Hit(size=(width, height), shapes=shapes, lattice=base64.b64decode(item["lattice"]), pixels=pixels, **plain)
