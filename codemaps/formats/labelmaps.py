"""Images whose pixels are ids, and fitting anything drawn on a photo to that photo."""

from pathlib import Path

import numpy as np
from PIL import Image

from codemaps.errors import InputError
from codemaps.formats.images import ImageLike, Size, exif_orientation, open_image, turn_upright, turned_size

VOID = 255  # "unlabelled" in an 8-bit label map
MAX_ID = 65_535  # and in a 16-bit one


def voc_palette() -> np.ndarray:
    """(256, 3) uint8: PASCAL VOC's colours, which deal an id's bits out to the top bits of red, green and blue."""
    ids = np.arange(256)[:, None]
    return np.sum([(ids >> (3 * turn + np.arange(3)) & 1) << (7 - turn) for turn in range(3)], 0).astype(np.uint8)


def read_raw(image: ImageLike) -> tuple[np.ndarray, np.ndarray | None, bool]:
    """The upright samples as stored, the (256, 4) RGBA palette if they index one, and whether the file is lossy."""
    if isinstance(image, str | Path) and Path(image).suffix.lower() == ".npy":
        try:
            image = np.load(image, allow_pickle=False)
        except (ValueError, EOFError):
            raise InputError(f"{image} is not a plain NumPy array; save it again with numpy.save") from None
    if isinstance(image, np.ndarray):
        return image, None, False
    with open_image(image) as opened:
        opened.load()
        palette = None
        if opened.mode == "P":
            swatch = opened.crop((0, 0, 256, 1))
            swatch.putdata(range(256))
            palette = np.asarray(swatch.convert("RGBA"))[0]
        samples = np.asarray(opened.convert("RGBA") if opened.mode in ("CMYK", "YCbCr", "PA") else opened)
        if samples.dtype == bool:
            samples = samples.view(np.uint8) != 0  # Pillow stores True as 255
        return turn_upright(samples, exif_orientation(opened)), palette, opened.format in ("JPEG", "MPO")


def read_label_map(image: ImageLike, colours: dict[tuple[int, ...], int] | None = None) -> np.ndarray:
    """The ids of a palette, grey or 16-bit image, or of a coloured one by `colours` or else VOC's palette."""
    samples, _, lossy = read_raw(image)
    name = image if isinstance(image, str | Path) else "the label map"
    if lossy:
        raise InputError(f"{name} is a JPEG, which blurs class ids; save label maps as PNG")
    if samples.ndim == 3 and (samples.shape[2] < 3 or is_grey(samples)):
        samples = samples[..., 0]
    if samples.ndim == 3:
        found, places = np.unique(pack_colours(samples), return_inverse=True)
        known = colours or {tuple(colour): id for id, colour in enumerate(voc_palette().tolist())}
        triples = [(code >> 16, code >> 8 & 255, code & 255) for code in found.tolist()]
        if strange := [colour for colour in triples if colour not in known]:
            raise InputError(f"{name} uses the colour {strange[0]}, which no class has; list it in labelmap.txt")
        return np.array([known[colour] for colour in triples])[places].reshape(samples.shape[:2])
    if samples.ndim != 2 or samples.dtype.kind not in "biu":
        raise InputError(f"{name} is {samples.dtype} of shape {samples.shape}; a label map holds one integer a pixel")
    return samples


def label_map_image(ids: np.ndarray) -> Image.Image:
    """A palette image, or a 16-bit one where the ids need it."""
    if ids.max() > MAX_ID:
        raise InputError(f"the class id {ids.max():,} does not fit a label map; number the classes up to {MAX_ID:,}")
    if ids.max() > VOID:
        return Image.fromarray(ids.astype(np.uint16))
    image = Image.fromarray(ids.astype(np.uint8))
    image.putpalette(voc_palette().tobytes())
    return image


def is_grey(samples: np.ndarray) -> bool:
    return bool((samples[..., 1:3] == samples[..., :1]).all())


def pack_colours(samples: np.ndarray) -> np.ndarray:
    return samples[..., 0].astype(np.int32) << 16 | samples[..., 1].astype(np.int32) << 8 | samples[..., 2]


def drawn_orientation(drawn: Size, size: Size, orientation: int, what: str) -> int:
    """The turn that takes something drawn at size `drawn` onto a photo of upright `size`."""
    if tuple(drawn) == tuple(size):
        return 1
    if tuple(drawn) == turned_size(size, orientation):
        return orientation
    raise InputError(
        f"{what} is {drawn[0]}x{drawn[1]} but the image is {size[0]}x{size[1]}; draw it on this image at full size"
    )


def fit_to_photo(array: np.ndarray, size: Size, orientation: int, what: str) -> np.ndarray:
    return turn_upright(array, drawn_orientation((array.shape[1], array.shape[0]), size, orientation, what))
