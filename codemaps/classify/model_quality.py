"""Measuring a model or a sweep against labels."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from codemaps.classify.answers import Answer
from codemaps.classify.evaluation import Evaluation, means
from codemaps.classify.examples import Examples
from codemaps.classify.model import BACKGROUND, UNKNOWN, Model
from codemaps.errors import InputError
from codemaps.formats.findings import Finding, Instance
from codemaps.formats.rle import encode_rle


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
    overlaps: dict[int, float] = {}
    for number, answer in enumerate(answers(examples.ids)):
        scores[number, slots[:-1]] = answer.all_scores()
        if examples.has_regions and answer.localised and model.segments:
            common, actual, predicted = found = _count_pixels(examples.truth(number), answer.paint(slots), len(names))
            counts += found
            if (shown := actual + predicted > 0).any():
                overlaps[number] = float(np.mean(common[shown] / (actual + predicted - common)[shown]))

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
    metrics = means(rows.values())
    if counts[1].any():
        metrics["pixel_accuracy"] = float(counts[0].sum() / counts[1].sum())

    def show(number: int) -> dict[str, Finding]:
        found = next(answers(examples.ids[number : number + 1])).finding()
        if not examples.has_regions:
            return {"found": found}
        truth = examples.truth(number)
        labelled = [Instance(names[column], 1, encode_rle(truth == column)) for column in np.unique(truth[truth >= 0])]
        return {"found": found, "labelled": replace(found, instances=labelled)}

    merits = overlaps or dict(enumerate(_margins(scores[:, :-1], examples.tags).tolist()))
    ranked_by = "IoU" if overlaps else "the margin of true classes over false ones"
    cases = [(merit, partial(show, number)) for number, merit in merits.items()]
    return Evaluation(len(examples), metrics, rows, ranked_by, cases)


def _margins(scores: np.ndarray, tags: np.ndarray) -> np.ndarray:
    """By how much each image's weakest true class beats its strongest false one."""
    weakest = np.where(tags > 0, scores, np.inf).min(axis=1)
    strongest = np.where(tags == 0, scores, -np.inf).max(axis=1)
    return np.nan_to_num(weakest, posinf=0) - np.nan_to_num(strongest, neginf=0)


def _count_pixels(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """(3, slots): the labelled pixels in both maps, in the truth, and in the prediction."""
    actual, predicted = truth[truth != UNKNOWN], predicted[truth != UNKNOWN]
    actual[actual == BACKGROUND] = classes + 1
    return np.stack([np.bincount(v, minlength=classes + 2) for v in (actual[actual == predicted], actual, predicted)])
