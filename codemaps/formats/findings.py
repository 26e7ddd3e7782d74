"""What exports and pictures take: search hits and sweep results in one plain form."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Instance:
    """One outlined thing."""

    label: str
    score: float
    rle: dict[str, Any]  # COCO RLE at the upright original's size, with `counts` as str


@dataclass(frozen=True)
class Finding:
    """Everything found in one image."""

    id: int
    path: str
    size: tuple[int, int]  # width and height of the upright original
    score: float
    instances: Sequence[Instance]
    # Upright RGB pixels, reduced to at most the given long side. Raises if the photo changed after indexing.
    pixels: Callable[[int | None], np.ndarray]
    page: int = 0
    metadata: Mapping[str, Any] = field(default_factory=dict)
