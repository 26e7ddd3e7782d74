"""Deleting what no reader or writer within the retention period can still need."""

from bisect import bisect_left
from contextlib import suppress
from dataclasses import replace

from codemaps.errors import CorruptionError, StaleError
from codemaps.storage.parts import KINDS, PartRef, created_ns, is_part
from codemaps.storage.store import Store


def collect_garbage(store: Store, horizon_ns: int) -> int:
    """Delete the parts made before the horizon that no manifest since then names, and say how many.

    The horizon is committed first, and later commits may not bring in older parts. So a writer that stalled has
    to redo its uncommitted work, but can never publish a part that is gone.
    """
    store.commit(lambda manifest: replace(manifest, horizon_ns=max(manifest.horizon_ns, horizon_ns)))
    later, needed = store.snapshot().ask(lambda view: (view.manifest, view.manifest.parts()))
    with suppress(StaleError, CorruptionError):
        while later.number and later.time_ns > horizon_ns:
            earlier = store.manifest(later.number - 1)
            with suppress(StaleError):
                needed |= earlier.parts(unlike=later)
            later = earlier
    kept = {ref.path for ref in needed}
    paths = (f"{kind}/{name}" for kind in KINDS for name in store.backend.children(kind))
    garbage = [path for path in paths if is_part(path) and created_ns(path) < horizon_ns and path not in kept]
    store.discard(*(PartRef(path, "") for path in garbage))
    for number in range(bisect_left(range(later.number), True, key=store.log.is_whole), later.number):
        store.log.expire(number)
    return len(garbage)
