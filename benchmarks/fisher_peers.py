"""The stages of a Fisher pipeline as VLFeat, scikit-image and OpenCV offer them. VLFeat is Debian's libvlfeat1."""

import ctypes
from ctypes import POINTER, c_double, c_float, c_int, c_size_t, c_void_p
from ctypes.util import find_library
from functools import cache

import cv2
import numpy as np
from skimage.feature import fisher_vector
from skimage.segmentation import slic
from sklearn.mixture import GaussianMixture

from codemaps.encoders.cells import CELL
from codemaps.encoders.codebook import Codebook

_VL_FLOAT = 1
_SLIC_ITERATIONS = 6  # as many as ours; scikit-image's default is 10


class _DsiftGeometry(ctypes.Structure):
    _fields_ = tuple((name, c_int) for name in ("numBinT", "numBinX", "numBinY", "binSizeX", "binSizeY"))


class _DsiftFilter(ctypes.Structure):
    """The head of VlDsiftFilter, whose accessors are inline and so not in the library."""

    _fields_ = (
        ("size_step_and_bounds", c_int * 8),
        ("geometry", _DsiftGeometry),
        ("useFlatWindow", c_int),
        ("windowSize", c_double),
        ("numFrames", c_int),
        ("descrSize", c_int),
        ("frames", c_void_p),
        ("descrs", POINTER(c_float)),
    )


@cache
def _vlfeat() -> ctypes.CDLL:
    name = find_library("vl")
    if name is None:
        raise SystemExit("VLFeat is missing; install it with `apt-get install libvlfeat1`")
    library = ctypes.CDLL(name)
    library.vl_dsift_new_basic.restype = POINTER(_DsiftFilter)
    library.vl_set_num_threads(c_size_t(1))
    return library


def _address(array: np.ndarray) -> c_void_p:
    return c_void_p(array.ctypes.data)


def skimage_lattice(image: np.ndarray, lexes: int) -> np.ndarray:
    return slic(image.astype(np.float32) / 255, lexes, max_num_iter=_SLIC_ITERATIONS, start_label=0)


def vlfeat_lattice(image: np.ndarray, lexes: int) -> np.ndarray:
    height, width = image.shape[:2]
    planes = np.ascontiguousarray(cv2.cvtColor(image, cv2.COLOR_RGB2LAB).transpose(2, 0, 1), np.float32)
    labels, step = np.empty((height, width), np.uint32), round((height * width / lexes) ** 0.5)
    sizes = map(c_size_t, (width, height, 3, step))
    _vlfeat().vl_slic_segment(_address(labels), _address(planes), *sizes, c_float(1000), c_size_t(step**2 // 4))
    return labels


def pyramid(image: np.ndarray, scales: int) -> list[np.ndarray]:
    """The reduced images that Codemaps describes, so that both sides have the same patches."""
    sizes = ([CELL * round(n / CELL / 2 ** (scale / 2)) for n in image.shape[1::-1]] for scale in range(scales))
    return [cv2.resize(image, size) for size in sizes]


def at_patches(labels: np.ndarray, levels: list[np.ndarray], step: int = 1) -> np.ndarray:
    """What a map holds at each patch."""
    sizes = ((level.shape[1] // CELL, level.shape[0] // CELL) for level in levels)
    maps = (cv2.resize(labels.astype(np.uint16), size, interpolation=cv2.INTER_NEAREST_EXACT) for size in sizes)
    return np.concatenate([each[::step, ::step].ravel() for each in maps])


def vlfeat_sift(levels: list[np.ndarray], step: int = 1) -> np.ndarray:
    """Dense RootSIFT with the flat window, which is VLFeat's fast mode."""
    library, found = _vlfeat(), []
    for level in levels:
        grey = cv2.copyMakeBorder(cv2.cvtColor(level, cv2.COLOR_RGB2GRAY), *[CELL + 1] * 4, cv2.BORDER_REPLICATE)
        grey = grey.astype(np.float32)
        sift = library.vl_dsift_new_basic(grey.shape[1], grey.shape[0], CELL * step, CELL)
        sift.contents.useFlatWindow = 1
        library.vl_dsift_process(sift, _address(grey))
        found.append(np.sqrt(np.ctypeslib.as_array(sift.contents.descrs, (sift.contents.numFrames, 128))))
        library.vl_dsift_delete(sift)
    return np.concatenate(found)


def opencv_sift(levels: list[np.ndarray], step: int = 1) -> np.ndarray:
    sift, found = cv2.SIFT.create(nOctaveLayers=1), []
    for level in levels:
        ys, xs = (range(CELL // 2, length, CELL * step) for length in level.shape[:2])
        points = [cv2.KeyPoint(x, y, CELL / 1.5, 0) for y in ys for x in xs]
        found.append(np.sqrt(sift.compute(cv2.cvtColor(level, cv2.COLOR_RGB2GRAY), points)[1] / 512))
    return np.concatenate(found)


def opencv_colour(levels: list[np.ndarray], span: int, step: int = 1) -> np.ndarray:
    found = []
    for level in levels:
        values, size = level.astype(np.float32) / 255, (level.shape[1] // CELL, level.shape[0] // CELL)
        means, squares = (cv2.resize(each, size, interpolation=cv2.INTER_AREA) for each in (values, values**2))
        cells = np.dstack([means, np.sqrt(np.maximum(squares - means**2, 0))])
        cells = np.pad(cells, ((span // 2 - 1, span // 2),) * 2 + ((0, 0),), "edge")
        windows = np.lib.stride_tricks.sliding_window_view(cells, (span, span, 6))[::step, ::step]
        found.append(windows.reshape(-1, 6 * span**2))
    return np.concatenate(found)


def fit_book(descriptors: np.ndarray, dims: int, gaussians: int) -> Codebook:
    """A peer gets a mixture fitted on its own descriptors, so that its posteriors are as sparse as they should be."""
    sample = descriptors[:: len(descriptors) // 10_000 + 1]
    return Codebook.fit(sample, dims, gaussians, spherical=False, mirror=None, seed=0)


def reduce(descriptors: np.ndarray, book: Codebook) -> np.ndarray:
    return descriptors @ book.basis - book.centre @ book.basis


def vlfeat_fisher(points: np.ndarray, book: Codebook) -> np.ndarray:
    (words, dims), encoding = book.means.shape, np.empty(2 * book.means.size, np.float32)
    mixture = _address(book.means), c_size_t(dims), c_size_t(words), _address(book.variances), _address(book.weights)
    _vlfeat().vl_fisher_encode(_address(encoding), _VL_FLOAT, *mixture, _address(points), c_size_t(len(points)), 0)
    return encoding


def skimage_fisher(points: np.ndarray, book: Codebook) -> np.ndarray:
    return fisher_vector(points, sklearn_mixture(book))[len(book.weights) :]


@cache
def sklearn_mixture(book: Codebook) -> GaussianMixture:
    mixture = GaussianMixture(len(book.weights), covariance_type="diag")
    mixture.weights_, mixture.means_, mixture.covariances_ = book.weights, book.means, book.variances
    mixture.precisions_cholesky_ = book.precisions
    return mixture
