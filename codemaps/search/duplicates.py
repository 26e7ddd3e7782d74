"""Telling which images nearly duplicate one already among the hits."""

import numpy as np

from codemaps.collection import Collection
from codemaps.core.units import unit

_SAME = 0.95  # the cosine between whole images


class DuplicateFilter:
    def __init__(self, collection: Collection) -> None:
        self._snapshot = collection.snapshot
        self._seen = np.empty((0, 0), np.float32)
        self._count = 0

    def admit(self, image_id: int) -> bool:
        """Whether the image differs from all that were admitted before."""
        look = unit(self._snapshot.read([image_id]).encodings(0).sum(axis=0))
        if self._count and (self._seen[: self._count] @ look).max() >= _SAME:
            return False
        if self._count == len(self._seen):
            self._seen = np.resize(self._seen, (2 * self._count + 16, len(look)))
        self._seen[self._count] = look
        self._count += 1
        return True
