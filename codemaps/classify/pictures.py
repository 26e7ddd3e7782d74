"""Pictures of what a model sees: heat maps, and the best and worst cases of an evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from codemaps.formats.findings import Finding
from codemaps.formats.lettering import lettering, paste_centred
from codemaps.formats.pictures import Palette, contact_sheet
from codemaps.formats.rle import decode_rle

_HEADING = 34


def heat_map(pixels: np.ndarray, chances: np.ndarray) -> Image.Image:
    """The photo in grey, under a map of values from 0 to 1 at any size."""
    photo = Image.fromarray(pixels)
    levels = Image.fromarray(np.rint(chances.clip(0, 1) * 255).astype(np.uint8))
    heat = ImageOps.colorize(levels.resize(photo.size, Image.Resampling.BILINEAR), "#000028", "#fff060", "#d03060")
    return Image.blend(photo.convert("L").convert("RGB"), heat, 0.65)


def titled_sheets(groups: Mapping[str, Sequence[Finding]]) -> Image.Image:
    """A contact sheet under each title, with instances tinted and named."""
    palette = Palette()
    sheets = {
        title: contact_sheet(
            replace(found, instances=[], pixels=partial(_tinted, found, palette)) for found in findings
        )
        for title, findings in groups.items()
    }
    size = max(sheet.width for sheet in sheets.values()), sum(sheet.height + _HEADING for sheet in sheets.values())
    picture, top = Image.new("RGB", size, next(iter(sheets.values())).getpixel((0, 0))), 0
    for title, sheet in sheets.items():
        picture.paste("white", (11, top + 9), lettering(title, 18))
        picture.paste(sheet, (0, top + _HEADING))
        top += sheet.height + _HEADING
    return picture


def _tinted(finding: Finding, palette: Palette, side: int | None) -> np.ndarray:
    from scipy import ndimage

    photo = Image.fromarray(finding.pixels(side))
    masks = [(instance.label, decode_rle(instance.rle, photo.size)) for instance in finding.instances]
    for label, mask in masks:
        photo.paste(palette[label], mask=Image.fromarray(mask * np.uint8(130)))
    for label, mask in masks:
        depth = ndimage.distance_transform_cdt(np.pad(mask, 1))
        if depth.max() > 2:
            y, x = divmod(int(depth.argmax()), depth.shape[1])
            name = lettering(label, 13)
            paste_centred(photo, "black", name.filter(ImageFilter.MaxFilter(5)), (x, y))
            paste_centred(photo, "white", name, (x, y))
    return np.asarray(photo)
