"""Search quality on labelled sets, through the public API: `python -m benchmarks.search_quality DATA WORK`.

A set has images/, labels/ (PNGs of class ids; 255 is unlabelled) and queries.csv (image, class). A query is that
class's pixels in that image, and an image is relevant if the class covers over 0.5% of it.
"""

import argparse
import csv
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

import codemaps
from benchmarks import harness
from codemaps import Hit, Query

DEPTH = 100
UNLABELLED = 255
FEEDBACK = 5


@dataclass
class LabelledSet:
    folder: Path

    @cached_property
    def labels(self) -> dict[str, np.ndarray]:
        images = sorted((self.folder / "images").iterdir())
        return {str(path): np.asarray(Image.open(self.folder / "labels" / f"{path.stem}.png")) for path in images}

    @cached_property
    def showing(self) -> dict[int, set[str]]:
        """The relevant images of each class."""
        images: dict[int, set[str]] = {}
        for path, labels in self.labels.items():
            for name in np.flatnonzero(np.bincount(labels.ravel()) > 0.005 * labels.size).tolist():
                images.setdefault(name, set()).add(path)
        return images

    @cached_property
    def queries(self) -> list[tuple[str, int]]:
        with (self.folder / "queries.csv").open(newline="") as file:
            return [(str(self.folder / "images" / row["image"]), int(row["class"])) for row in csv.DictReader(file)]

    def overlap(self, path: str, mask: np.ndarray, name: int) -> float:
        truth, marked = self.labels[path] == name, mask & (self.labels[path] != UNLABELLED)
        return np.count_nonzero(truth & marked) / max(np.count_nonzero(truth | marked), 1)


def average_precision(good: Sequence[bool], relevant: int) -> float:
    ranks = np.flatnonzero(good) + 1
    return float(np.sum(np.arange(1, len(ranks) + 1) / ranks) / max(min(relevant, DEPTH), 1))


def largest_part(mask: np.ndarray) -> np.ndarray:
    parts = ndimage.label(mask)[0]
    return parts == np.bincount(parts[mask]).argmax()


def as_box(path: str, mask: np.ndarray) -> Query:
    rows, columns = ndimage.find_objects(largest_part(mask).astype(int))[0]
    return Query(path, box=(columns.start, rows.start, columns.stop, rows.stop))


def as_click(path: str, mask: np.ndarray) -> Query:
    depths = ndimage.distance_transform_edt(np.pad(largest_part(mask), 1))
    y, x = np.unravel_index(depths.argmax(), depths.shape)
    return Query(path, point=(x - 1, y - 1))


FORMS: dict[str, Callable[[str, np.ndarray], Query]] = {
    "mask": Query,
    "box": as_box,
    "click": as_click,
    "outside": lambda path, mask: Query(Image.open(path), mask),
}


def searches(index: codemaps.Index, data: LabelledSet, form: str, **options) -> Iterator[tuple[str, int, list[Hit]]]:
    for path, name in data.queries:
        hits = index.search(FORMS[form](path, data.labels[path] == name), k=DEPTH + 1, **options)
        yield path, name, [hit for hit in hits if hit.path != path][:DEPTH]


def ranking(index: codemaps.Index, data: LabelledSet, form: str, **options) -> dict[str, float]:
    """Mask AP counts a hit only at an IoU of 0.5. The top-2 figures are those of the paper's section 6.3."""
    rows = []
    for path, name, hits in searches(index, data, form, **options):
        relevant = data.showing[name] - {path}
        found = [hit.path in relevant for hit in hits]
        overlaps = np.array([data.overlap(hit.path, hit.mask, name) if hit.path in relevant else 0 for hit in hits])
        aps = [average_precision(good, len(relevant)) for good in (found, overlaps >= 0.5)]
        rows.append([*aps, overlaps[:2].mean(), np.mean(overlaps[:2] >= 0.5)])
    return dict(zip(("image AP", "mask AP", "top-2 IoU", "top-2 pass"), np.mean(rows, axis=0), strict=True))


