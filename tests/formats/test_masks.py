import io
import json

import numpy as np
import pytest
from PIL import Image, ImageFilter

from codemaps.errors import InputError
from codemaps.formats.labelmaps import label_map_image, read_label_map, voc_palette
from codemaps.formats.masks import mask_box, read_mask
from codemaps.formats.rle import encode_rle
from codemaps.formats.shapes import polygon_mask

SIZE = (80, 48)


def saved(image, format="PNG", **options):
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(out := io.BytesIO(), format, **options)
    return out.getvalue()


def painted(region, inside, outside):
    return np.where(region[..., None], inside, outside).astype(np.uint8)


def paletted(indices, palette, **options):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(palette)
    return saved(image, **options)


EXACT = {
    "bool": lambda r: r,
    "0/1": lambda r: r.astype(int),
    "0/255": lambda r: r * np.uint8(255),
    "lists": lambda r: r.tolist(),
    "floats": lambda r: r * 1.0,
    "probabilities": lambda r: 0.1 + 0.8 * r,
    "logits": lambda r: 7.3 * r - 4.1,
    "leading axis": lambda r: r[None],
    "trailing axis": lambda r: r[..., None],
    "1-bit": saved,
    "PIL": Image.fromarray,
    "16-bit": lambda r: saved(r * np.uint16(65535)),
    "white on black": lambda r: saved(painted(r, (255, 255, 255), 0)),
    "dark blue on black": lambda r: saved(painted(r, (0, 0, 90), 0)),
    "red on white": lambda r: saved(painted(r, (255, 0, 0), 255)),
    "opaque RGBA": lambda r: saved(painted(r, 255, (0, 0, 0, 255))),
    "black on clear": lambda r: saved(painted(r, (0, 0, 0, 255), (255, 255, 255, 0))),
    "faint overlay": lambda r: saved(painted(r, (255, 0, 0, 90), 0)),
    "grey and alpha": lambda r: saved(painted(r, (0, 255), (0, 0))),
    "palette": lambda r: saved(label_map_image(r * 7)),
    "palette with white first": lambda r: paletted(~r, [255, 255, 255, 0, 0, 0]),
    "palette with clear second": lambda r: paletted(~r, [9, 9, 9, 5, 5, 5], transparency=1),
    "palette with a void rim": lambda r: saved(label_map_image(np.where(r, 3, 255 * np.roll(r, 2, 1)))),
    "palette on void": lambda r: saved(label_map_image(np.where(r, 3, 255))),
    "JPEG": lambda r: saved(r * np.uint8(255), "JPEG", quality=60),
    "decoded JPEG": lambda r: np.asarray(Image.open(io.BytesIO(saved(painted(r, (255, 255, 255), 0), "JPEG")))),
    "RLE": encode_rle,
    "COCO annotation": lambda r: {"segmentation": encode_rle(r), "bbox": [0, 0, 1, 1]},
}


@pytest.mark.parametrize("form", EXACT)
def test_every_form_gives_the_same_region(region, form):
    mask = read_mask(EXACT[form](region), SIZE)
    assert mask.dtype == bool
    assert np.array_equal(mask, region)


@pytest.mark.parametrize("mode", ["L", "RGB", "P"])
def test_soft_edges(region, mode):
    soft = Image.fromarray(region * np.uint8(255)).filter(ImageFilter.GaussianBlur(0.7))
    assert (read_mask(saved(soft.convert(mode))) != region).sum() < 12


def test_a_red_jpeg(region):
    assert (read_mask(saved(painted(region, (255, 0, 0), 0), "JPEG")) != region).sum() < 30


@pytest.mark.parametrize("form", [lambda a: a, label_map_image, lambda a: saved(voc_palette()[a])])
@pytest.mark.parametrize("void", [0, 255])
def test_several_ids_need_one_named(region, form, void):
    ids = region.astype(np.uint8)
    ids[:, 60:], ids[40:] = 2, void
    with pytest.raises(InputError, match=r"several ids \(1, 2\)"):
        read_mask(form(ids))
    assert np.array_equal(read_mask(form(ids), id="2"), ids == 2)
    with pytest.raises(InputError, match="no id 3"):
        read_mask(form(ids), id=3)


def test_a_palette_label_map_gives_ids_not_grey_levels():
    ids = np.array([[0, 1], [2, 255]], np.uint8)
    assert np.array_equal(read_label_map(saved(label_map_image(ids))), ids)


def test_a_mask_in_the_stored_orientation_is_turned(region):
    assert np.array_equal(read_mask(np.rot90(region), SIZE, orientation=6), region)
    assert np.array_equal(read_mask(encode_rle(np.rot90(region, -1)), SIZE, orientation=8), region)
    assert np.array_equal(read_mask(region, SIZE, orientation=6), region)
    with pytest.raises(InputError, match="48x80 but the image is 80x48"):
        read_mask(np.rot90(region), SIZE)


def test_a_photo_is_not_taken_for_a_mask():
    with pytest.raises(InputError, match="looks like a photo"):
        read_mask(saved(Image.linear_gradient("L"), "JPEG"))


def test_annotation_files_as_queries(tmp_path):
    annotations = [
        {"id": 7, "image_id": 1, "segmentation": [[10, 10, 30, 10, 30, 20, 10, 20]]},
        {"id": 8, "image_id": 1, "segmentation": [], "bbox": [40, 5, 10, 20]},
    ]
    coco = {"images": [{"id": 1, "width": 80, "height": 48}], "annotations": annotations}
    shapes = [
        {"label": "cow", "shape_type": "rectangle", "points": [[30, 20], [10, 10]]},
        {"label": "sky", "shape_type": "circle", "points": [[60, 20], [60, 30]]},
    ]
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    (tmp_path / "me.json").write_text(json.dumps({"shapes": shapes, "imageWidth": 80, "imageHeight": 48}))
    assert mask_box(read_mask(tmp_path / "coco.json", SIZE, id=7)) == (10, 10, 30, 20)
    assert mask_box(read_mask(tmp_path / "coco.json", SIZE, id="8")) == (40, 5, 50, 25)
    assert mask_box(read_mask(tmp_path / "me.json", SIZE, id="sky")) == (50, 10, 70, 30)
    assert mask_box(read_mask(tmp_path / "me.json", (48, 80), 6, id="cow")) == (28, 10, 38, 30)
    assert read_mask(annotations[0], SIZE).sum() == read_mask(shapes[0], SIZE).sum() == 200
    with pytest.raises(InputError, match="cow, sky"):
        read_mask(tmp_path / "me.json", SIZE)


def test_polygon_spellings():
    points = [(10, 10), (30, 10), (30, 20), (10, 20)]
    for polygon in (points, np.array(points), np.ravel(points), [points], [np.ravel(points).tolist(), [1, 1, 2, 2]]):
        assert mask_box(polygon_mask(polygon, SIZE)) == (10, 10, 30, 20)


@pytest.mark.parametrize(
    "polygon", [[], [(1, 1), (2, 2)], [1, 2, 3], [(0, 0), (1e12, 0), (5, 5)], [(np.nan, 0)] * 3, 5, "ab"]
)
def test_bad_polygons(polygon):
    with pytest.raises(InputError):
        polygon_mask(polygon, SIZE)
