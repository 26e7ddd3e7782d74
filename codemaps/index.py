"""The `Index` that users hold."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from codemaps.classify.methods import ClassifyMethods
from codemaps.collection import Collection, Recipe
from codemaps.collection.collection import Access, PathLike
from codemaps.core.codemap import Codemap
from codemaps.encoders.base import Encoder
from codemaps.errors import ExistsError, InputError, NotFoundError
from codemaps.formats.images import MAX_PIXELS
from codemaps.formats.locations import canonical, is_under
from codemaps.remote import Options
from codemaps.search.methods import SearchMethods
from codemaps.storage import Store, Where
from codemaps.storage.changes import remove_rows, rename_rows
from codemaps.storage.log import FORMAT_VERSION
from codemaps.storage.store import RETENTION_SECONDS
from codemaps.storage.verify import Verification, verify

if TYPE_CHECKING:
    from distributed import Client

    from codemaps.indexer.add import Estimate
    from codemaps.indexer.plan import Failure, Report


def create(
    store: PathLike,
    encoder: str | Encoder | None = None,
    *,
    preset: str | None = None,
    lattice: PathLike | None = None,
    compress: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
    source_options: Mapping[str, Any] | None = None,
    exist_ok: bool = False,
    **settings: Any,
) -> "Index":
    """Make an empty index in a folder or at an s3:// address.

    `encoder` is "dinov2" (the default), "fisher", another name or an object, and `settings` override its own.
    `lattice` is "merged", "slic", "grid" or a folder of label maps. `compress=False` keeps float32 encodings.
    With `exist_ok` an existing store is opened instead, provided it agrees with every choice that is given here.
    """
    target = Store(store, storage_options)
    if not target.exists():
        recipe = Recipe.choose(encoder or "dinov2", preset, lattice, compress is not False, **settings)
        recipe.encoder.prepare()
        try:
            target.initialise(lambda: recipe.write(target))
        except ExistsError:
            if not (exist_ok and target.exists()):
                raise
    elif not exist_ok:
        raise ExistsError(f"a store already exists at {target.location}; open it, or pass exist_ok=True")
    return Index(target, Access.to(target, source_options, encoder, preset, lattice, compress, **settings))


def open(
    store: PathLike,
    *,
    encoder: Encoder | None = None,
    storage_options: Mapping[str, Any] | None = None,
    source_options: Mapping[str, Any] | None = None,
    **runtime: Any,
) -> "Index":
    """Open an index. `encoder` is for a store made by your own; `runtime` settings are such as `device=`."""
    target = Store(store, storage_options)
    return Index(target, Access.to(target, source_options, encoder, **runtime))


class Index(SearchMethods, ClassifyMethods):
    """A collection's codemaps. Every call sees the newest commit, whoever made it. Threads may share an Index."""

    def __init__(self, store: Store, access: Access) -> None:
        self.store = store
        self._collection = Collection(store, access)

    @property
    def collection(self) -> Collection:
        current = self._collection
        if self.store.view().manifest is not current.snapshot.manifest:
            current = self._collection = Collection(self.store, current.access, current)
        return current

    @property
    def encoder(self) -> Encoder:
        return self.collection.encoder

    def add(
        self,
        sources: PathLike | Iterable[PathLike],
        *,
        workers: int | None = None,
        client: "Client | str | None" = None,
        resources: Mapping[str, float] | None = None,
        prune: bool = False,
        retry: bool = False,
        source_options: Mapping[str, Any] | None = None,
        max_pixels: int = MAX_PIXELS,
        timeout: float = 300,
        progress: bool = True,
    ) -> "Report":
        """Index what is new or changed in folders, globs, manifests, tar shards, s3:// prefixes, paths or URLs.

        It runs on `workers` local processes (one a core by default) or on a Dask `client`, there on workers with
        `resources`. It commits as it goes, so the same call resumes. `prune` drops images whose files have
        vanished from the sources, and `retry` tries files that failed before. `timeout` is in seconds an image.
        """
        from codemaps.indexer.add import add

        if source_options is not None:
            access = replace(self._collection.access, source_options=Options(source_options))
            self._collection = Collection(self.store, access, self._collection)
        limits = {"max_pixels": max_pixels, "timeout": timeout}
        how: dict[str, Any] = {"client": client, "workers": workers, "resources": resources, "shown": progress}
        return add(self.collection, sources, limits, prune=prune, retry=retry, **how)

    def estimate(
        self, sources: PathLike | Iterable[PathLike], *, sample: int = 24, workers: int | None = None
    ) -> "Estimate":
        """The time and space that `add` would take, from encoding a random sample here. Nothing is written."""
        from codemaps.indexer.add import estimate

        return estimate(self.collection, sources, sample, workers)

    def failures(self) -> list["Failure"]:
        """The files that could not be indexed, each with its reason."""
        from codemaps.indexer.plan import Failure

        return sorted(Failure(info.path, info.reason or "") for info in self.collection.snapshot.failures())

    def remove(self, paths: PathLike | Iterable[PathLike]) -> int:
        """Remove images, or all under a folder, from the index, and say how many. The files are left alone."""
        from codemaps.indexer.compaction import tidy

        names = [canonical(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]

        def choose(view: Any) -> list[int]:
            found = view.lookup(names)
            ids = [row.id for rows in found.values() for row in rows]
            for name in (name for name in names if name not in found):
                inside = view.under(name)
                if not len(inside):
                    raise NotFoundError(f"{name} is not in the index, so nothing was removed; check the path")
                ids += inside.tolist()
            return ids

        removed = remove_rows(self.store, choose)
        tidy(self.store, None)
        return removed

    def relocate(self, old: PathLike, new: PathLike) -> int:
        """Point the images under the folder `old` at `new`, where they have moved, and say how many."""
        before, after = canonical(old).rstrip("/\\"), canonical(new).rstrip("/\\")
        if "://" not in after and not os.path.exists(after or "/"):  # noqa: PTH110
            raise NotFoundError(f"{after} does not exist; move the photos there first")
        snapshot = self.collection.snapshot
        if "://" not in before and not len(snapshot.ask(lambda view: view.under(before))):
            before = os.path.abspath(old)  # noqa: PTH100 - the old place may now be a link to the new one
        moved = rename_rows(self.store, lambda path: after + path[len(before) :] if is_under(path, before) else path)
        if not moved and before != after:
            example = f", such as {snapshot.info(snapshot.ids()[0]).path}" if len(snapshot) else ""
            raise InputError(f"no indexed image lies under {before}; give the start of their paths{example}")
        return moved

    def compact(
        self, *, retention: float = RETENTION_SECONDS, client: "Client | str | None" = None, workers: int | None = None
    ) -> None:
        """Merge segments, and free the space of whatever was removed or abandoned over `retention` seconds ago."""
        from codemaps.indexer.compaction import compact

        compact(self.store, client, workers, retention)

    def verify(self, *, repair: bool = False) -> Verification:
        """Check every committed byte. `repair` drops what is damaged, so that `add` indexes it again."""
        return verify(self.store, repair=repair)

    def codemap(self, path: PathLike, page: int = 0) -> Codemap:
        """An image's codemap as it is stored."""
        collection = self.collection
        return collection.codemap(collection.id_of(path, page))

    def paths(self, where: Where | None = None) -> list[str]:
        """The indexed files, each once, or those that pass a filter."""
        snapshot = self.collection.snapshot
        infos = snapshot.iter_infos(None if where is None else snapshot.select(where))
        return list(dict.fromkeys(info.path for info in infos))

    def info(self) -> dict[str, Any]:
        """A summary of the store, as JSON values."""
        snapshot = self.collection.snapshot
        manifest, images = snapshot.manifest, len(snapshot)
        return {
            "store": self.store.location,
            "format_version": FORMAT_VERSION,
            "images": images,
            "failed": len(snapshot.failures()),
            "removed_but_kept": snapshot.ask(lambda view: view.tombstones.shape[1]),
            "bytes": snapshot.ask(lambda view: sum(self.store.part(ref).nbytes for ref in view.manifest.parts())),
            "segments": len(manifest.segments),
            "seed_shards": len(manifest.shards),
            "commits": manifest.number,
            "sweeps": list(manifest.sweeps),
            **manifest.encoding.settings,
            "vocabulary_images": manifest.encoding.fitted_on,
            "digest": manifest.encoding.digest,
        }

    def close(self) -> None:
        """Let go of open files. The index opens them again if it is used."""
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self.collection.snapshot)

    def __contains__(self, path: object) -> bool:
        return isinstance(path, str | os.PathLike) and self.collection.snapshot.find(canonical(path)) is not None

    def __repr__(self) -> str:
        encoder = self.collection.snapshot.manifest.encoding.settings["encoder"]
        return f"<Index {self.store.location}: {len(self):,} images, {encoder}>"
