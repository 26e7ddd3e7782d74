"""What an evaluation gives: measures by class, and the best and worst cases."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from codemaps.errors import InputError
from codemaps.formats.findings import Finding

if TYPE_CHECKING:
    from PIL.Image import Image

_CASES = 4  # of the best, and of the worst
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


def means(rows: Collection[Mapping[str, float]]) -> dict[str, float]:
    """Of each measure, over the rows that have it. Whole numbers are counts, and are left out."""
    measures = dict.fromkeys(name for row in rows for name, value in row.items() if not isinstance(value, int))
    return {_MEANS.get(name, name): float(np.mean([row[name] for row in rows if name in row])) for name in measures}
