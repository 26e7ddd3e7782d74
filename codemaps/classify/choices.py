"""How the arguments of a sweep's methods are read, by a local sweep and by a server's client alike."""

import os
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from codemaps.errors import InputError

Photo = str | os.PathLike | int  # an indexed image's path or id
Class = str | int  # a name or an id
Classes = Iterable[Class] | Class | None  # None is all
Regions = ArrayLike | Iterable[ArrayLike]  # pixel masks, or rows of lexes


def class_columns(sweep: str, known: Mapping[int, str], classes: Classes) -> list[int]:
    """Their positions among the `known` classes."""
    if classes is None:
        return list(range(len(known)))
    columns: dict[Any, int] = {key: column for keys in (known, known.values()) for column, key in enumerate(keys)}
    wanted = list(classes) if isinstance(classes, Iterable) and not isinstance(classes, str) else [classes]
    unknown = [name for name in wanted if not isinstance(name, Hashable) or name not in columns]
    if unknown or not wanted:
        problem = f"the sweep {sweep!r} has no class {unknown[0]!r}" if unknown else "the list of classes is empty"
        some = ", ".join(list(known.values())[:30]) + ", ..." * (len(known) > 30)
        raise InputError(f"{problem}; choose from {some}")
    return [columns[name] for name in wanted]


def stack_regions(regions: Regions, size: tuple[int, int]) -> np.ndarray:
    """(R, height, width) for masks of an image of `size`, and otherwise (R, lexes)."""
    try:
        given = np.asarray(list(regions) if isinstance(regions, Iterator) else regions)
    except ValueError:
        given = np.empty(0)
    if given.dtype.kind not in "biuf" or not given.size or (given.shape[-2:] != size[::-1] and given.ndim > 2):
        raise InputError(f"give one or more masks of shape {size[::-1]}, or regions of shape (R, lexes)")
    return given.reshape(-1, *size[::-1]) if given.shape[-2:] == size[::-1] else np.atleast_2d(given)
