"""A query's mask, from whatever a person has: an array, an image, an RLE or an annotation."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from codemaps.errors import InputError
from codemaps.formats.images import Size, turned_size
from codemaps.formats.labelmaps import (
    VOID,
    drawn_orientation,
    fit_to_photo,
    is_grey,
    pack_colours,
    read_label_map,
    read_raw,
)
from codemaps.formats.rle import Box, decode_rle, rle_size
from codemaps.formats.shapes import Shape, coco_shape, labelme_shape
from codemaps.formats.text import malformed, read_json

_WHITE = 0xFFFFFF


def read_mask(mask: Any, size: Size | None = None, orientation: int = 1, id: int | str | None = None) -> np.ndarray:
    """The region as (height, width) bool, on the upright photo of `size` = (width, height).

    `mask` is an array, an image (path, bytes or PIL), a COCO RLE or annotation, a LabelMe shape, or a COCO or
    LabelMe file. `id` picks one of several: an id of a label map, a COCO annotation's id, or a LabelMe label.
    """
    if isinstance(mask, str | os.PathLike):
        mask = Path(mask).expanduser()
    if isinstance(mask, Path) and mask.suffix.lower() == ".json":
        with malformed(mask, "COCO or LabelMe"):
            region = _from_annotation(read_json(mask), size, orientation, id)
    elif isinstance(mask, Mapping):
        with malformed("the annotation", "COCO or LabelMe"):
            region = _from_annotation(mask, size, orientation, id)
    else:
        region = _from_pixels(mask if isinstance(mask, Path | bytes | Image.Image) else _as_array(mask), id)
    return region if size is None else fit_to_photo(region, size, orientation, "the mask")


def mask_box(mask: np.ndarray) -> Box:
    """The tight box, or zeros for an empty mask."""
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    return (int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1) if len(rows) else (0, 0, 0, 0)


def _as_array(mask: Any) -> np.ndarray:
    try:
        return np.asarray(mask)
    except ValueError:
        raise InputError("a mask's rows must all have one length") from None


def _from_pixels(image: Any, id: int | str | None) -> np.ndarray:
    samples, palette, lossy = read_raw(image)
    if samples.ndim == 3 and len(samples) == 1 and samples.shape[2] > 4:
        samples = samples[0]  # as segmentation models return one mask
    if samples.ndim not in (2, 3) or samples.shape[2:] > (4,) or samples.dtype.kind not in "biuf" or not samples.size:
        raise InputError(f"a mask must be (height, width) numbers or bools, not {samples.dtype} {samples.shape}")
    if id is not None:
        ids = read_label_map(image if lossy else samples)
        if not str(id).isdecimal() or not (region := ids == int(id)).any():
            raise InputError(f"the mask has no id {id}; it has {_listed(np.unique(ids).tolist())}")
        return region
    if palette is not None:
        used = np.flatnonzero(np.bincount(samples.ravel()))
        if len(used) == 2 and (_has_backdrop(palette[used]) or used[0] != 0) and not (used[0] and used[1] == VOID):
            return _from_channels(palette[samples], lossy)
        if len(used) > 2 and _is_soft(samples, np.argsort(np.bincount(samples.ravel()))[-2:]):
            return _from_channels(palette[samples], lossy)
    return _from_channels(samples, lossy) if samples.ndim == 3 else _from_values(samples, lossy)


def _has_backdrop(colours: np.ndarray) -> bool:
    """Whether exactly one of two palette entries is clear or black. An optimiser may have put it second."""
    return bool(((colours[:, 3] == 0) | (colours[:, :3] == 0).all(1)).sum() == 1)


def _from_channels(samples: np.ndarray, lossy: bool) -> np.ndarray:
    if samples.shape[2] in (2, 4) and (alpha := samples[..., -1]).min() < alpha.max():
        return alpha > alpha.max() / 2
    if samples.shape[2] < 3 or is_grey(samples):
        return _from_values(samples[..., 0], lossy)
    brightness = samples[..., :3].max(2)
    if samples.dtype == np.uint8 and not lossy:
        codes = pack_colours(samples)
        colours, counts = np.unique(codes, return_counts=True)
        if len(colours) <= 2 and colours[0] == 0:
            return codes != 0
        if len(colours) <= 2 and colours[-1] == _WHITE:
            return codes != _WHITE
        if not _is_soft(codes, colours[np.argsort(counts)[-2:]]):
            try:
                ids = read_label_map(samples)
            except InputError:
                raise InputError(f"the mask has {len(colours)} colours; paint the object alone on black") from None
            return _from_values(ids, lossy=False)
    return _from_values(brightness, lossy=True)


def _from_values(values: np.ndarray, lossy: bool) -> np.ndarray:
    if values.dtype == bool:
        return values
    if values.dtype.kind == "f" and not (values == values.round()).all():
        values = np.nan_to_num(values)
        return values > (0 if values.min() < 0 else 0.5 if values.max() <= 1 else values.max() / 2)
    top = values.max()
    if lossy:
        return _binarised(values)
    if np.count_nonzero(values) == np.count_nonzero(values == top) or top <= 0:
        return values > 0
    if top > VOID // 2 and _is_soft(values, np.array([0, top])):
        return _binarised(values)
    ids = [int(id) for id in np.unique(values) if id > 0 and id != VOID]
    if len(ids) > 1:
        raise InputError(
            f"the mask has several ids ({_listed(ids)}); name one with --mask-id or read_mask(mask, id={ids[0]})"
        )
    return values == (ids[0] if ids else top)


def _binarised(values: np.ndarray) -> np.ndarray:
    """Cut halfway up to the region's typical value: ringing overshoots, so the maximum is no guide."""
    bright = values[values > values.max() / 2]
    region = values > np.median(bright) / 2 if bright.size else values > 0
    if bright.size and np.mean(np.abs(values / np.median(bright) - 0.5) < 0.25) > 0.25:
        raise InputError("the mask looks like a photo; give an image with the object white and the rest black")
    return region


