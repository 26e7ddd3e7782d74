"""Labels joined to indexed images: what training and evaluation start from."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from codemaps.classify.model import BACKGROUND, UNKNOWN
from codemaps.classify.running import batches, run
from codemaps.core.lattice import resize_nearest
from codemaps.core.packed import PackedCodemaps

if TYPE_CHECKING:
    from codemaps.collection import Collection
    from codemaps.formats.labels import ImageLabels

T = TypeVar("T")
_PER_TASK = 32


@dataclass(frozen=True, eq=False)
class Examples:
    """Picklable. Example n is the indexed image ids[n], with labels[n]."""

    collection: "Collection"
    ids: np.ndarray
    labels: list["ImageLabels"]
    classes: dict[int, str]  # id in the labels -> name, in the order of the columns
    background: int
    has_regions: bool

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def tags(self) -> np.ndarray:
        """(n, classes) int8: 1 present, 0 absent, -1 present only as a difficult object, which counts neither way."""
        columns = {class_id: column for column, class_id in enumerate(self.classes)}
        tags = np.zeros((len(self), len(columns)), np.int8)
        for row, labels in zip(tags, self.labels, strict=True):
            for class_ids, value in ((labels.difficult, -1), (labels.tags, 1)):
                row[[columns[class_id] for class_id in class_ids if class_id in columns]] = value
        return tags

    def truth(self, number: int, size: tuple[int, int] | None = None) -> np.ndarray:
        """Example `number`'s int16 map of columns, BACKGROUND and UNKNOWN, at `size` or the upright original's."""
        info = self.collection.snapshot.info(int(self.ids[number]))
        label_map = self.labels[number].label_map(info.size, info.orientation)
        label_map = resize_nearest(label_map, size or info.size)
        columns = np.full(max(int(label_map.max()), self.background, *self.classes) + 2, UNKNOWN, np.int16)
        columns[self.background] = BACKGROUND
        columns[list(self.classes)] = np.arange(len(self.classes))
        return columns[label_map]  # unlabelled pixels, at -1, take the spare last entry

    @property
    def dims(self) -> int:
        return self.collection.snapshot.read(self.ids[:1]).dims

    def packed(self) -> Iterator[PackedCodemaps]:
        return map(self.collection.snapshot.read, batches(self.collection, self.ids, len(self.classes)))

    def map(
        self,
        function: Callable[["Examples", int], T],
        title: str,
        client: Any,
        workers: int | None,
        seconds_each: float = 0.005,
    ) -> list[T]:
        """`function(examples, number)` for each example, in order; on Dask if there are many."""
        spans = (slice(start, start + _PER_TASK) for start in range(0, len(self), _PER_TASK))
        items = [(self.ids[span], self.labels[span], span.start) for span in spans]
        task = partial(_map_some, function, self.subset([]))
        done = run(task, items, self.collection, title, len(self) * seconds_each, client, workers)
        by_start = {start: values for (_, _, start), values in done}
        return [value for start in sorted(by_start) for value in by_start[start]]

    def subset(self, numbers: Iterable[int]) -> "Examples":
        chosen = list(numbers)
        return replace(self, ids=self.ids[chosen], labels=[self.labels[number] for number in chosen])

    def folds(self, count: int) -> np.ndarray:
        """(n,) a fold for each example, with each class spread over the folds."""
        rarity = (self.tags > 0) / np.maximum((self.tags > 0).sum(axis=0), 1)
        return np.argsort(np.argsort(rarity.argmax(axis=1), kind="stable")) % count

    def model_fields(self) -> dict[str, Any]:
        return {"classes": self.classes, "background": self.background}


def _map_some(
    function: Callable[[Examples, int], T], empty: Examples, collection: "Collection", item: tuple[Any, ...]
) -> list[T]:
    ids, labels, _ = item
    examples = replace(empty, collection=collection, ids=ids, labels=labels)
    return [function(examples, number) for number in range(len(examples))]
