"""COCO instance JSON, with exact RLE masks."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from codemaps.formats.export.naming import ClassIds, relative_names
from codemaps.formats.findings import Finding
from codemaps.formats.rle import rle_area


def write_coco(findings: Iterable[Finding], path: Path, ids: ClassIds) -> None:
    with path.open("w", encoding="utf-8") as out:
        out.writelines(coco_text(findings, ids))


def coco_text(findings: Iterable[Finding], ids: ClassIds) -> Iterator[str]:
    """The document in pieces. Annotations come first, as the images' names depend on all their paths."""
    yield '{"info": {"description": "Exported by Codemaps"}, "licenses": [], "annotations": ['
    images: dict[int, tuple[str, int, int, int]] = {}
    count = 0
    for finding in findings:
        image_id = int(finding.id)
        images[image_id] = (finding.path, int(finding.page), int(finding.size[0]), int(finding.size[1]))
        for instance in finding.instances:
            x0, y0, x1, y1 = instance.box
            count += 1
            annotation = {
                "id": count,
                "image_id": image_id,
                "category_id": ids[instance.label],
                "segmentation": instance.rle,
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                "area": rle_area(instance.rle),
                "iscrowd": 0,
                "score": float(instance.score),
            }
            yield ("\n" if count == 1 else ",\n") + json.dumps(annotation)
    yield '\n], "images": ['
    names = relative_names([image[0] for image in images.values()])
    for number, (id, (path, page, width, height)) in enumerate(images.items()):
        image = {"id": id, "file_name": names[number], "width": width, "height": height, "path": path, "page": page}
        yield (",\n" if number else "\n") + json.dumps(image)
    yield '\n], "categories": '
    yield json.dumps([{"id": id, "name": name, "supercategory": ""} for name, id in ids.items()]) + "}\n"
