"""The Zarr store: the only code that knows the format."""

from codemaps.storage.catalogue import ImageInfo
from codemaps.storage.filters import Where
from codemaps.storage.manifest import Manifest, SweepEntry
from codemaps.storage.parts import Part, PartRef
from codemaps.storage.snapshot import Snapshot
from codemaps.storage.store import Store

__all__ = ["ImageInfo", "Manifest", "Part", "PartRef", "Snapshot", "Store", "SweepEntry", "Where"]
