"""The one way that hot loops are compiled."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from xxhash import xxh3_64_hexdigest

# Every fast-math flag but those that assume away NaN and infinity, which kernels use as sentinels.
_FASTMATH = {"reassoc", "contract", "arcp", "nsz", "afn"}
# numba renews a cached kernel when its own file changes, but not when one in `core` that it calls does. It names its
# cache files after the kernels, so this goes into their names.
_EDITION = xxh3_64_hexdigest(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))[:8]


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile serially and without the GIL: parallelism is Dask's, and numba's own aborts under threads."""
    function.__qualname__ += f"_{_EDITION}"
    return numba.njit(nogil=True, cache=True, fastmath=_FASTMATH, error_model="numpy")(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a step of other kernels that takes less time than a call, which counts references to every array."""
    return numba.njit(inline="always")(function)
