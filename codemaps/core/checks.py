"""Checks of settings and arguments, with one wording for their errors."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from codemaps.errors import InputError


def checked_integer(name: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} is {value!r}; choose a whole number from {low:,} to {high:,}")
    return int(value)  # NumPy's numbers are not JSON


def checked_number(name: str, value: Any, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise InputError(f"{name} is {value!r}; choose a number from {low:g} to {high:g}")
    return float(value)


def checked_choice(name: str, value: Any, choices: Collection[Any]) -> Any:
    for choice in choices:
        if np.ndim(value) == 0 and choice == value:
            return choice
    raise InputError(f"{name} is {value!r}; choose from {', '.join(map(str, choices))}")


def checked_rgb(image: np.ndarray) -> np.ndarray:
    """Kernels check no bounds, so an array of another layout must not reach them."""
    if image.ndim != 3 or image.shape[2] != 3 or image.dtype != np.uint8 or not image.size:
        raise InputError(f"an image is {image.dtype} of shape {image.shape}; give (height, width, 3) uint8 RGB")
    return np.ascontiguousarray(image)
