"""Shapes that annotation tools draw, as pixel masks."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from codemaps.errors import InputError
from codemaps.formats.images import Size, open_image
from codemaps.formats.rle import decode_rle, rle_box, rle_size

Corners = tuple[float, float, float, float]  # x0, y0, x1, y1

MAX_OUTLINE = 2_000_000  # pixels of perimeter; the rasteriser's memory grows with it
_CIRCLE_CORNERS = 90


@dataclass(frozen=True, eq=False)
class Shape:
    """The union of some polygons, or a COCO RLE, or an image of a mask placed in a box."""

    box: Corners
    polygons: Sequence[np.ndarray] = ()  # each (points, 2), as x and y
    rle: Mapping[str, Any] | None = None
    stamp: bytes | None = None

    @classmethod
    def from_box(cls, x0: float, y0: float, x1: float, y1: float) -> "Shape":
        return cls.from_polygons([[(x0, y0), (x1, y0), (x1, y1), (x0, y1)]])

    @classmethod
    def from_polygons(cls, polygons: Any) -> "Shape":
        """From one polygon or several, each as points or as COCO's flat list."""
        rings = _rings(polygons)
        if not rings:
            raise InputError("a polygon needs at least three points")
        points = np.concatenate(rings)
        return cls((*points.min(0).tolist(), *points.max(0).tolist()), rings)

    def scaled(self, size: Size) -> "Shape":
        """In pixels, from polygons in fractions of the image."""
        return Shape.from_polygons([ring * size for ring in self.polygons])

    def mask(self, size: Size) -> np.ndarray:
        width, height = size
        if self.rle is not None:
            if rle_size(self.rle) != size:
                raise InputError("an RLE mask is {}x{} but its image is {}x{}".format(*rle_size(self.rle), *size))
            return decode_rle(self.rle)
        if self.stamp is not None:
            with open_image(self.stamp) as image:
                stamp = np.asarray(image.convert("L")) > 0
            rows, columns = np.nonzero(stamp)
            rows, columns = rows + int(self.box[1]), columns + int(self.box[0])
            inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
            mask = np.zeros((height, width), bool)
            mask[rows[inside], columns[inside]] = True
            return mask
        flat = [ring.ravel().tolist() for ring in self.polygons]
        return decode_rle(coco_mask.merge(coco_mask.frPyObjects(flat, height, width)))


def polygon_mask(polygons: Any, size: Size) -> np.ndarray:
    """The bool mask of one polygon or the union of several, filled exactly as COCO's tools fill them."""
    return Shape.from_polygons(polygons).mask(size)


def coco_shape(annotation: Mapping[str, Any]) -> Shape | None:
    """A COCO annotation's mask, or its box where it has no usable mask, or None."""
    segmentation = annotation.get("segmentation")
    if isinstance(segmentation, Mapping) and segmentation:
        rle = {**segmentation, "size": [int(side) for side in segmentation["size"]]}
        return Shape(rle_box(rle), rle=rle)
    if segmentation and (rings := _rings(segmentation)):
        return Shape.from_polygons(rings)
    if not annotation.get("bbox"):
        return None
    (x, y), (width, height) = _points(annotation["bbox"], count=2)
    return Shape.from_box(x, y, x + width, y + height) if width > 0 and height > 0 else None


def labelme_shape(shape: Mapping[str, Any]) -> Shape | None:
    """A LabelMe shape, or None for points and lines, which enclose nothing."""
    kind, points = (shape.get("shape_type") or "polygon").strip().lower(), _points(shape.get("points"))
    if kind == "mask" and len(points) == 2:
        return Shape((*points[0].tolist(), *(points[1] + 1).tolist()), stamp=base64.b64decode(shape["mask"]))
    if kind == "rectangle" and len(points) == 2:
        return Shape.from_box(*points.ravel())
    if kind == "circle" and len(points) == 2:
        angles = np.linspace(0, 2 * np.pi, _CIRCLE_CORNERS, endpoint=False)
        radius = np.linalg.norm(points[1] - points[0])
        return Shape.from_polygons(points[0] + radius * np.stack([np.cos(angles), np.sin(angles)], 1))
    if kind in ("polygon", "rectangle", "oriented_rectangle", "rotation"):
        return Shape.from_polygons(points) if len(points) > 2 else None
    if kind in ("point", "points", "line", "linestrip"):
        return None
    raise InputError(f"a LabelMe shape is a {kind!r} of {len(points)} points; use a polygon, rectangle, circle or mask")


def _rings(polygons: Any) -> list[np.ndarray]:
    """The polygons that have three points or more."""
    try:
        first = polygons[0] if len(polygons) else 0
        single = np.isscalar(first) or all(len(item) == 2 and np.isscalar(item[0]) for item in polygons)
    except (TypeError, KeyError):
        raise InputError("a polygon must be a list of (x, y) points") from None
    rings = [ring for ring in map(_points, [polygons] if single else polygons) if len(ring) > 2]
    if sum(np.abs(ring - np.roll(ring, 1, 0)).max(1).sum() + np.abs(ring[0]).max() for ring in rings) > MAX_OUTLINE:
        raise InputError(f"a polygon's outline is longer than {MAX_OUTLINE:,} pixels; check its coordinates")
    return rings


def _points(values: Any, count: int = -1) -> np.ndarray:
    try:
        points = np.asarray(values, np.float64)
        if points.shape[1:] in ((), (2,), (1, 2)) and np.isfinite(points).all():
            return points.reshape(count, 2)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"expected pairs of finite x and y coordinates, not {values!r:.60}")
