"""Which files under a path are labels, and in which format."""

import os
import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np

from codemaps.errors import InputError
from codemaps.formats.images import IMAGE_SUFFIXES
from codemaps.formats.labelmaps import read_label_map
from codemaps.formats.labels.classes import CLASS_FILES, find_classes
from codemaps.formats.text import open_text, read_lines

MAP_SUFFIXES = frozenset({".png", ".tif", ".tiff", ".bmp", ".gif", ".npy"})

_MAP_FOLDERS = ("segmentationclass", "labels", "masks", "annotations", "ann_dir", "gt")
_BY_SUFFIX = {".xml": "voc", ".csv": "csv", ".tsv": "csv"} | dict.fromkeys(MAP_SUFFIXES, "labelmaps")
_YOLO_ROW = re.compile(r"[0-9]+([.,]0*)?,?(\s+[-+0-9.,eE]+){4,}")
_FLAT_SHARE = 0.8  # of a label map's pixels equal the one above, at least
_MOST_IDS = 48  # in one label map
_NOT_LABELS = {*CLASS_FILES, *(f"{split}.txt" for split in ("train", "val", "valid", "trainval", "test"))}


def find_label_files(source: Path, format: str | None) -> tuple[str, dict[Path, str]]:
    """The format, and each label file with the image name it implies."""
    if source.is_file():
        return format or _format_of(source), {source: source.stem}
    files = _walk(source)
    if format is None:
        found = {name: paths for name in ("coco", "labelme", "voc", "yolo") if (paths := _FINDERS[name](files, source))}
        if maps := _maps(files, source, check=True):
            found["labelmaps"] = maps
        if len(found) > 1:
            raise InputError(f"{source} holds labels as {' and as '.join(found)}; name the format or the subfolder")
        found = found or {name: paths for name in ("csv", "folders") if (paths := _FINDERS[name](files, source))}
        if not found:
            raise InputError(f"no labels were recognised in {source}; point at the label files, or name their format")
        format, chosen = next(iter(found.items()))
    elif not (chosen := _FINDERS[format](files, source)):
        raise InputError(f"{source} holds no {format} labels; check the path and the format")
    return format, {path: path.relative_to(source).with_suffix("").as_posix() for path in chosen}


def _walk(root: Path) -> list[Path]:
    files, seen = [], set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        subfolders[:] = [] if real in seen else sorted(name for name in subfolders if _may_hold_labels(name))
        if real not in seen and "zarr.json" not in names:
            files += [Path(folder, name) for name in sorted(names) if not name.startswith((".", "~$"))]
        seen.add(real)
    return files


def _may_hold_labels(folder: str) -> bool:
    return not folder.startswith((".", "__MACOSX")) and not folder.endswith(".zarr")


def _format_of(file: Path) -> str:
    suffix = file.suffix.lower()
    if suffix == ".json":
        return "labelme" if _json_kind(file) == "labelme" else "coco"
    if suffix == ".txt":
        return "yolo" if _is_yolo(file) else "csv"
    if suffix not in _BY_SUFFIX:
        raise InputError(f"{file} is not a kind of label file that is known; name its format")
    return _BY_SUFFIX[suffix]


def _with_suffix(files: list[Path], *suffixes: str) -> list[Path]:
    return [path for path in files if path.suffix.lower() in suffixes and path.name.lower() not in _NOT_LABELS]


def _json_kind(path: Path) -> str | None:
    with open_text(path) as text:
        while chunk := text.read(1 << 20):
            if key := re.search(r'"(shapes|imagePath|images|annotations)"\s*:', chunk):
                return "labelme" if key[1] in ("shapes", "imagePath") else "coco"
    return None


def _coco(files: list[Path], _: Path) -> list[Path]:
    documents = [path for path in _with_suffix(files, ".json") if _json_kind(path) == "coco"]
    return [path for path in documents if path.name.startswith("instances")] or documents


def _labelme(files: list[Path], _: Path) -> list[Path]:
    """A file that is cut short is kept, so that it is reported."""
    stems = {path.with_suffix("") for path in _with_suffix(files, *IMAGE_SUFFIXES)}
    kinds = {path: _json_kind(path) for path in _with_suffix(files, ".json")}
    found = [path for path, kind in kinds.items() if kind == "labelme" or (not kind and path.with_suffix("") in stems)]
    return found if "labelme" in kinds.values() else []


def _is_yolo(path: Path) -> bool:
    return any(_YOLO_ROW.fullmatch(line) for _, line in islice(read_lines(path), 5))


def _yolo(files: list[Path], _: Path) -> list[Path]:
    """Every text file in a folder that has YOLO rows: an empty one marks an image with no objects."""
    texts = [path for path in _with_suffix(files, ".txt") if not path.name.lower().startswith(("readme", "licen"))]
    folders: set[Path] = set()
    for path in texts:
        if path.parent not in folders and _is_yolo(path):
            folders.add(path.parent)
    return [path for path in texts if path.parent in folders]


def _maps(files: list[Path], root: Path, check: bool = False) -> list[Path]:
    images = _with_suffix(files, *IMAGE_SUFFIXES, ".npy")
    maps = _with_suffix(images, *MAP_SUFFIXES)
    for folder in _MAP_FOLDERS:
        if inside := [path for path in maps if folder in map(str.lower, path.relative_to(root).parts[:-1])]:
            return inside
    if marked := [path for path in maps if re.search(r"[_.-](mask|label|seg|gt)$", path.stem, re.IGNORECASE)]:
        return marked
    if check and not (root.name.lower() in _MAP_FOLDERS and any(path.parent == root for path in maps)):
        photos = {path.with_suffix("") for path in images if path.suffix.lower() not in MAP_SUFFIXES}
        paired = not photos or any(path.with_suffix("") in photos for path in maps)
        return maps if paired and all(_looks_like_ids(path, root) for path in maps[:: len(maps) // 5 + 1]) else []
    return maps


def _looks_like_ids(path: Path, root: Path) -> bool:
    """Rather than a photo or drawing in a folder per class."""
    try:
        ids = read_label_map(path, find_classes(root).colours)
    except InputError:
        return False
    return len(np.unique(ids)) <= _MOST_IDS and (ids[1:] == ids[:-1]).sum() >= _FLAT_SHARE * ids[1:].size


def _tables(files: list[Path], root: Path) -> list[Path]:
    tables = _with_suffix(files, ".csv", ".tsv")
    return [path for path in tables if path.parent == root or path.name == "_classes.csv"]


_FINDERS: dict[str, Callable[[list[Path], Path], list[Path]]] = {
    "coco": _coco,
    "labelme": _labelme,
    "voc": lambda files, _: [path for path in _with_suffix(files, ".xml") if not path.name.endswith(".aux.xml")],
    "yolo": _yolo,
    "labelmaps": _maps,
    "csv": _tables,
    "folders": lambda files, root: [path for path in _with_suffix(files, *IMAGE_SUFFIXES) if path.parent != root],
}
