"""Measuring a model, a sweep or search against labels."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from codemaps.classify.answers import Answer
from codemaps.classify.examples import Examples
from codemaps.classify.model import BACKGROUND, UNKNOWN, Model
from codemaps.errors import InputError
from codemaps.formats.findings import Finding, Instance
from codemaps.formats.rle import encode_rle
from codemaps.search.hits import Hit, Hits
from codemaps.search.query import Query

if TYPE_CHECKING:
    from PIL.Image import Image

_CASES = 4  # of the best, and of the worst
_DEPTH, _MAX_HITS = 100, 5000
_FOUND_IOU = 0.5
_MEANS = {"ap": "map", "iou": "miou", "accuracy": "class_accuracy"}
Case = tuple[float, Callable[[], dict[str, Finding]]]  # a measure, and what there is to show by title


@dataclass(frozen=True, repr=False)
class Evaluation:
    """`metrics` are means over the classes of the measures in `classes`, each of which has a row for each class."""

    images: int
    metrics: dict[str, float]
    classes: dict[str, dict[str, float]]
    ranked_by: str  # what `picture` ranks the cases by
    cases: Sequence[Case] = field(default=(), compare=False)

    def __getitem__(self, metric: str) -> float:
        return self.metrics[metric]

    def to_json(self) -> dict[str, Any]:
        return {"images": self.images, **self.metrics, "classes": self.classes}

    def picture(self) -> "Image":
        """The best and the worst cases, outlined. This reads their photos."""
        from codemaps.classify.pictures import titled_sheets

        ranked = sorted(self.cases, key=lambda case: -case[0])
        groups = defaultdict(list)
        for end, cases in (("Best", ranked[:_CASES]), ("Worst", ranked[::-1][:_CASES])):
            for value, show in cases:
                for title, finding in show().items():
                    groups[f"{end} by {self.ranked_by}: {title}"].append(replace(finding, score=value))
        if not groups:
            raise InputError("no search found a labelled image, so there is nothing to show")
        return titled_sheets(groups)

    def __repr__(self) -> str:
        measures = list(dict.fromkeys(measure for row in self.classes.values() for measure in row))
        rows = [["class", *measures]]
        rows += [[name, *(_cell(row.get(measure)) for measure in measures)] for name, row in self.classes.items()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
        summary = ", ".join(f"{name} {value:.3f}" for name, value in self.metrics.items())
        return "\n".join([*lines, "", f"{self.images:,} images: {summary}"])


def _cell(value: float | None) -> str:
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.3f}"


def evaluate_model(examples: Examples, model: Model, answers: Callable[[np.ndarray], Iterator[Answer]]) -> Evaluation:
    """Classes are matched by name. Unlabelled pixels and difficult objects count neither way."""
    from sklearn.metrics import average_precision_score

    names = list(examples.classes.values())
    columns = {name: column for column, name in enumerate(names)}
    if not columns.keys() & set(model.names):
        raise InputError(f"the model knows none of these classes, such as {names[0]!r}; name them as in training")
    # After the labels' classes come one slot for those that only the model knows, and one for the background.
    slots = np.array([*(columns.get(name, len(names)) for name in model.names), len(names) + 1], np.int16)
    scores, counts = np.zeros((len(examples), len(names) + 1), np.float32), np.zeros((3, len(names) + 2), np.int64)
    overlaps = []
    for number, answer in enumerate(answers(examples.ids)):
        scores[number, slots[:-1]] = answer.all_scores()
        if examples.has_regions and answer.localised and model.segments:
            common, actual, predicted = found = _count_pixels(examples.truth(number), answer.paint(slots), len(names))
            counts += found
            if (shown := actual + predicted > 0).any():
                overlaps.append((float(np.mean(common[shown] / (actual + predicted - common)[shown])), number))

    rows: dict[str, dict[str, float]] = {}
    for column, tags in enumerate(examples.tags.T):
        if (tags > 0).any():
            known = names[column] in model.names
            precision = average_precision_score(tags[tags >= 0], scores[tags >= 0, column]) if known else 0
            rows[names[column]] = {"images": int((tags > 0).sum()), "ap": float(precision)}
    for column in np.flatnonzero(counts[1]).tolist():
        common, actual, predicted = counts[:, column].tolist()
        row = rows.setdefault(names[column] if column < len(names) else "(background)", {})
        row |= {"iou": common / (actual + predicted - common), "accuracy": common / actual}
    metrics = _means(rows) | ({"pixel_accuracy": float(counts[0].sum() / counts[1].sum())} if counts[1].any() else {})

    def show(number: int) -> dict[str, Finding]:
        found = next(answers(examples.ids[number : number + 1])).finding()
        if not examples.has_regions:
            return {"found": found}
        truth = examples.truth(number)
        labelled = [Instance(names[column], 1, encode_rle(truth == column)) for column in np.unique(truth[truth >= 0])]
        return {"found": found, "labelled": replace(found, instances=labelled)}

    # An image's margin: by how much its weakest true class beats its strongest false one.
    scores = scores[:, :-1]
    weakest = np.where(examples.tags > 0, scores, np.inf).min(axis=1)
    strongest = np.where(examples.tags == 0, scores, -np.inf).max(axis=1)
    margins = np.nan_to_num(weakest, posinf=0) - np.nan_to_num(strongest, neginf=0)
    cases = [
        (value, partial(show, number))
        for value, number in overlaps or zip(margins.tolist(), range(len(margins)), strict=True)
    ]
    ranked_by = "IoU" if overlaps else "the margin of true classes over false ones"
    return Evaluation(len(examples), metrics, rows, ranked_by, cases)


def _count_pixels(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """(3, slots): the labelled pixels in both maps, in the truth, and in the prediction."""
    actual, predicted = truth[truth != UNKNOWN], predicted[truth != UNKNOWN]
    actual[actual == BACKGROUND] = classes + 1
    return np.stack([np.bincount(v, minlength=classes + 2) for v in (actual[actual == predicted], actual, predicted)])


def evaluate_search(examples: Examples, search: Callable[..., Hits], queries: int) -> Evaluation:
    """Ask with up to `queries` examples of each class, and judge the first hits that are among the other examples."""
    numbers = {image_id: number for number, image_id in enumerate(examples.ids.tolist())}
    wanted = min(_DEPTH * len(examples.collection.snapshot) // len(examples) + 1, _MAX_HITS)
    rows: dict[str, dict[str, float]] = {}
    cases: list[Case] = []
    for column, name in enumerate(examples.classes.values()):
        tags, measures = examples.tags[:, column], []
        showing = np.flatnonzero(tags > 0)
        for asked in showing[:: -(-len(showing) // queries)] if len(showing) > 1 else ():
            mask = examples.truth(asked) == column if examples.has_regions else None
            if mask is not None and not mask.any():
                continue
            hits = search(Query(int(examples.ids[asked]), mask=mask), k=wanted)
            judged = [(hit, numbers[hit.id]) for hit in hits if hit.id in numbers and tags[numbers[hit.id]] >= 0][
                :_DEPTH
            ]
            right, relevant = np.array([tags[number] > 0 for _, number in judged], bool), len(showing) - 1
            measure = {"image_ap": _average_precision(right, relevant)}
            if mask is not None:
                ious = [_iou(hit.mask, examples.truth(n), column) if tags[n] > 0 else 0.0 for hit, n in judged]
                measure["mask_ap"] = _average_precision(np.array(ious) >= _FOUND_IOU, relevant)
                measure["top2_iou"] = sum(ious[:2]) / min(relevant, 2)
            measures.append(measure)
            if judged:
                cases.append(
                    (ious[0] if mask is not None else measure["image_ap"], partial(_first_hit, judged[0][0], name))
                )
        if measures:
            rows[name] = {"queries": len(measures)} | _means(dict(enumerate(measures)))
    if not rows:
        raise InputError("no class is labelled in two images, so no search has anything to find; label more")
    ranked_by = "IoU" if examples.has_regions else "average precision"
    return Evaluation(len(examples), _means(rows), rows, ranked_by, cases)


def _first_hit(hit: Hit, name: str) -> dict[str, Finding]:
    return {"first hit": replace(hit, label=name).finding()}


def _average_precision(right: np.ndarray, relevant: int) -> float:
    ranks = np.flatnonzero(right) + 1
    return float((np.arange(1, len(ranks) + 1) / ranks).sum() / min(relevant, _DEPTH))


def _iou(mask: np.ndarray, truth: np.ndarray, column: int) -> float:
    actual = truth == column
    return float(np.count_nonzero(mask & actual) / (np.count_nonzero(mask & (truth != UNKNOWN) | actual) or 1))


def _means(rows: Mapping[Any, Mapping[str, float]]) -> dict[str, float]:
    measures = dict.fromkeys(name for row in rows.values() for name, value in row.items() if not isinstance(value, int))
    return {
        _MEANS.get(name, name): float(np.mean([row[name] for row in rows.values() if name in row])) for name in measures
    }
