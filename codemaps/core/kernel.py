"""The one way that hot loops are compiled."""

from collections.abc import Callable
from typing import Any

import numba

# Every fast-math flag but those that assume away NaN and infinity, which kernels use as sentinels.
_FASTMATH = {"reassoc", "contract", "arcp", "nsz", "afn"}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile serially and without the GIL: parallelism is Dask's, and numba's own aborts under threads."""
    return numba.njit(nogil=True, cache=True, fastmath=_FASTMATH, error_model="numpy")(function)
