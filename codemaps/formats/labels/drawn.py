"""Formats that hold boxes, polygons and masks: COCO, LabelMe, PASCAL VOC and YOLO."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from codemaps.errors import InputError
from codemaps.formats.images import Size
from codemaps.formats.labels.classes import ClassList, class_name, whole_number
from codemaps.formats.labels.model import DrawnLabels, Labels, Mark
from codemaps.formats.shapes import Shape, coco_shape, labelme_shape
from codemaps.formats.tables import portable_path
from codemaps.formats.text import malformed, read_json, read_lines

Files = Mapping[Path, str]  # each label file, and the name that it implies for its image

_YOLO_SLACK = 0.5  # how far outside the image a coordinate may lie


def read_coco(files: Files, _: ClassList) -> Labels:
    documents = {path: read_json(path) for path in files}
    classes = ClassList()
    for path, document in documents.items():
        with malformed(path, "COCO"):
            for id, name in _coco_categories(document).items():
                if classes.names.setdefault(id, name) != name:
                    raise InputError(
                        f"category {id} is {classes.names[id]} elsewhere but {name} in {path}; give one file"
                    )
    meanings, background, images = classes.meanings(), classes.background(), []
    for path, document in documents.items():
        with malformed(path, "COCO"):
            marks = defaultdict(list)
            for item in document.get("annotations", ()):
                if (id := int(item["category_id"])) not in meanings:
                    raise InputError(f"an annotation in {path} has category {id}, which is not among its categories")
                difficult = _is_set(item.get("iscrowd")) or _is_set(item.get("ignore"))
                marks[str(item["image_id"])].append(Mark(meanings[id], partial(coco_shape, item), difficult))
            images += [
                DrawnLabels(
                    portable_path(image["file_name"]),
                    str(path),
                    marks=marks[str(image["id"])],
                    background=background,
                    drawn_size=_size(image.get("width"), image.get("height")),
                )
                for image in document["images"]
            ]
    return Labels(classes.real(), images, background)


def _coco_categories(document: Mapping[str, Any]) -> dict[int, str]:
    """Without the unused twin that some exporters give a class as its supercategory."""
    names = {int(category["id"]): class_name(category["name"]) for category in document["categories"]}
    used = {int(item["category_id"]) for item in document.get("annotations", ())}
    used_names = {names.get(id) for id in used}
    return {id: name for id, name in names.items() if id in used or name not in used_names}


def read_labelme(files: Files, classes: ClassList) -> Labels:
    found = []
    for path in files:
        with malformed(path, "LabelMe"):
            document = read_json(path)
            shapes = [(class_name(shape["label"]), shape) for shape in document["shapes"]]
            flags = [flag for flag, on in (document.get("flags") or {}).items() if on]
            size = _size(document.get("imageWidth"), document.get("imageHeight"))
            found.append((path, portable_path(document.get("imagePath") or ""), size, shapes, flags))
    ids = classes.number(name for *_, shapes, flags in found for name in [*(label for label, _ in shapes), *flags])
    background = classes.background()
    images = [
        DrawnLabels(
            files[path],
            str(path),
            frozenset(ids[flag] for flag in flags),
            alias,
            [Mark(ids[label], partial(labelme_shape, shape)) for label, shape in shapes],
            background,
            size,
            in_order=True,
        )
        for path, alias, size, shapes, flags in found
    ]
    return Labels(classes.real(), images, background)


def read_voc(files: Files, classes: ClassList) -> Labels:
    found = []
    for path in files:
        with malformed(path, "PASCAL VOC XML"):
            root = ElementTree.fromstring(path.read_bytes().lstrip())
            for element in root.iter():
                element.tag = element.tag.rpartition("}")[2].lower()
            if root.tag != "annotation":
                raise ValueError(f"it holds <{root.tag}>, not <annotation>")
            size = _size(root.findtext("size/width"), root.findtext("size/height"))
            found.append(
                (path, root.findtext("filename", "").strip(), size, [*map(_voc_object, root.findall("object"))])
            )
    ids = classes.number(name for *_, objects in found for name, *_ in objects)
    background = classes.background()
    images = [
        DrawnLabels(
            files[path],
            str(path),
            alias=alias,
            marks=[Mark(ids[name], partial(Shape.from_box, *box), difficult) for name, box, difficult in objects],
            background=background,
            drawn_size=size,
        )
        for path, alias, size, objects in found
    ]
    return Labels(classes.real(), images, background)


def _voc_object(element: ElementTree.Element) -> tuple[str, tuple[float, ...], bool]:
    def text(tag: str) -> str:
        if not (value := element.findtext(tag, "").strip()):
            raise KeyError(f"object/{tag}")
        return value

    x0, y0, x1, y1 = (float(text(f"bndbox/{tag}").replace(",", ".")) for tag in ("xmin", "ymin", "xmax", "ymax"))
    # VOC counts pixels from 1 and includes the last.
    return text("name"), (max(x0 - 1, 0), max(y0 - 1, 0), x1, y1), _is_set(element.findtext("difficult"))


def read_yolo(files: Files, classes: ClassList) -> Labels:
    rows = {path: [_yolo_row(path, *line, classes) for line in read_lines(path)] for path in files}
    if not classes.names:
        classes = ClassList({id: str(id) for marks in rows.values() for id, _ in marks})
    meanings, background = classes.meanings(), classes.background()
    images = [
        DrawnLabels(
            files[path],
            str(path),
            marks=[Mark(meanings[id], shape) for id, shape in marks],
            background=background,
            in_fractions=True,
        )
        for path, marks in rows.items()
    ]
    return Labels(classes.real(), images, background)


def _yolo_row(path: Path, number: int, line: str, classes: ClassList) -> tuple[int, partial[Shape]]:
    where = f"line {number} of {path}"
    first, *cells = (cell.strip(",").replace(",", ".") for cell in line.split())
    with malformed(where, "YOLO"):
        id, values = whole_number(first), [float(cell) for cell in cells]
        if id is None or id < 0 or len(values) < 4:
            raise ValueError("it needs a class number and then a box or a polygon")
    if classes.names and id not in classes.names:
        raise InputError(f"{where} has class {id}, which the list of classes lacks; add it there")
    # An odd one out at the end is a detector's confidence.
    values = values[: 4 if classes.has_keypoints else len(values) // 2 * 2]
    if not all(-_YOLO_SLACK <= value <= 1 + _YOLO_SLACK for value in values):
        raise InputError(f"{where} has coordinates outside 0 to 1; divide them by the image's width and height")
    if len(values) > 4:
        return id, partial(Shape.from_polygons, values)
    x, y, width, height = values
    return id, partial(Shape.from_box, x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def _size(width: Any, height: Any) -> Size | None:
    size = (round(float(str(width or 0).strip() or 0)), round(float(str(height or 0).strip() or 0)))
    return size if min(size) > 0 else None


def _is_set(flag: Any) -> bool:
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")
