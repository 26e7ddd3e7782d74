"""From any of Pillow's modes to the 8-bit sRGB that a viewer shows."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

DEEP_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")
_SENSOR_MAXIMA = (255, 1023, 4095, 16383, 65535)
_BAND = 1 << 22


def to_eight_bits(values: np.ndarray) -> np.ndarray:
    """Scale samples of any type to uint8, by the range that the data was evidently recorded in."""
    if values.dtype == np.uint8:
        return values
    low, high = _recorded_range(values)
    scaled = np.empty(values.shape, np.uint8)
    step = max(1, _BAND // values[0].size)
    for top in range(0, len(values), step):  # in bands, so that a scan is never held as floats
        band = (values[top : top + step].astype(np.float64) - low) * (255 / (high - low))
        scaled[top : top + step] = np.nan_to_num(band).clip(0, 255).round()
    return scaled


def _recorded_range(values: np.ndarray) -> tuple[float, float]:
    is_float = values.dtype.kind == "f"
    known = values[np.isfinite(values)] if is_float else values
    low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 0.0)
    if low >= 0:
        for maximum in (1, *_SENSOR_MAXIMA) if values.dtype.kind in "fb" else _SENSOR_MAXIMA:
            if high <= maximum:
                return 0, maximum
    return low, high if high > low else low + 1


def flatten(image: Image.Image) -> Image.Image:
    """An L, RGB or CMYK image, with whatever is transparent laid over white."""
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        paper = Image.new("RGB", image.size, "white")
        paper.paste(layer, mask=layer)
        return paper
    if image.mode in ("L", "RGB", "CMYK"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")


def to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """The RGB form of a flattened image, through its ICC profile if it has one."""
    transform = _transform(profile, image.mode) if profile and image.mode != "L" else None
    if transform is not None:
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=8)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "srgb" in (source.profile.profile_description or "").lower():
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ValueError, ImageCms.PyCMSError):
        return None  # viewers also ignore a profile that is broken or meant for another mode
