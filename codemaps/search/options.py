"""The keyword arguments of a search, checked once."""

import math
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from codemaps.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Options:
    k: int | None = 10  # None: every match
    min_score: float | None = None
    where: Any = None  # a filter on metadata and path prefix, applied before the shortlist
    exhaustive: bool = False  # grow regions in every image, not only in a shortlist
    shortlist: int | None = None  # how many images to grow regions in; by default it follows k
    complete: bool = True  # False: the greedy regions, as grown
    expand: bool = True  # correct the scores by the collection; False gives plain cosines
    include_query: bool = False  # let the examples' own images be hits
    min_area: float = 0.0  # limits on a segment, as shares of its image
    max_area: float = 1.0
    distinct: bool = False  # drop images that nearly duplicate a better hit's
    snap: bool = False  # refine each mask against its photo's pixels

    @classmethod
    def of(cls, **given: Any) -> "Options":
        known = [field.name for field in fields(cls)]
        if unknown := sorted(given.keys() - known):
            raise InputError(f"a search has no option {unknown[0]!r}; it has {', '.join(known)}")
        return cls(**given)

    def __post_init__(self) -> None:
        for name, count in (("k", self.k), ("shortlist", self.shortlist)):
            if count is not None and (not isinstance(count, Integral) or count < 1):
                raise InputError(f"{name} must be a whole number of at least 1, not {count!r}")
        if self.min_score is not None and not _between(self.min_score, -math.inf, 1):
            raise InputError(f"min_score must be a number of at most 1, the best score, not {self.min_score!r}")
        if not (_between(self.min_area, 0, 1) and _between(self.max_area, self.min_area, 1)):
            raise InputError(
                f"min_area={self.min_area!r} and max_area={self.max_area!r} must be shares of the image, "
                "with 0 <= min_area <= max_area <= 1"
            )

    @property
    def lowest_score(self) -> float:
        return -math.inf if self.min_score is None else self.min_score

    @property
    def limits_area(self) -> bool:
        return self.min_area > 0 or self.max_area < 1

    @property
    def drops_hits(self) -> bool:
        """Whether an image with a good score may still give no hit."""
        return self.limits_area or self.distinct

    def allows_area(self, area: float) -> bool:
        return self.min_area <= min(area, 1) <= self.max_area


def _between(value: Any, low: float, high: float) -> bool:
    return isinstance(value, Real) and low <= float(value) <= high
