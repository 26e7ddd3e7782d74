"""Keeping a store quick and small: merging segments, building seed shards and collecting garbage."""

import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING

from codemaps.errors import InputError
from codemaps.jobs import cluster, run_tasks
from codemaps.storage import Store
from codemaps.storage.garbage import collect_garbage
from codemaps.storage.merging import merge, plan_merges
from codemaps.storage.sharding import MIN_SHARD_IMAGES, build_shard, plan_shards
from codemaps.storage.store import RETENTION_SECONDS
from codemaps.storage.sweeps import purge_sweeps

if TYPE_CHECKING:
    from distributed import Client

Chore = Callable[[Store], bool]  # says whether it won its commit
_FAN_IN, _FAN_IN_DURING_JOB = 4, 16
_SHARD_IMAGES_DURING_JOB = 8 * MIN_SHARD_IMAGES


def tidy(store: Store, client: "Client | None") -> None:
    """What a store does by itself at the end of a write."""
    horizon = _horizon(RETENTION_SECONDS)
    _until_done(store, client, lambda: _merges(store, _FAN_IN, horizon))
    _until_done(store, client, lambda: _shards(store, MIN_SHARD_IMAGES))
    if store.view().manifest.horizon_ns < _horizon(2 * RETENTION_SECONDS):
        collect_garbage(store, horizon)


def compact(store: Store, client: "Client | str | None", workers: int | None, retention: float) -> None:
    """Runs in this process unless given workers: it is mostly copying."""
    if not 0 <= retention < 1e9:
        raise InputError(f"retention is {retention}; give a number of seconds from 0 up")
    horizon = _horizon(retention)
    with nullcontext() if client is None and workers is None else cluster(client, workers) as running:
        _until_done(store, running, lambda: _merges(store, 2, horizon, thorough=True))
        _until_done(store, running, lambda: _shards(store, MIN_SHARD_IMAGES, thorough=True))
    purge_sweeps(store)
    collect_garbage(store, _horizon(retention))


def chores_during_job(store: Store) -> list[Chore]:
    """Fewer and larger than at the end, but enough to keep searches quick while a long job runs."""
    return _merges(store, _FAN_IN_DURING_JOB, _horizon(RETENTION_SECONDS)) + _shards(store, _SHARD_IMAGES_DURING_JOB)


def do_chore(store: Store, chore: Chore) -> bool:
    return chore(store)


def _horizon(seconds: float) -> int:
    return time.time_ns() - int(seconds * 1e9)


def _merges(store: Store, fan_in: int, horizon: int, thorough: bool = False) -> list[Chore]:
    runs = store.snapshot().ask(lambda view: plan_merges(view, fan_in, horizon, thorough=thorough))
    return [partial(merge, run=run, purge_before_ns=horizon) for run in runs]


def _shards(store: Store, min_images: int, thorough: bool = False) -> list[Chore]:
    ranges = store.snapshot().ask(lambda view: plan_shards(view, min_images, thorough=thorough))
    return [partial(build_shard, first_id=first_id, end_id=end_id) for first_id, end_id in ranges]


def _until_done(store: Store, client: "Client | None", plan: Callable[[], list[Chore]]) -> None:
    """Stop also when every chore lost its race: another writer is then doing the same."""
    while chores := plan():
        results: Iterable[bool] = (chore(store) for chore in chores)
        if client:
            results = (won for _, won in run_tasks(client, do_chore, chores, store))
        if not sum(results):
            return
