"""Reading the pixels of training images, on Dask when there are many."""

from collections.abc import Callable
from typing import Any

from codemaps.classify.examples import Examples
from codemaps.jobs import cluster, progress, run_tasks

SIDE = 448
_CHUNK = 16
_FEW = 200  # images that take less time than starting workers does


def over_examples(function: Callable[[Examples, int], Any], examples: Examples, client: Any, workers: Any) -> list[Any]:
    """[function(examples, n) for each example n]."""
    chunks = [range(start, min(start + _CHUNK, len(examples))) for start in range(0, len(examples), _CHUNK)]
    if client is None and (workers == 1 or (workers is None and len(examples) <= _FEW)):
        return _run_chunk((function, examples), range(len(examples)))
    done = {}
    with cluster(client, workers) as dask, progress("Reading", len(examples)) as bar:
        for chunk, results in run_tasks(dask, _run_chunk, chunks, shared=(function, examples)):
            done[chunk] = results
            bar.advance(len(chunk))
    return [result for chunk in chunks for result in done[chunk]]


def _run_chunk(shared: tuple[Callable[[Examples, int], Any], Examples], chunk: range) -> list[Any]:
    function, examples = shared
    return [function(examples, number) for number in chunk]
