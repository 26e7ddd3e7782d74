"""Mark an object in one photo and get it back, as masks, from a whole collection."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from codemaps.errors import (
    CodemapsError,
    CorruptionError,
    ExistsError,
    ImageError,
    InputError,
    NotFoundError,
    StaleError,
    StoreError,
)

if TYPE_CHECKING:
    from codemaps.classify.gathering import LabelWarning as LabelWarning
    from codemaps.classify.linear import LinearModel as LinearModel
    from codemaps.classify.model import Model as Model
    from codemaps.classify.model import load_model as load_model
    from codemaps.classify.sweep import Sweep as Sweep
    from codemaps.collection import encode as encode
    from codemaps.core.codemap import Codemap as Codemap
    from codemaps.core.lattice import Lattice as Lattice
    from codemaps.encoders.backbone import BackboneEncoder as BackboneEncoder
    from codemaps.encoders.base import Encoded as Encoded
    from codemaps.encoders.base import Encoder as Encoder
    from codemaps.encoders.dinov2 import Dinov2Encoder as Dinov2Encoder
    from codemaps.encoders.handcrafted import BowEncoder as BowEncoder
    from codemaps.encoders.handcrafted import FisherEncoder as FisherEncoder
    from codemaps.encoders.handcrafted import VladEncoder as VladEncoder
    from codemaps.encoders.tokens import TokenEncoder as TokenEncoder
    from codemaps.encoders.tokens import Tokens as Tokens
    from codemaps.formats.labels import read_labels as read_labels
    from codemaps.formats.masks import read_mask as read_mask
    from codemaps.index import Index as Index
    from codemaps.index import create as create
    from codemaps.index import open as open
    from codemaps.search.examples import SmallQueryWarning as SmallQueryWarning
    from codemaps.search.hits import Hit as Hit
    from codemaps.search.hits import Hits as Hits
    from codemaps.search.hits import Segment as Segment
    from codemaps.search.query import Query as Query
    from codemaps.server.client import connect as connect

__version__ = "0.1.0"

# Names are imported on first use, so that the command line starts without NumPy.
_MODULES = {
    "classify.gathering": ["LabelWarning"],
    "classify.linear": ["LinearModel"],
    "classify.model": ["Model", "load_model"],
    "classify.sweep": ["Sweep"],
    "collection": ["encode"],
    "core.codemap": ["Codemap"],
    "core.lattice": ["Lattice"],
    "encoders.backbone": ["BackboneEncoder"],
    "encoders.base": ["Encoded", "Encoder"],
    "encoders.dinov2": ["Dinov2Encoder"],
    "encoders.handcrafted": ["BowEncoder", "FisherEncoder", "VladEncoder"],
    "encoders.tokens": ["TokenEncoder", "Tokens"],
    "formats.labels": ["read_labels"],
    "formats.masks": ["read_mask"],
    "index": ["Index", "create", "open"],
    "search.examples": ["SmallQueryWarning"],
    "search.hits": ["Hit", "Hits", "Segment"],
    "search.query": ["Query"],
    "server.client": ["connect"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

__all__ = [
    "CodemapsError",
    "CorruptionError",
    "ExistsError",
    "ImageError",
    "InputError",
    "NotFoundError",
    "StaleError",
    "StoreError",
]
__all__ += [name for name in _HOMES if name != "open"]  # a star import must not hide the built-in


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'codemaps' has no attribute {name!r}")
    return getattr(import_module(f"codemaps.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "open"]
