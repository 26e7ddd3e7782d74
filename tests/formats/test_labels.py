import json
import pickle

import numpy as np
import pytest
from PIL import Image

from codemaps.errors import InputError
from codemaps.formats.labelmaps import label_map_image, voc_palette
from codemaps.formats.labels import UNLABELLED, LabelledBox, read_labels
from codemaps.formats.labels.matching import match_names
from codemaps.formats.rle import encode_rle, rle_runs

SIZE = (80, 40)
TRUTH = np.zeros((40, 80), np.uint8)
TRUTH[10:20, 8:32], TRUTH[20:40, 40:80] = 1, 2
COW, SHEEP = [8, 10, 32, 10, 32, 20, 8, 20], [40, 20, 80, 20, 80, 40, 40, 40]


def voc_object(name, box, difficult=0):
    corners = "".join(f"<{tag}>{at}</{tag}>" for tag, at in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
    part = "<part><name>head</name></part>"
    return f"<object>{part}<name>{name}</name><difficult>{difficult}</difficult><bndbox>{corners}</bndbox></object>\n"


def voc(*objects):
    return f"<annotation>\n<size><width>80</width><height>40</height></size>\n{''.join(objects)}</annotation>"


def coco(annotations, categories):
    return json.dumps(
        {
            "images": [{"id": 5, "file_name": "C:\\data\\é.jpg", "width": 80, "height": 40}],
            "annotations": [{"image_id": 5, **annotation} for annotation in annotations],
            "categories": [{"id": id, "name": name} for id, name in categories.items()],
        },
        indent=1,
    )


def write(root, files, save=str.encode):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (root / name).write_bytes(save(content))
        else:
            content.save(root / name)
    return root


SHAPES = [
    {"label": "cow", "points": np.reshape(COW, (4, 2)).tolist()},
    {"label": "sheep", "shape_type": "rectangle", "points": [[80, 20], [40, 40]]},
]
SETS = {
    "palette maps": {"labels/é.png": label_map_image(TRUTH), "classes.csv": "id,name\n1,cow\n2,sheep\n"},
    "grey maps": {"masks/é_mask.png": Image.fromarray(TRUTH), "classes.txt": "cow\nsheep\n"},
    "VOC colours": {
        "é.png": Image.fromarray(voc_palette()[TRUTH]),
        "labels.txt": "__ignore__\n_background_\ncow\nsheep",
    },
    "own colours": {
        "gt/é.png": Image.fromarray(np.uint8([[0, 0, 0], [1, 2, 3], [9, 8, 7]])[TRUTH]),
        "labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncow:1,2,3::\nsheep:9,8,7::\n",
    },
    "voc": {"Annotations/é.XML": voc(voc_object("cow", (9, 11, 32, 20)), voc_object("sheep", (41, 21, 80.0, 40)))},
    "coco": {
        "a.json": coco(
            [{"category_id": 1, "segmentation": [COW]}, {"category_id": 2, "segmentation": encode_rle(TRUTH == 2)}],
            {1: "cow", 2: "sheep"},
        )
    },
    "yolo": {
        "labels/train/é.txt": "0 0.25 0.375 0.3 0.25\n1 0.5 0.5 1 0.5 1 1 0.5 1\n",
        "data.yaml": "nc: 2\nnames: [cow, sheep]\n",
    },
    "labelme": {"é.json": json.dumps({"shapes": SHAPES, "imageWidth": 80, "imageHeight": 40}, indent=1)},
}
SAVES = {
    "clean": str.encode,
    "Windows": lambda text: (text.replace("\n", "\r\n\r\n") + "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
}


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("name", SETS)
def test_every_format_gives_the_same_labels(tmp_path, name, save):
    labels = read_labels(write(tmp_path, {"._junk.json": "x", **SETS[name]}, SAVES[save]))
    image = pickle.loads(
        pickle.dumps(labels.match(["/photos/other.jpg", "/photos/E\u0301.JPG"])["/photos/E\u0301.JPG"])
    )
    cow, sheep = labels.classes
    assert list(labels.classes.values()) == ["cow", "sheep"]
    assert (cow, sheep, labels.background) == ((0, 1, 2) if name == "yolo" else (1, 2, 0))
    assert image.tags == {cow, sheep}
    assert np.array_equal(image.label_map(SIZE), np.array([labels.background, cow, sheep])[TRUTH])
    assert np.allclose([box.box for box in image.boxes(SIZE)], [(8, 10, 32, 20), (40, 20, 80, 40)])


@pytest.mark.parametrize("name", ["palette maps", "voc", "coco", "labelme"])
def test_labels_in_the_stored_orientation_are_turned(tmp_path, name):
    (image,) = read_labels(write(tmp_path, SETS[name])).images
    assert np.array_equal(image.label_map((40, 80), 6), np.rot90(TRUTH, -1))
    assert image.boxes((40, 80), 6)[0] == LabelledBox(1, (20, 8, 30, 32))
    with pytest.raises(InputError, match="80x40 but the image is 40x80"):
        image.label_map((40, 80))


def test_awkward_coco(tmp_path):
    crowd = {"size": [40, 80], "counts": rle_runs(encode_rle(TRUTH == 2)).tolist()}
    annotations = [
        {"category_id": 300, "segmentation": [[1, 1, 2, 2], COW]},
        {"category_id": 7, "segmentation": crowd, "iscrowd": 1},
        {"category_id": 90, "segmentation": [[]], "bbox": [0, 0, 2, 2]},
        {"category_id": 90, "segmentation": [[5, 5, 6, 6]], "bbox": [5, 5, 0, 0]},
    ]
    categories = {0: "sheep", 7: "sheep", 90: "crane", 300: "crane"}
    labels = read_labels(write(tmp_path, {"a.json": coco(annotations, categories)}) / "a.json")
    expected = np.array([0, 300, UNLABELLED])[TRUTH]
    expected[:2, :2] = 90
    assert labels.classes == {7: "sheep", 90: "crane", 300: "crane (300)"}
    assert np.array_equal(labels.images[0].label_map(SIZE), expected)
    assert (labels.images[0].tags, labels.images[0].difficult) == ({90, 300}, {7})


def test_difficult_objects_and_small_boxes_over_large(tmp_path):
    objects = voc_object("Cow", (3, 3, 4, 4)), voc_object("dog", (1, 1, 20, 20)), voc_object("cow ", (31, 1, 40, 9), 1)
    labels = read_labels(write(tmp_path, {"a.xml": voc(*objects)}))
    assert labels.classes == {1: "Cow", 2: "dog"}
    assert labels.images[0].label_map(SIZE)[2, [2, 10, 25, 35]].tolist() == [1, 2, 0, UNLABELLED]
    assert [box.difficult for box in labels.images[0].boxes(SIZE)] == [False, False, True]


def test_255_is_unlabelled_unless_it_is_the_only_class():
    assert read_labels({"a.jpg": np.uint8([[0, 1, 2, 255]])}).images[0].label_map((4, 1)).tolist() == [[0, 1, 2, -1]]
    assert read_labels({"a.jpg": np.uint8([[0, 255]])}).classes == {255: "object"}


@pytest.mark.parametrize(
    "files",
    [
        {"t.csv": "image,label\na.jpg,cow\nb.jpg,cow\nb.jpg,sheep\nc.jpg,\n"},
        {"t.csv": '\ufeffMy tags;\r\n\r\nFile Name;Tags\r\na.jpg;cow\r\n;\r\nb.jpg;"Sheep; COW"\r\nc.jpg\r\n'},
        {"t.csv": "filename,cow,sheep\na.jpg,1,0\nb.jpg,TRUE,x\nc.jpg,0,\n"},
        {"t.csv": "filename;cow;sheep;note\na.jpg;1.00;0;\nb.jpg;1E+00;\uff11;blurred\nc.jpg;0;-1;\n"},
        {"t.tsv": "a.jpg\tcow\nb.jpg\tcow|sheep\nc.jpg\n"},
        {"t.csv": "image,class\na,1\nb,1\nb,2.0\nc,\n", "classes.csv": "Classes\nName;ID\ncow;1\nsheep;2\n"},
    ],
)
def test_tag_tables(tmp_path, files):
    labels = read_labels(write(tmp_path, files))
    assert [name.lower() for name in labels.classes.values()] == ["cow", "sheep"]
    assert not labels.has_regions
    assert [image.tags for image in labels.match(["/a.jpg", "/b.jpg", "/c.jpg"]).values()] == [{1}, {1, 2}, set()]


def test_a_folder_per_class_with_namesakes(tmp_path):
    names = ["train/cow/1.jpg", "val/cow/far/1.jpg", "train/sheep/1.jpg"]
    labels = read_labels(write(tmp_path, dict.fromkeys(names, Image.new("RGB", (4, 4)))))
    matched = labels.match([str(tmp_path / name) for name in [*names, "elsewhere/1.jpg"]])
    assert labels.classes == {1: "cow", 2: "sheep"}
    assert [image.tags for image in matched.values()] == [{1}, {1}, {2}]


def test_flat_drawings_in_a_folder_per_class_are_not_label_maps(tmp_path):
    files = {f"labels/{colour}/1.png": Image.new("RGB", (9, 9), colour) for colour in ("orange", "pink")}
    assert read_labels(write(tmp_path, files) / "labels").classes == {1: "orange", 2: "pink"}


def test_namesakes_go_by_their_folders_or_are_refused(tmp_path):
    files = {"train/labels/1.txt": "0 .5 .5 .1 .1", "val/labels/1.txt": "1 .5 .5 .1 .1", "val/labels/2.txt": ""}
    paths = ["/x/train/images/1.jpg", "/x/val/images/1.jpg", "/x/test/images/1.jpg", "/x/val/images/2.jpg"]
    matched = read_labels(write(tmp_path, files)).match(paths)
    assert {path: image.tags for path, image in matched.items()} == {paths[0]: {0}, paths[1]: {1}, paths[3]: set()}
    with pytest.raises(InputError, match="fits both"):
        read_labels({"1.jpg": "cow"}).match(paths)


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"a.txt": "0 100 120 30 40"}, "line 1 of .*outside 0 to 1"),
        ({"a.txt": "0 .1 .1 .1 .1\n5 .1 .1 .1 .1", "classes.txt": "cow"}, "line 2 of .*class 5"),
        ({"a.json": '{"images": ['}, "not valid JSON"),
        ({"a.json": '{"images": [], "annotations": []}'}, "'categories' is missing"),
        ({"a.xml": "<annotation><object>"}, "not valid PASCAL VOC"),
        ({**SETS["voc"], **SETS["coco"]}, "as coco and as voc"),
        ({"t.csv": "path,cow,cat\na.jpg,1,0\nb.jpg,0,1\nc.jpg,n/a,1"}, "column cow of .* holds 'n/a'"),
        ({"notes.md": "hello"}, "no labels"),
    ],
)
def test_bad_labels_say_why(tmp_path, files, reason):
    with pytest.raises(InputError, match=reason):
        read_labels(write(tmp_path, files))


def test_an_id_that_the_class_list_lacks(tmp_path):
    labels = read_labels(write(tmp_path, {"labels/a.png": label_map_image(TRUTH), "classes.csv": "id,name\n1,cow"}))
    with pytest.raises(InputError, match="uses id 2"):
        labels.images[0].label_map(SIZE)


def test_each_sequence_keeps_its_own_frames():
    places = [(sequence, frame) for sequence in range(40) for frame in range(3)]
    names = [(f"{sequence}/labels/{frame}", "", "") for sequence, frame in places]
    paths = [f"/d/{sequence}/images/{frame}.jpg" for sequence, frame in places]
    assert match_names(names, paths[::-1]) == {path: number for number, path in enumerate(paths)}
