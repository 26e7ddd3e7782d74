import csv
import json
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from codemaps.errors import ExistsError, InputError
from codemaps.formats.export import FORMATS, export, to_arrow
from codemaps.formats.export.naming import file_stems
from codemaps.formats.findings import Finding, Instance
from codemaps.formats.images import read_image
from codemaps.formats.labels import read_labels
from codemaps.formats.lettering import lettering
from codemaps.formats.masks import mask_box
from codemaps.formats.pictures import COLOURS, thumbnail
from codemaps.formats.rle import decode_rle, encode_rle

NAMES = {
    "coco": "o.json",
    "jsonl": "o.jsonl",
    "csv": "o.csv",
    "parquet": "o.parquet",
    "sheet": "o.png",
    "html": "o.html",
}
HOSTILE = '=HYPERLINK("x")<script>'


@pytest.fixture
def corner():
    mask = np.zeros((48, 80), bool)
    mask[40:, 70:] = True
    return mask


@pytest.fixture
def findings(tmp_path, photo, region, corner):
    def finding(id, name, instances, metadata):
        path = tmp_path / "photos" / name
        path.parent.mkdir(parents=True)
        Image.fromarray(photo).save(path)
        return Finding(
            id, str(path), (80, 48), 0.9, instances, lambda side: read_image(path, max_side=side).pixels, 0, metadata
        )

    ring, square = Instance("cow", 0.9, encode_rle(region)), Instance(HOSTILE, 0.5, encode_rle(corner))
    return [
        finding(0, "a/é.png", [ring, square], {"year": 2020, "note": HOSTILE, "score": -1}),
        finding(7, "b/é.png", [ring], {"year": 2020.5, "note": 3}),
    ]


def test_coco_passes_through_pycocotools(findings, tmp_path, region):
    truth = COCO(export(findings, tmp_path / "o.json"))
    evaluation = COCOeval(truth, truth.loadRes(json.loads((tmp_path / "o.json").read_text())["annotations"]), "segm")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    assert evaluation.stats[0] == pytest.approx(1)
    assert np.array_equal(truth.annToMask(truth.anns[1]), region)
    assert (truth.anns[2]["bbox"], truth.anns[2]["area"]) == ([70, 40, 10, 8], 80)


def test_coco_and_yolo_load_in_supervision_with_identical_masks(findings, tmp_path, region, corner):
    import supervision as sv

    export(findings, tmp_path / "o.json")
    export(findings[:1], tmp_path / "yolo", "yolo")
    photos, yolo = tmp_path / "photos", tmp_path / "yolo"
    for dataset in (
        sv.DetectionDataset.from_coco(str(photos), str(tmp_path / "o.json"), force_masks=True),
        sv.DetectionDataset.from_yolo(str(photos / "a"), str(yolo / "labels"), str(yolo / "data.yaml"), True),
    ):
        masks = np.asarray(dataset.annotations[findings[0].path].mask)
        assert dataset.classes == ["cow", HOSTILE]
        assert np.array_equal(masks, [region, corner])


@pytest.mark.parametrize("format", ["coco", "labelmaps"])
def test_exports_read_back_as_labels(findings, tmp_path, region, corner, format):
    path = export(findings, tmp_path / NAMES.get(format, "out"), format, classes={4: "cow", 300: HOSTILE})
    labels = read_labels(path)
    assert labels.classes == {4: "cow", 300: HOSTILE}
    matched = labels.match([finding.path for finding in findings])
    assert np.array_equal(matched[findings[0].path].label_map((80, 48)), 4 * region + 300 * corner)


def test_masks_and_cutouts(findings, tmp_path, photo, region, corner):
    export(findings, tmp_path / "masks", "masks")
    export(findings, tmp_path / "cut", "cutouts")
    assert np.array_equal(Image.open(tmp_path / "masks/a/é.png"), 255 * (region | corner))
    x0, y0, x1, y1 = mask_box(region)
    expected = np.dstack([photo, np.full((48, 80), 255)]) * region[..., None]
    assert np.array_equal(Image.open(tmp_path / "cut/b/é.png"), expected[y0:y1, x0:x1])


def test_tables(findings, tmp_path, region):
    table = pq.read_table(export(findings, tmp_path / "o.parquet"))
    assert table.to_pylist() == to_arrow(iter(findings)).to_pylist()
    first, second = table.to_pylist()
    assert (first["year"], second["note"], first["metadata.score"], first["score"]) == (2020.0, "3", -1, 0.9)
    assert np.array_equal(decode_rle(second["mask"]), region)
    with export(findings, tmp_path / "o.csv").open(encoding="utf-8-sig") as text:
        row = next(csv.DictReader(text))
    assert (row["note"], row["metadata.score"], row["x1"], row["path"]) == ("'" + HOSTILE, "-1", "80", findings[0].path)


