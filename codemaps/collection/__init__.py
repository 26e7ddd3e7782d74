"""A store together with its encoder: what indexing, search and training all start from."""

from codemaps.collection.collection import Collection
from codemaps.collection.recipe import Recipe, encode

__all__ = ["Collection", "Recipe", "encode"]
