"""Explicit feature maps psi, with psi(x).psi(y) = k(x, y), for kernel pooling (eq. 13 of the Codemaps paper).

Hellinger's map is exact. Chi-squared and intersection sample the kernel's spectrum, after Vedaldi and Zisserman,
"Efficient additive kernels via explicit feature maps", PAMI 2012.
"""

from functools import cache

import numpy as np

from codemaps.core.kernel import kernel

# k(x, y) = sqrt(x y) * signature(log(y / x)), and the spacing of the frequencies that stand in for the signature.
_SIGNATURES = {
    "chi2": (lambda ratio: 1 / np.cosh(ratio / 2), 0.5),
    "intersection": (lambda ratio: np.exp(-np.abs(ratio) / 2), 1.2),
}
_FREQUENCIES = 3
HISTOGRAM_KERNELS = tuple(_SIGNATURES)
KERNELS = ("linear", "hellinger", *HISTOGRAM_KERNELS)


def expansion(name: str) -> int:
    """How many values the map makes of one."""
    return 2 * _FREQUENCIES + 1 if name in _SIGNATURES else 1


def feature_map(values: np.ndarray, name: str) -> np.ndarray:
    """Map C-contiguous float32 `values`, in place where it can. The last axis grows by `expansion(name)`."""
    if name == "hellinger":
        _signed_root(values.reshape(-1))
    elif name in _SIGNATURES:
        mapped = _sample_spectrum(values.reshape(-1), _amplitudes(name), _SIGNATURES[name][1])
        return mapped.reshape(*values.shape[:-1], -1)
    return values


@cache
def _amplitudes(name: str) -> np.ndarray:
    """Roots of the cosine series of the signature over one period, scaled so that k(x, x) = x exactly."""
    signature, spacing = _SIGNATURES[name]
    ratios = np.linspace(-np.pi / spacing, np.pi / spacing, 1000, endpoint=False)
    series = np.cos(np.arange(_FREQUENCIES + 1)[:, None] * spacing * ratios) @ signature(ratios)
    series[1:] *= 2
    return np.sqrt(series / series.sum())


@kernel
def _signed_root(values: np.ndarray) -> None:
    for at in range(len(values)):
        values[at] = np.copysign(np.sqrt(abs(values[at])), values[at])


@kernel
def _sample_spectrum(values: np.ndarray, amplitudes: np.ndarray, spacing: float) -> np.ndarray:
    mapped = np.zeros((len(values), 2 * len(amplitudes) - 1), np.float32)
    for at in np.flatnonzero(values):
        root, phase = np.sqrt(values[at]), spacing * np.log(values[at])
        mapped[at, 0] = root * amplitudes[0]
        for frequency in range(1, len(amplitudes)):
            mapped[at, 2 * frequency - 1] = root * amplitudes[frequency] * np.cos(frequency * phase)
            mapped[at, 2 * frequency] = root * amplitudes[frequency] * np.sin(frequency * phase)
    return mapped