def feedback(index: codemaps.Index, data: LabelledSet) -> dict[str, float]:
    """Accept the first five right hits and reject the first five wrong ones. Neither ranking holds those ten."""
    rows = []
    for path, name in data.queries:
        query = Query(path, data.labels[path] == name)
        hits = index.search(query, k=DEPTH + 2 * FEEDBACK)
        accepted = [hit for hit in hits if hit.path in data.showing[name]][:FEEDBACK]
        rejected = [hit for hit in hits if hit.path not in data.showing[name]][:FEEDBACK]
        judged = {path, *(hit.path for hit in accepted + rejected)}
        if relevant := data.showing[name] - judged:
            refined = index.search([query, *accepted], negative=rejected, k=DEPTH)
            rankings = ([hit.path in relevant for hit in some if hit.path not in judged] for some in (hits, refined))
            rows.append([average_precision(good[:DEPTH], len(relevant)) for good in rankings])
    return dict(zip(("image AP before", "after"), np.mean(rows, axis=0), strict=True))


def thresholds(index: codemaps.Index, data: LabelledSet) -> dict[str, float]:
    """At each min_score, the share of relevant images that pass, and of other images."""
    scores: dict[bool, list[float]] = {True: [], False: []}
    for path, name in data.queries:
        for hit in index.iter_search(path, mask=data.labels[path] == name, complete=False):
            scores[hit.path in data.showing[name]].append(hit.score)
    return {
        f"{kind} at {lowest}": np.mean(np.array(scores[relevant]) >= lowest)
        for lowest in (0.4, 0.5, 0.6, 0.7, 0.8)
        for kind, relevant in (("right", True), ("wrong", False))
    }


def snapping(index: codemaps.Index, data: LabelledSet) -> dict[str, float]:
    rows = []
    for path, name in data.queries:
        for hit in index.search(path, mask=data.labels[path] == name, k=2):
            rows.append([data.overlap(hit.path, form.mask, name) for form in (hit, hit.snap())])
    return dict(zip(("top-2 IoU", "snapped"), np.mean(rows, axis=0), strict=True))


def held_out(index: codemaps.Index, folder: Path, **options) -> dict[str, float]:
    """Five box queries a class on a set with PASCAL VOC boxes, on which nothing was fitted or chosen."""
    rows, paths = [], sorted(index.paths())
    labelled = codemaps.read_labels(folder / "Annotations").match(paths)
    boxes = {path: labels.boxes(Image.open(path).size) for path, labels in labelled.items()}
    for name in sorted({item.class_id for items in boxes.values() for item in items}):
        truths = {path: [item.box for item in boxes[path] if item.class_id == name] for path in paths}
        showing = [path for path in paths if truths[path]]
        for path in [path for path in showing if name in labelled[path].tags][:5]:
            hits = index.search(path, box=max(truths[path], key=box_area), k=DEPTH, **options)
            overlaps = [
                max((box_iou(hit.segments[0].box, box) for box in truths[hit.path]), default=0) for hit in hits[:2]
            ]
            rows.append([average_precision([hit.path in showing for hit in hits], len(showing) - 1), np.mean(overlaps)])
    return dict(zip(("image AP", "top-2 box IoU"), np.mean(rows, axis=0), strict=True))


def box_area(box: Sequence[float]) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def box_iou(first: Sequence[float], second: Sequence[float]) -> float:
    shared = box_area([*np.maximum(first[:2], second[:2]), *np.minimum(first[2:], second[2:])])
    return shared / (box_area(first) + box_area(second) - shared)


PAPER = {"complete": False, "expand": False}
MEASURES: dict[str, Callable[[codemaps.Index, LabelledSet], dict[str, float]]] = {
    **{form: lambda index, data, form=form: ranking(index, data, form) for form in FORMS},
    "paper": lambda index, data: ranking(index, data, "mask", **PAPER),
    "feedback": feedback,
    "thresholds": thresholds,
    "snap": snapping,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="a folder in which to keep the stores")
    parser.add_argument("--sets", nargs="+", default=["msrc21", "davis20", "coco415"])
    parser.add_argument("--encoder", default="dinov2")
    parser.add_argument("--measures", nargs="+", choices=MEASURES, default=["mask"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", codemaps.SmallQueryWarning)
    for name in arguments.sets:
        index = harness.store(arguments.data.resolve(), arguments.work, name, arguments.encoder)
        folder = arguments.data.resolve() / name
        if (folder / "Annotations").is_dir():
            results = {"boxes": held_out(index, folder), "paper": held_out(index, folder, **PAPER)}.items()
        else:
            data = LabelledSet(folder)
            results = ((measure, MEASURES[measure](index, data)) for measure in arguments.measures)
        for measure, result in results:
            figures = ", ".join(f"{what} {value:.3f}" for what, value in result.items())
            print(f"{name} {arguments.encoder} {measure}: {figures}", flush=True)


if __name__ == "__main__":
    main()
