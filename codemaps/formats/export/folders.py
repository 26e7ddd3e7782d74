"""Exports of one file an image, named and nested as the photos are."""

import csv
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from codemaps.formats.cells import spreadsheet_cell
from codemaps.formats.export.naming import ClassIds, file_stems
from codemaps.formats.findings import Finding, Instance
from codemaps.formats.labelmaps import label_map_image
from codemaps.formats.pictures import cutout
from codemaps.formats.rle import decode_rle

_NUDGE = 0.25  # into the pixel, so that readers which round and readers which truncate agree
_OUTLINE_CORNERS = 400  # at most this many of an outline's points are tried as ends of a bridge


def write_masks(findings: Iterable[Finding], folder: Path, _: ClassIds) -> None:
    def write(finding: Finding, path: Path) -> None:
        Image.fromarray(decode_rle(finding.rle) * np.uint8(255)).save(path, compress_level=1)

    _write_each(findings, folder, ".png", write)


def write_label_maps(findings: Iterable[Finding], folder: Path, ids: ClassIds) -> None:
    def write(finding: Finding, path: Path) -> None:
        labels = np.full(finding.size[::-1], ids.background, np.uint32)
        for instance in finding.instances:
            labels[decode_rle(instance.rle)] = ids[instance.label]
        label_map_image(labels).save(path, compress_level=1)

    _write_each(findings, folder, ".png", write)
    rows = [(id, spreadsheet_cell(name)) for name, id in ids.items()]
    if ids.background:  # otherwise 0 is understood
        rows.append((ids.background, "background"))
    with (folder / "classes.csv").open("w", encoding="utf-8-sig", newline="") as out:
        csv.writer(out).writerows([("id", "name"), *rows])


def write_cutouts(findings: Iterable[Finding], folder: Path, _: ClassIds) -> None:
    found = (finding for finding in findings if finding.box[2])
    _write_each(found, folder, ".png", lambda finding, path: cutout(finding).save(path, compress_level=3))


def write_yolo(findings: Iterable[Finding], folder: Path, ids: ClassIds) -> None:
    numbers = {label: number for number, label in enumerate(ids)}  # YOLO counts from 0, without gaps

    def write(finding: Finding, path: Path) -> None:
        with path.open("w", encoding="utf-8") as out:
            for instance in finding.instances:
                number = numbers.setdefault(instance.label, len(numbers))
                for outline in _outlines(instance):
                    points = " ".join(f"{value:.6f}" for value in ((outline + _NUDGE) / finding.size).ravel().tolist())
                    out.write(f"{number} {points}\n")

    (folder / "labels").mkdir()
    _write_each(findings, folder / "labels", ".txt", write)
    config = {"train": "images", "val": "images", "names": dict(enumerate(numbers))}
    (folder / "data.yaml").write_text(yaml.safe_dump(config, allow_unicode=True, sort_keys=False), "utf-8")


def _write_each(findings: Iterable[Finding], folder: Path, suffix: str, write: Callable[[Finding, Path], None]) -> None:
    """Files get their names at the end, since those depend on all the paths."""

    def draft(number: int) -> Path:
        return folder.with_name(f"{folder.name}.{number}{suffix}")

    places = []
    for number, finding in enumerate(findings):
        write(finding, draft(number))
        places.append((finding.path, finding.page))
    for number, stem in enumerate(file_stems(places)):
        path = folder / (stem + suffix)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft(number).rename(path)


def _outlines(instance: Instance) -> list[np.ndarray]:
    """One polygon for each part. YOLO has no holes, so each is joined to its outline by a bridge of no width."""
    import cv2

    if not instance.box[2]:
        return []
    mask = decode_rle(instance.rle, box=instance.box).view(np.uint8)
    contours, hierarchy = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE, offset=instance.box[:2])
    parents = hierarchy.reshape(-1, 4)[:, 3]
    outlines = {number: contours[number].reshape(-1, 2) for number in np.flatnonzero(parents < 0).tolist()}
    for number in np.flatnonzero(parents >= 0).tolist():
        outlines[parents[number]] = _bridge(outlines[parents[number]], contours[number].reshape(-1, 2))
    return [np.resize(outline, (max(3, len(outline)), 2)) for outline in outlines.values()]


def _bridge(outline: np.ndarray, hole: np.ndarray) -> np.ndarray:
    step = len(outline) // _OUTLINE_CORNERS + 1
    distances = np.abs(outline[::step, None] - hole).sum(2)
    near, start = np.unravel_index(distances.argmin(), distances.shape)
    return np.concatenate([outline[: near * step + 1], hole[start:], hole[: start + 1], outline[near * step :]])
