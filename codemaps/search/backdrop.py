"""What the collection usually looks like: a few looks from each of a fixed sample of its images."""

from weakref import WeakKeyDictionary

import numpy as np

from codemaps.collection import Collection
from codemaps.core.appearance import Lexes, typical_looks
from codemaps.storage import Snapshot

IMAGES, LOOKS = 64, 8
_RUNS, _RUN_LENGTH = 32, 32  # of ids; a run lies in one segment, so few files are opened
_MOST_BYTES = 32 << 20
_BACKDROPS: WeakKeyDictionary[Collection, np.ndarray] = WeakKeyDictionary()


def backdrop(collection: Collection) -> np.ndarray:
    """(images, LOOKS, D) float32 of unit length, kept for as long as the collection is."""
    if (looks := _BACKDROPS.get(collection)) is None:
        looks = _BACKDROPS[collection] = _sample_looks(collection.snapshot)
    return looks


def _sample_looks(snapshot: Snapshot) -> np.ndarray:
    ids = snapshot.ids()
    if len(ids) > _RUNS * _RUN_LENGTH:
        ids = ids[(np.arange(_RUNS) * len(ids) // _RUNS)[:, None] + np.arange(_RUN_LENGTH)].ravel()
    # Choosing by content gives the same sample however the images were added, and most of it after they change.
    by_content = {(info.digest, info.page): info.id for info in snapshot.infos(ids)}
    chosen = [by_content[key] for key in sorted(by_content)[:IMAGES]]
    if not chosen:
        return np.empty((0, LOOKS, 0), np.float32)
    packed = snapshot.read(chosen[: max(_MOST_BYTES // snapshot.read(chosen[:1]).nbytes, 1)])
    images = (Lexes.stored(packed, image) for image in range(len(packed)))
    typical = (one.lift(typical_looks(one.units, one.areas, LOOKS)) for one in images)
    return np.array([np.resize(looks, (LOOKS, packed.dims)) for looks in typical])