def _is_soft(values: np.ndarray, main: np.ndarray) -> bool:
    """Whether values other than the `main` two are anti-aliasing or ringing. Ids, unlike those, fill areas."""
    inner = values[1:-1, 1:-1]
    other = ~np.isin(inner, main)
    if len(np.unique(inner[other])) < 3:
        return False
    flat = (inner == values[:-2, :-2]) & (inner == values[2:, 2:]) & (inner == values[:-2, 2:])
    return bool(flat[other].mean() < 1 / 3)


def _from_annotation(item: Any, size: Size | None, orientation: int, id: int | str | None) -> np.ndarray:
    shapes: list[Shape | None]
    drawn = size
    if "counts" in item:
        if size is not None:
            drawn_orientation(rle_size(item), size, orientation, "the mask")  # before memory is spent on it
        return decode_rle(item)
    if "shapes" in item:
        labels = [str(shape["label"]) for shape in item["shapes"]]
        label = _choose(labels, id, "label")
        shapes = [labelme_shape(shape) for shape in item["shapes"] if str(shape["label"]) == label]
        drawn = (item["imageWidth"], item["imageHeight"]) if item.get("imageWidth") else size
    elif "annotations" in item:
        by_id = {str(annotation["id"]): annotation for annotation in item["annotations"]}
        annotation = by_id[_choose(list(by_id), id, "annotation id")]
        shapes = [coco_shape(annotation)]
        sizes = {image["id"]: (image["width"], image["height"]) for image in item.get("images", ())}
        drawn = sizes.get(annotation.get("image_id"), size)
    else:
        shapes = [labelme_shape(item) if "points" in item else coco_shape(item)]
        if shapes[0] is not None and shapes[0].rle is not None:
            drawn = rle_size(shapes[0].rle)
    if drawn is None:
        raise InputError("this annotation does not say how large its image is; pass size=(width, height)")
    if not any(shapes):
        raise InputError("the annotation encloses no area; use a polygon, box or mask")
    if size is not None:
        drawn = turned_size(size, drawn_orientation(drawn, size, orientation, "the annotation"))
    region = np.zeros(drawn[::-1], bool)
    for shape in filter(None, shapes):
        region |= shape.mask(drawn)
    return region


def _choose(options: list[str], id: int | str | None, kind: str) -> str:
    distinct = list(dict.fromkeys(options))
    if id is None and len(distinct) == 1:
        return distinct[0]
    if str(id) not in distinct:
        raise InputError(f"name the {kind} with --mask-id or read_mask(mask, id=...); there are: {_listed(distinct)}")
    return str(id)


def _listed(values: list[Any]) -> str:
    return ", ".join(map(str, values[:12])) + (", ..." if len(values) > 12 else "") or "none"
