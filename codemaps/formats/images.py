"""The one image reader: indexing, queries, training and the server all see the same upright sRGB pixels."""

import io
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import IO, Any

import numpy as np
import pi_heif
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE, TILEWIDTH, TiffImageFile

from codemaps.errors import CodemapsError, ImageError, NotFoundError
from codemaps.formats.colours import DEEP_MODES, flatten, to_eight_bits, to_srgb
from codemaps.formats.resampling import BAND_PIXELS, resample

ImageLike = str | os.PathLike | bytes | np.ndarray | Image.Image
Size = tuple[int, int]

MAX_PIXELS = 250_000_000
MAX_PAGES = 10_000
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".tif", ".tiff", ".btf", ".bmp", ".gif"}
    | {".heic", ".heif", ".hif", ".jp2", ".pbm", ".pgm", ".ppm"}
)

# Naming the decoders keeps Pillow from handing a disguised file to one that starts a program, as EPS does.
_DECODERS = ("JPEG", "PNG", "TIFF", "GIF", "BMP", "PPM", "WEBP", "AVIF", "HEIF", "JPEG2000")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pi_heif.register_heif_opener()


@dataclass(frozen=True, eq=False)
class Photo:
    pixels: np.ndarray  # (h, w, 3) uint8, upright, possibly reduced
    size: Size  # width and height of the upright original
    orientation: int = 1  # the EXIF orientation of the file


def read_image(
    image: ImageLike,
    *,
    max_side: int | Callable[[Size], int] | None = None,
    page: int = 0,
    max_pixels: int = MAX_PIXELS,
) -> Photo:
    """Decode `image`, reduced so that its long side is at most `max_side`. It is never enlarged."""
    with open_image(image, page, max_pixels) as opened:
        size, orientation = _upright_header(opened)
        side = max_side(size) if callable(max_side) else max_side
        turn = _pending_orientation(opened)
        target = turned_size(reduced_size(size, side), turn)
        extent: tuple[float, ...] = (0, 0, *opened.size)
        if opened is not image and opened.format in ("JPEG", "MPO") and (drafted := opened.draft(None, target)):
            extent = drafted[1]
        reduced = _reduce(_eight_bit(opened, opened is not image), extent, target)
        shown = to_srgb(reduced, opened.info.get("icc_profile"))
        return Photo(np.array(shown.transpose(_TURNS[turn]) if turn > 1 else shown), size, orientation)


def read_header(image: ImageLike, page: int = 0) -> tuple[Size, int]:
    """The upright size and the EXIF orientation, without decoding."""
    with open_image(image, page, None) as opened:
        return _upright_header(opened)


def image_pages(data: bytes) -> list[int]:
    """The pages to index: those of a TIFF but for its pyramid levels and masks, and otherwise just the first."""
    if not data.startswith((b"II", b"MM")):
        return [0]
    with open_image(data, 0, None) as tiff:
        if not isinstance(tiff, TiffImageFile):
            return [0]
        pages, previous = [], (0, 0)
        for page in count():
            try:
                tiff.seek(page)
            except EOFError:
                break
            if page == MAX_PAGES:
                raise ImageError(f"the TIFF has more than {MAX_PAGES:,} pages; split it")
            if not _is_auxiliary(tiff, previous):
                pages.append(page)
            previous = tiff.size
        return pages or [0]


