"""What exports and pictures take: search hits and sweep results in one plain form."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from codemaps.formats.rle import Box, Rle, rle_box, rle_size, union_rle


@dataclass(frozen=True)
class Instance:
    """One outlined thing."""

    label: str
    score: float
    rle: Rle  # at the upright original's size

    @cached_property
    def box(self) -> Box:
        return rle_box(self.rle)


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
    tags: Mapping[str, float] = field(default_factory=dict)  # a sweep's image score for each class

    @cached_property
    def rle(self) -> Rle:
        """The union of the instances."""
        return union_rle([instance.rle for instance in self.instances], self.size)

    @property
    def box(self) -> Box:
        boxes = [instance.box for instance in self.instances if instance.box[2]] or [(0, 0, 0, 0)]
        lefts, tops, rights, bottoms = zip(*boxes, strict=True)
        return min(lefts), min(tops), max(rights), max(bottoms)

    def to_json(self) -> dict[str, Any]:
        """One line of `--jsonl`, and a hit as the server sends it."""
        return {
            "path": self.path,
            "score": float(self.score),
            "box": list(self.box),
            "mask": self.rle,
            "id": int(self.id),
            "page": int(self.page),
            "segments": [
                {"label": item.label, "score": float(item.score), "box": list(item.box), "mask": item.rle}
                for item in self.instances
            ],
            "metadata": dict(self.metadata),
        } | ({"tags": {name: float(score) for name, score in self.tags.items()}} if self.tags else {})

    @classmethod
    def from_json(cls, item: Mapping[str, Any], pixels: Callable[[int | None], np.ndarray]) -> "Finding":
        instances = [
            Instance(str(segment.get("label", "match")), float(segment["score"]), segment["mask"])
            for segment in item.get("segments", [item])
        ]
        return cls(
            int(item["id"]),
            str(item["path"]),
            rle_size(item["mask"]),
            float(item["score"]),
            instances,
            pixels,
            int(item.get("page", 0)),
            dict(item.get("metadata", {})),
            dict(item.get("tags", {})),
        )
