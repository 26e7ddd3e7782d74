"""Labels in: every format is read into `Labels`."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from codemaps.errors import InputError, NotFoundError
from codemaps.formats.labels.classes import ClassList, find_classes, read_classes
from codemaps.formats.labels.discovery import MAP_SUFFIXES, find_label_files
from codemaps.formats.labels.drawn import read_coco, read_labelme, read_voc, read_yolo
from codemaps.formats.labels.maps import read_maps
from codemaps.formats.labels.model import UNLABELLED, ImageLabels, LabelledBox, Labels
from codemaps.formats.labels.tags import read_folders, read_tag_table, read_tags

__all__ = ["FORMATS", "UNLABELLED", "ImageLabels", "LabelledBox", "Labels", "read_labels"]


def _read_map_files(files: Mapping[Path, str], classes: ClassList) -> Labels:
    return read_maps({name: (str(path), path) for path, name in files.items()}, classes)


_READERS: dict[str, Callable[[Mapping[Path, str], ClassList], Labels]] = {
    "labelmaps": _read_map_files,
    "voc": read_voc,
    "coco": read_coco,
    "yolo": read_yolo,
    "labelme": read_labelme,
    "folders": read_folders,
    "csv": read_tag_table,
}
_SYNONYMS = {"png": "labelmaps", "masks": "labelmaps", "labelmap": "labelmaps", "folder": "folders", "tags": "csv"}
FORMATS = tuple(_READERS)


def read_labels(source: str | os.PathLike | Mapping[Any, Any], format: str | None = None) -> Labels:
    """Read a file or folder of labels, or a dict from image paths to label maps or class names."""
    if isinstance(source, Mapping):
        return _from_mapping({os.fspath(image): label for image, label in source.items()})
    if format is not None:
        format = _SYNONYMS.get(format.lower(), format.lower())
        if format not in FORMATS:
            raise InputError(f"there is no label format {format!r}; choose one of {', '.join(FORMATS)}")
    path = Path(source).expanduser().resolve()
    if not path.exists():
        raise NotFoundError(f"there are no labels at {source}; check the path")
    config = path if path.suffix.lower() in (".yaml", ".yml") and path.is_file() else None
    format, files = find_label_files(config.parent if config else path, "yolo" if config else format)
    classes = read_classes(config) if config else ClassList() if format == "coco" else find_classes(path)
    labels = _READERS[format](files, classes)
    if not labels.classes or not labels.images:
        raise InputError(f"{source}, read as {format}, labels nothing; check it, or name its format")
    return replace(labels, format=format)


def _from_mapping(labels: dict[str, Any]) -> Labels:
    def is_map(label: Any) -> bool:
        if isinstance(label, str | os.PathLike):
            return Path(label).suffix.lower() in MAP_SUFFIXES
        return isinstance(label, Image.Image) or np.ndim(label) > 1

    if unlabelled := [name for name, label in labels.items() if label is None]:
        raise InputError(f"the label of {unlabelled[0]} is None; leave the image out, or give [] if it shows no class")
    kinds = set(map(is_map, labels.values()))
    if len(kinds) != 1:
        raise InputError("give every image a label map, or every image a class name or a list of them")
    if kinds == {True}:
        maps = {name: ("", np.asarray(label) if isinstance(label, list) else label) for name, label in labels.items()}
        return replace(read_maps(maps, ClassList()), format="labelmaps")
    tags = {name: [*map(str, [label] if np.isscalar(label) else label)] for name, label in labels.items()}
    return replace(read_tags(tags, "", ClassList()), format="csv")