def reduced_size(size: Size, max_side: int | None) -> Size:
    scale = 1.0 if max_side is None else min(1.0, max_side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def turned_size(size: Size, orientation: int) -> Size:
    """The stored size for an upright one, and the other way round."""
    return (size[1], size[0]) if orientation > 4 else size


def turn_upright(array: np.ndarray, orientation: int) -> np.ndarray:
    """Turn a mask or label map from a photo's stored orientation to its upright one."""
    if orientation > 4:
        array = array.swapaxes(0, 1)
    rows, columns = (-1 if orientation in flipped else 1 for flipped in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return np.ascontiguousarray(array[::rows, ::columns])


def exif_orientation(image: Image.Image) -> int:
    # PngImageFile.getexif() would decode the whole file to look for a chunk that belongs before the pixels.
    value = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    return value if isinstance(value, int) and value in _TURNS else 1


@contextmanager
def open_image(image: ImageLike, page: int = 0, max_pixels: int | None = MAX_PIXELS) -> Iterator[Image.Image]:
    """Open without decoding. Whatever a decoder raises inside the block becomes an ImageError."""
    name = os.fspath(image) if isinstance(image, str | os.PathLike) else "the image"
    try:
        with ExitStack() as stack:
            stack.enter_context(_pillow_limit_lifted())
            if isinstance(image, Image.Image | np.ndarray):
                opened = image if isinstance(image, Image.Image) else _from_array(image)
            else:
                opened = _identify(stack.enter_context(_stream(image)), name)
            if page:
                opened.seek(page)
            if not opened.width * opened.height:
                raise ImageError(f"{name} has no pixels")
            if max_pixels is not None and opened.width * opened.height > max_pixels:
                raise ImageError(
                    f"{name} is {opened.width}x{opened.height}, past the limit of {max_pixels:,} pixels; "
                    "reduce it or raise max_pixels"
                )
            yield opened
    except (CodemapsError, MemoryError):
        raise
    except Exception as error:  # decoders raise anything from SyntaxError to struct.error on damaged files
        where = f"page {page} of {name}" if page else name
        raise ImageError(f"{where} cannot be decoded ({error}); replace it with an intact copy") from error


def _stream(image: str | os.PathLike | bytes) -> IO[bytes]:
    if isinstance(image, bytes):
        return io.BytesIO(image)
    if not isinstance(image, str | os.PathLike):
        raise ImageError(f"an image must be a path, URL, bytes, array or PIL image, not {type(image).__name__}")
    if isinstance(image, str) and "://" in image:
        from codemaps.formats.locations import read_bytes

        return io.BytesIO(read_bytes(image))
    try:
        return Path(image).expanduser().open("rb")
    except FileNotFoundError:
        raise NotFoundError(f"there is no file {os.fspath(image)}; check the path") from None


def _identify(stream: IO[bytes], name: str) -> Image.Image:
    try:
        return Image.open(stream, formats=_DECODERS)
    except UnidentifiedImageError:
        stream.seek(0)
        head = stream.read(64)
        kind = "an empty file" if not head else "HTML or XML" if head.lstrip()[:1] == b"<" else "damaged or unknown"
        raise ImageError(f"{name} is {kind}, not a readable image; replace it with a JPEG, PNG or the like") from None


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim not in (2, 3) or array.shape[2:] > (4,) or array.dtype.kind not in "buif" or not array.size:
        raise ImageError(f"an image array must be (height, width[, 1-4 channels]), not {array.dtype} {array.shape}")
    return Image.fromarray(to_eight_bits(array))


def _upright_header(image: Image.Image) -> tuple[Size, int]:
    # The TIFF and HEIF decoders turn the pixels themselves.
    orientation = image.info.get("original_orientation") or exif_orientation(image)
    return turned_size(image.size, _pending_orientation(image)), orientation


def _pending_orientation(image: Image.Image) -> int:
    return 1 if image.format in ("TIFF", "HEIF") else exif_orientation(image)


def _eight_bit(image: Image.Image, from_file: bool) -> Image.Image:
    if image.mode in DEEP_MODES:
        values = np.asarray(image)
        grey = Image.fromarray(to_eight_bits(values))
        if isinstance(hidden := image.info.get("transparency"), int):
            grey.putalpha(Image.fromarray(values != hidden))
        return grey
    if from_file and _has_deep_colour(image) and (deep := _decode_deep_colour(image)) is not None:
        return deep
    return image


def _has_deep_colour(image: Any) -> bool:
    if image.mode != "RGB" or image.has_transparency_data:
        return False
    if image.format == "TIFF":
        return 16 in image.tag_v2.get(BITSPERSAMPLE, ())
    return image.format == "PNG" and ";16" in image.tile[0].args


def _decode_deep_colour(image: Any) -> Image.Image | None:
    """Pillow keeps only the high byte of 16-bit colour, which leaves 12-bit data nearly black."""
    import cv2

    image.fp.seek(0)
    data, page = np.frombuffer(image.fp.read(), np.uint8), image.tell()
    decoded, pages = cv2.imdecodemulti(data, cv2.IMREAD_UNCHANGED, range=(page, page + 1))
    if not decoded or pages[0].shape != (image.height, image.width, 3):
        return None
    return Image.fromarray(to_eight_bits(pages[0])[..., ::-1])


def _reduce(image: Image.Image, extent: tuple[float, ...], target: Size) -> Image.Image:
    """Flatten, and resample the `extent` of `image` to `target`."""
    image.load()
    factor = min(image.width // target[0], image.height // target[1]) // 2
    if factor < 2:
        flat = flatten(image)
    else:
        rows = max(1, BAND_PIXELS // (image.width * factor)) * factor
        bands = [
            flatten(image.crop((0, top, image.width, min(top + rows, image.height)))).reduce(factor)
            for top in range(0, image.height, rows)
        ]
        flat = Image.new(bands[0].mode, (bands[0].width, sum(band.height for band in bands)))
        for number, band in enumerate(bands):
            flat.paste(band, (0, number * rows // factor))
        extent = tuple(edge / factor for edge in extent)
    return flat if flat.size == target else resample(flat, extent[2:], target)


def _is_auxiliary(tiff: TiffImageFile, previous: Size) -> bool:
    """Flagged as a reduced copy or a mask, or, as slide scanners write levels, tiled and a fraction of the last."""
    reduced_or_mask = 0b101
    if tiff.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & reduced_or_mask:
        return True
    return TILEWIDTH in tiff.tag_v2 and any(
        all(abs(before / ratio - now) < 1 for before, now in zip(previous, tiff.size, strict=True)) for ratio in (2, 4)
    )


_limit_lock = threading.Lock()
_saved_limits: list[int | None] = []


@contextmanager
def _pillow_limit_lifted() -> Iterator[None]:
    """Our limit stands in for Pillow's global one, which is put back when the last reader leaves."""
    with _limit_lock:
        _saved_limits.append(Image.MAX_IMAGE_PIXELS)
        Image.MAX_IMAGE_PIXELS = None
    try:
        yield
    finally:
        with _limit_lock:
            Image.MAX_IMAGE_PIXELS = _saved_limits.pop()
