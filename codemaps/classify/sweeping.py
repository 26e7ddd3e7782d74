"""The job that runs a model over a collection and stores what it finds."""

import time
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from codemaps.classify.model import MAX_CLASSES, Model
from codemaps.classify.running import run
from codemaps.core.checks import checked_integer
from codemaps.errors import InputError
from codemaps.storage.lattice_codec import encode_lattice
from codemaps.storage.parts import PartRef
from codemaps.storage.sweeps import StoredSweep, extend_sweep, find_sweep, open_sweep, pack_results, write_results

if TYPE_CHECKING:
    from codemaps.collection import Collection

_KEEP = 32
_MAX_NAME = 200
_SECONDS_PER_PART, _MAX_IMAGES_PER_PART = 5, 4096
_SECONDS_PER_COMMIT = 5


def run_sweep(
    collection: "Collection",
    model: Model,
    name: str | None,
    ids: np.ndarray,
    keep: int | None,
    overwrite: bool,
    client: Any,
    workers: int | None,
) -> str:
    """Sweep those of `ids` that the sweep does not hold yet, committing on the way. Gives the sweep's name."""
    model.check(collection)
    store, planned, saved = collection.store, collection.snapshot.manifest, model.to_bytes()
    digest = xxh3_128_hexdigest(saved)
    name = f"{model.kind}-{digest[:8]}" if name is None else name
    if not isinstance(name, str) or not name.isprintable() or not 0 < len(name.strip()) == len(name) <= _MAX_NAME:
        raise InputError(f"a sweep cannot be named {name!r}; use 1 to {_MAX_NAME} printable characters")
    if keep is None:
        earlier = None if overwrite else planned.sweeps.get(name)
        keep = earlier.header["keep"] if earlier else _KEEP
    keep = checked_integer("keep", keep, 1, MAX_CLASSES)
    # What was read from pixels cannot be worked out again from the codes.
    keep = len(model.classes) if model.reads_pixels else min(keep, len(model.classes))
    if len(ids) and not model.reads_pixels:
        model.apply(collection, ids[:1], None)  # a model that cannot run is refused before anything is replaced
    header = {"model": digest, "kind": model.kind, "encoder": collection.digest, "keep": keep}
    open_sweep(store, planned, name, header, saved, overwrite)

    missing = np.setdiff1d(ids, StoredSweep(store, find_sweep(store.view().manifest, name)).ids, assume_unique=True)
    size = int(np.clip(_SECONDS_PER_PART / model.seconds_each, 1, _MAX_IMAGES_PER_PART))
    items = [(missing[start : start + size],) for start in range(0, len(missing), size)]
    task, seconds = partial(_sweep_some, model, keep), len(missing) * model.seconds_each
    parts, committed = [], time.monotonic()
    try:
        for _, part in run(task, items, collection, "Sweeping", seconds, client, workers):
            parts.append(part)
            if time.monotonic() - committed > _SECONDS_PER_COMMIT:
                ready, parts = parts, []
                extend_sweep(store, planned, name, header, ready)
                committed = time.monotonic()
    finally:
        if parts:
            extend_sweep(store, planned, name, header, parts)
    return name


def _sweep_some(model: Model, keep: int, collection: "Collection", item: tuple[np.ndarray]) -> PartRef:
    batches = []
    for ids, found in model.predict_all(collection, item[0]):
        lattices = [encode_lattice(lattice) for lattice in found.lattices or ()]
        batches.append(pack_results(ids, found.scores, found.starts, found.labels, found.lex_scores, lattices, keep))
    return write_results(collection.store, batches)