def test_jsonl_round_trips(findings, tmp_path):
    lines = export(findings, tmp_path / "o.jsonl").read_text().splitlines()
    assert [Finding.from_json(json.loads(line), f.pixels) for line, f in zip(lines, findings, strict=True)] == findings


def test_the_report_is_self_contained_and_keeps_text_as_text(findings, tmp_path):
    html = export([replace(findings[0], path='/"><script>.jpg'), findings[1]], tmp_path / "o.html").read_text("utf-8")
    assert "<script" not in html
    assert html.count("src=") == html.count('src="data:image/jpeg') == 2


def test_a_thumbnail_outlines_the_region_and_dims_the_rest(findings, photo):
    picture = np.asarray(thumbnail(findings[1]))
    assert bytes(picture[20, 14]).hex() == COLOURS[0][1:]
    assert np.array_equal(picture[20, 19], photo[20, 19])
    assert np.array_equal(picture[20, 30], photo[20, 30] // 2)


@pytest.mark.parametrize("format", FORMATS)
def test_nothing_is_overwritten_unasked(findings, tmp_path, format):
    target = tmp_path / "out" / NAMES.get(format, "folder")
    export([], target, format)
    mine = target / "mine.txt" if target.is_dir() else target
    mine.write_text("mine")
    with pytest.raises(ExistsError, match="overwrite"):
        export(findings, target, format)
    assert mine.read_text() == "mine"
    export(findings, target, format, overwrite=True)
    assert (mine.read_bytes() == b"mine") == target.is_dir()


def test_photos_are_never_overwritten(findings, tmp_path, photo):
    with pytest.raises(ExistsError, match="one of the photos"):
        export(findings, tmp_path / "photos", "masks", overwrite=True)
    assert np.array_equal(Image.open(findings[0].path), photo)


def test_a_photo_that_cannot_be_had_stops_cutouts_but_not_sheets(findings, tmp_path):
    (tmp_path / "photos/b/é.png").unlink()
    with pytest.raises(FileNotFoundError):
        export(findings, tmp_path / "out" / "cut", "cutouts")
    assert not list((tmp_path / "out").iterdir())
    assert Image.open(export(findings, tmp_path / "o.jpg")).size == (682, 300)
    assert Image.open(export(findings, tmp_path / "q.jpg", query=findings[0])).size == (1016, 300)
    with pytest.raises(InputError, match="choose one of"):
        export(findings, tmp_path / "o.xyz")


def test_file_names_are_distinct_and_stay_inside_the_folder():
    places = [("/p/a.jpg", 0), ("/p/A.png", 0), ("/p/a.tif", 2), ("/p/../../x:y.jpg", 0)]
    assert file_stems(places) == ["a", "A_2", "a_page2", "x_y"]


def test_namesakes_are_numbered_in_order():
    places = [(f"http://host/image?id={number}", 0) for number in range(3)] + [("http://host/image_2", 0)]
    assert file_stems(places) == ["image", "image_2", "image_3", "image_2_2"]


def test_label_maps_name_a_background_that_is_not_0(findings, tmp_path, region):
    labels = read_labels(export(findings[1:], tmp_path / "out", "labelmaps", classes={0: "cow"}, background=80))
    assert (labels.classes, labels.background) == ({0: "cow"}, 80)
    assert np.array_equal(labels.images[0].label_map((80, 48)), np.where(region, 0, 80))


def test_an_id_too_large_for_a_label_map_is_refused(findings, tmp_path):
    with pytest.raises(InputError, match="70,000 does not fit"):
        export(findings[1:], tmp_path / "out", "labelmaps", classes={70_000: "cow"})


@pytest.mark.parametrize("format", ["csv", "parquet", "sheet", "html"])
def test_a_file_name_that_is_not_unicode_is_escaped(findings, tmp_path, format):
    odd = [replace(findings[0], path="/caf\udce9.jpg")]
    assert export(odd, tmp_path / NAMES[format]).stat().st_size
    assert to_arrow(odd)["path"].to_pylist() == [r"/caf\udce9.jpg"]


def test_lettering_has_accents_and_fits_its_width():
    drawn = {text: lettering(text, 14).tobytes() for text in ("é", "è", "ż", "ж", "e\u0301")}
    assert drawn.pop("e\u0301") == drawn["é"]
    assert len(set(drawn.values())) == 4
    assert 80 < lettering("a long name " * 30, 14, 100).width <= 100
