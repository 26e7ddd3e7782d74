"""Finding the indexed images that labels and lists of names speak of."""

import os
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from codemaps.classify.examples import Examples
from codemaps.classify.model import MAX_CLASSES
from codemaps.errors import InputError, NotFoundError
from codemaps.formats.labels import Labels, read_labels
from codemaps.formats.labels.matching import match_names
from codemaps.formats.locations import canonical, is_under
from codemaps.formats.tables import MANIFEST_SUFFIXES, read_manifest

if TYPE_CHECKING:
    from codemaps.collection import Collection

Images = Iterable[str | os.PathLike] | str | os.PathLike
_VOC_FLAG = re.compile(r"\s+(-1|0|1)$")  # ends the lines of PASCAL VOC's lists for one class


class LabelWarning(UserWarning):
    """Some labels or images were left out, or are too few to learn much from."""


def gather(collection: "Collection", source: Any, images: Images | None, format: str | None) -> Examples:
    """The labelled ones among `images`, or among all that are indexed."""
    if not isinstance(source, Labels | Mapping | str | os.PathLike):
        raise InputError(f"labels are a file, a folder, a dict or hits, not {type(source).__name__}")
    labels = source if isinstance(source, Labels) else read_labels(source, format)
    indexed = _first_pages(collection)
    matched = labels.match(indexed)
    if not matched:
        raise InputError(f"no label, such as {labels.images[0].name}, names an indexed image; add the images first")
    if images is None:
        found = set(map(id, matched.values()))
        _warn([image.name for image in labels.images if id(image) not in found], "labelled images are not indexed")
    else:
        chosen = _chosen_paths(images, indexed)
        matched = {path: matched[path] for path in chosen if path in matched}
        if not matched:
            raise InputError("none of the chosen images has a label; choose others, or leave the choice out")
        _warn([path for path in chosen if path not in matched], "chosen images have no label")
    ids = np.array([indexed[path] for path in matched])
    classes = dict(sorted(labels.classes.items()))
    examples = Examples(collection, ids, list(matched.values()), classes, labels.background, labels.has_regions)
    return examples.subset(ids.argsort())


def teachable(examples: Examples) -> Examples:
    """Without the classes that no example shows."""
    counts = dict(zip(examples.classes, (examples.tags > 0).sum(axis=0), strict=True))
    classes = {class_id: name for class_id, name in examples.classes.items() if counts[class_id]}
    if not 0 < len(classes) <= MAX_CLASSES:
        raise InputError(f"the labelled images show {len(classes):,} classes; a model takes 1 to {MAX_CLASSES:,}")
    _warn([name for key, name in examples.classes.items() if not counts[key]], "classes have no example")
    if lone := [name for class_id, name in classes.items() if counts[class_id] == 1]:
        warnings.warn(f"these classes have one example, and may be found poorly: {_some(lone)}", LabelWarning, 4)
    return examples if len(classes) == len(counts) else replace(examples, classes=classes)


def chosen_ids(collection: "Collection", images: Images) -> np.ndarray:
    """Of all their pages, ascending."""
    rows = collection.snapshot.lookup(_chosen_paths(images, _first_pages(collection))).values()
    return np.array(sorted(info.id for pages in rows for info in pages if info.reason is None), np.int64)


def _first_pages(collection: "Collection") -> dict[str, int]:
    ids: dict[str, int] = {}
    for info in collection.snapshot.iter_infos():
        ids.setdefault(info.path, info.id)
    return ids


def _chosen_paths(images: Images, indexed: Mapping[str, int]) -> list[str]:
    """From paths, folders, bare names such as `cow` or `cow.jpg`, or a text file or table that lists those."""
    names = [os.fspath(name) for name in ([images] if isinstance(images, str | os.PathLike) else images)]
    if len(names) == 1 and (suffix := Path(names[0]).suffix.lower()) in MANIFEST_SUFFIXES:
        listing = Path(names[0]).expanduser()
        listed = [_VOC_FLAG.sub("", name) for name, _ in read_manifest(listing, suffix)]
        names = [str(listing.parent / n) if "://" not in n and (listing.parent / n).is_file() else n for n in listed]
    paths, loose = [], []
    for name in dict.fromkeys(names):
        path = canonical(name)
        if path in indexed:
            paths.append(path)
        elif Path(path).is_dir() or name.endswith("/"):
            paths += [candidate for candidate in indexed if is_under(candidate, path.rstrip("/"))]
        elif Path(name).is_absolute() or "://" in name:
            raise NotFoundError(f"{path} is not in the index; add it first")
        else:
            loose.append(name)
    matched = match_names([(name, "", "") for name in loose], indexed) if loose else {}
    if missing := sorted(set(range(len(loose))) - set(matched.values())):
        absent = _some([loose[number] for number in missing])
        raise NotFoundError(f"no indexed image or folder is named {absent}; check the names, or add the images first")
    return list(dict.fromkeys([*paths, *matched]))


def _warn(names: Sequence[str], problem: str) -> None:
    if names:
        warnings.warn(f"left out {len(names):,} because these {problem}: {_some(names)}", LabelWarning, 5)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4:,} more" if len(names) > 4 else "")
