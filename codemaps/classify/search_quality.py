"""Measuring search against labels."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from codemaps.classify.evaluation import Case, Evaluation, means
from codemaps.classify.examples import Examples
from codemaps.classify.model import UNKNOWN
from codemaps.errors import InputError
from codemaps.formats.findings import Finding
from codemaps.search.hits import Hit, Hits
from codemaps.search.query import Query

_DEPTH, _MAX_HITS = 100, 5000
_FOUND_IOU = 0.5


def evaluate_search(examples: Examples, search: Callable[..., Hits], queries: int) -> Evaluation:
    """Ask with up to `queries` examples of each class, and judge the first hits that are among the other examples."""
    numbers = {image_id: number for number, image_id in enumerate(examples.ids.tolist())}
    wanted = min(_DEPTH * len(examples.collection.snapshot) // len(examples) + 1, _MAX_HITS)
    rows: dict[str, dict[str, float]] = {}
    cases: list[Case] = []
    for column, name in enumerate(examples.classes.values()):
        tags, measures = examples.tags[:, column], []
        showing = np.flatnonzero(tags > 0)
        if len(showing) < 2:
            continue
        for asked in showing[:: math.ceil(len(showing) / queries)]:
            mask = examples.truth(asked) == column if examples.has_regions else None
            if mask is not None and not mask.any():
                continue
            hits = search(Query(int(examples.ids[asked]), mask=mask), k=wanted)
            labelled = [(hit, numbers[hit.id]) for hit in hits if hit.id in numbers]
            judged = [(hit, number) for hit, number in labelled if tags[number] >= 0][:_DEPTH]
            right, relevant = np.array([tags[number] > 0 for _, number in judged], bool), len(showing) - 1
            measure = {"image_ap": _average_precision(right, relevant)}
            if mask is not None:
                ious = [_iou(hit.mask, examples.truth(n), column) if tags[n] > 0 else 0.0 for hit, n in judged]
                measure["mask_ap"] = _average_precision(np.array(ious) >= _FOUND_IOU, relevant)
                measure["top2_iou"] = sum(ious[:2]) / min(relevant, 2)
            measures.append(measure)
            if judged:
                merit = measure["image_ap"] if mask is None else ious[0]
                cases.append((merit, partial(_first_hit, judged[0][0], name)))
        if measures:
            rows[name] = {"queries": len(measures)} | means(measures)
    if not rows:
        raise InputError("no class is labelled in two images, so no search has anything to find; label more")
    ranked_by = "IoU" if examples.has_regions else "average precision"
    return Evaluation(len(examples), means(rows.values()), rows, ranked_by, cases)


def _first_hit(hit: Hit, name: str) -> dict[str, Finding]:
    return {"first hit": replace(hit, label=name).finding()}


def _average_precision(right: np.ndarray, relevant: int) -> float:
    ranks = np.flatnonzero(right) + 1
    return float((np.arange(1, len(ranks) + 1) / ranks).sum() / min(relevant, _DEPTH))


def _iou(mask: np.ndarray, truth: np.ndarray, column: int) -> float:
    actual = truth == column
    return float(np.count_nonzero(mask & actual) / (np.count_nonzero(mask & (truth != UNKNOWN) | actual) or 1))
