"""Cutting work on indexed images into batches and tasks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from codemaps.collection import Collection

_VALUES_PER_BATCH = 2**20  # lex scores, or bytes of codes: both should stay in the cache
_CLUSTER_SECONDS = 4  # less work than this is done before local workers have started


def batches(collection: "Collection", ids: np.ndarray, classes: int) -> Iterator[np.ndarray]:
    """Runs of ids whose codes and lex scores take bounded memory."""
    if not len(ids):
        return
    sample = collection.snapshot.read(ids[:: -(-len(ids) // 3)])
    lexes, width = int(np.diff(sample.starts).max()), sample.nbytes // len(sample.codes)
    size = max(_VALUES_PER_BATCH // (lexes * max(4 * classes, width)), 1)
    for start in range(0, len(ids), size):
        yield ids[start : start + size]


def run(
    function: Callable[["Collection", Any], Any],
    items: Sequence[tuple[Any, ...]],
    collection: "Collection",
    title: str,
    seconds: float,
    client: Any,
    workers: int | None,
) -> Iterator[tuple[Any, Any]]:
    """Yield (item, function(collection, item)) as they finish. Each item starts with the ids that it is about.

    Work of few `seconds` runs here, and so does all work for one local worker.
    """
    from codemaps.jobs import cluster, progress, run_tasks

    with ExitStack() as stack:
        done: Iterator[tuple[Any, Any]] = ((item, function(collection, item)) for item in items)
        wants_workers = seconds > _CLUSTER_SECONDS if workers is None else workers != 1
        if items and (client is not None or wants_workers):
            dask = stack.enter_context(cluster(client, workers, most=len(items)))
            done = run_tasks(dask, _call, items, shared=(function, collection))
        bar = stack.enter_context(progress(title, sum(len(item[0]) for item in items), shown=seconds > 1))
        for item, result in done:
            bar.advance(len(item[0]))
            yield item, result


def _call(shared: tuple[Callable[["Collection", Any], Any], "Collection"], item: Any) -> Any:
    function, collection = shared
    return function(collection, item)
