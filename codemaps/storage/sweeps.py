"""Sweeps in a store. A sweep's first part holds its model; each later one holds the results of some images.

    ids      (m,) int64, ascending
    columns  (m, k) uint16: each image's leading classes, as positions in the model's list, ascending
    scores   (m, k) float32: their image scores
    steps    (m, k) float32: what one level of their lex scores is worth
    lexes    ragged int16: each lex's label (-1 is background), then the (lexes, k) levels if there are any
    lattices ragged: only from models that draw their own outlines

Ids never shift, so adding, removing and compacting images leave a sweep valid.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from codemaps.core.kernel import kernel
from codemaps.errors import ExistsError, NotFoundError, StaleError
from codemaps.storage.backend import Buffer
from codemaps.storage.manifest import Manifest, SweepEntry
from codemaps.storage.parts import Part, PartRef
from codemaps.storage.store import Store

_LEVELS = 32767


class UnknownSweepError(NotFoundError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class Results(NamedTuple):
    """What a part holds."""

    ids: np.ndarray
    columns: np.ndarray
    scores: np.ndarray
    steps: np.ndarray  # (m, 0) without lex scores
    lexes: list[Buffer]
    lattices: list[Buffer]


class Result(NamedTuple):
    """One image's."""

    columns: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    lex_scores: np.ndarray | None  # (lexes, k)
    lattice: bytes | None


def pack_results(
    ids: np.ndarray,
    scores: np.ndarray,
    starts: np.ndarray,
    labels: np.ndarray,
    lex_scores: np.ndarray | None,
    lattices: Sequence[bytes],
    keep: int,
) -> Results:
    """Keep the `keep` leading classes of each image."""
    columns = np.tile(np.arange(scores.shape[1], dtype=np.uint16), (len(ids), 1))
    if keep < scores.shape[1]:
        columns = np.sort(np.argpartition(-scores, keep - 1, axis=1)[:, :keep], axis=1).astype(np.uint16)
        scores = np.take_along_axis(scores, columns, axis=1)
        if lex_scores is not None:
            lex_scores = np.take_along_axis(lex_scores, np.repeat(columns, np.diff(starts), axis=0), axis=1)
    if lex_scores is None:
        lex_scores = np.empty((len(labels), 0), np.float32)
    values, steps = _interleave(labels, np.ascontiguousarray(lex_scores), starts)
    data, cuts = values.data.cast("B"), (starts * 2 * (1 + steps.shape[1])).tolist()
    items: list[Buffer] = [data[cuts[image] : cuts[image + 1]] for image in range(len(ids))]
    return Results(ids, columns, scores.astype(np.float32), steps, items, list(lattices))


@kernel
def _interleave(labels: np.ndarray, lex_scores: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    width = lex_scores.shape[1]
    values = np.empty(len(labels) * (1 + width), np.int16)
    steps = np.zeros((len(starts) - 1, width), np.float32)
    for image in range(len(steps)):
        first, stop, step = starts[image], starts[image + 1], steps[image]
        for lex in range(first, stop):
            row = lex_scores[lex]
            values[first * width + lex] = labels[lex]
            for column in range(width):
                size = abs(row[column])
                step[column] = size if size > step[column] else step[column]
        inverse = np.empty(width, np.float32)
        for column in range(width):
            step[column] = max(step[column] / _LEVELS, 1e-30)
            inverse[column] = 1 / step[column]
        for lex in range(first, stop):
            row, levels = lex_scores[lex], values[stop + lex * width : stop + (lex + 1) * width]
            for column in range(width):
                levels[column] = np.int32(np.rint(row[column] * inverse[column]))
    return values, steps


def write_results(store: Store, batches: Sequence[Results]) -> PartRef:
    contents: dict[str, Any] = {}
    for name, pieces in zip(Results._fields, zip(*batches, strict=True), strict=True):
        if isinstance(pieces[0], np.ndarray):
            contents[name] = np.concatenate(pieces)
        elif pieces[0]:
            contents[name] = [item for piece in pieces for item in piece]
    return store.write_part("sweeps", contents)


def open_sweep(
    store: Store, planned: Manifest, name: str, header: dict[str, Any], model: bytes, overwrite: bool
) -> None:
    """Start a sweep, or join the one of that name if it has the same header."""
    part: list[PartRef] = []

    def change(manifest: Manifest) -> Manifest:
        if manifest.generation != planned.generation:
            raise StaleError(f"{store.location} was encoded anew since this began; train and sweep again")
        if name in manifest.sweeps and not overwrite:
            if manifest.sweeps[name].header != header:
                raise ExistsError(
                    f"the sweep {name!r} was made with another model or settings; choose another name, or overwrite it"
                )
            return manifest
        if not part:
            part.append(store.write_part("sweeps", {"model": np.frombuffer(model, np.uint8)}))
        return replace(manifest, sweeps={**manifest.sweeps, name: SweepEntry(header, (part[0],))})

    store.commit(change)


def extend_sweep(store: Store, planned: Manifest, name: str, header: dict[str, Any], parts: Sequence[PartRef]) -> None:
    """Racing writers may both bring an image; its results are the same, and readers take the first."""

    def change(manifest: Manifest) -> Manifest:
        entry = manifest.sweeps.get(name)
        if entry is None or entry.header != header or manifest.generation != planned.generation:
            raise StaleError(f"the sweep {name!r} was replaced or deleted while this one ran; use another name")
        return replace(manifest, sweeps={**manifest.sweeps, name: SweepEntry(header, (*entry.parts, *parts))})

    store.commit(change)


def purge_sweeps(store: Store) -> None:
    """Write again, without them, the parts that hold results of images whose rows are gone."""
    view, successors = store.view(), {}
    for ref in (ref for entry in view.manifest.sweeps.values() for ref in entry.parts[1:]):
        part = store.open_part(ref)
        ids = _remembered(part, "ids")
        rows = np.flatnonzero(view.live[ids] | view.is_removed(ids))
        if len(rows) < len(ids):
            successors[ref] = write_results(store, [_results(part, rows)]) if len(rows) else None

    def renewed(entry: SweepEntry) -> SweepEntry:
        return entry._replace(parts=tuple(filter(None, (successors.get(ref, ref) for ref in entry.parts))))

    store.commit(lambda old: replace(old, sweeps={name: renewed(entry) for name, entry in old.sweeps.items()}))


def delete_sweep(store: Store, name: str) -> None:
    def change(manifest: Manifest) -> Manifest:
        find_sweep(manifest, name)
        return replace(manifest, sweeps={key: entry for key, entry in manifest.sweeps.items() if key != name})

    store.commit(change)


def find_sweep(manifest: Manifest, name: str) -> SweepEntry:
    if name not in manifest.sweeps:
        remedy = f"choose from {', '.join(manifest.sweeps)}" if manifest.sweeps else "run a sweep first"
        raise UnknownSweepError(f"there is no sweep {name!r}; {remedy}")
    return manifest.sweeps[name]


class StoredSweep:
    """Reads one state of a sweep. It includes images that were removed since."""

    def __init__(self, store: Store, entry: SweepEntry) -> None:
        self.entry = entry
        self._model, *self._parts = map(store.part, entry.parts)
        lists = [_remembered(part, "ids") for part in self._parts]
        self._starts = np.cumsum([0, *map(len, lists)])
        self.ids, self._places = np.unique(np.concatenate([np.empty(0, np.int64), *lists]), return_index=True)

    def model_bytes(self) -> bytes:
        return self._model.array("model").tobytes()

    def holds(self, image_id: int) -> bool:
        return bool(self.ids.searchsorted(image_id, "right") > self.ids.searchsorted(image_id))

    def results(self, ids: Sequence[int] | np.ndarray) -> list[Result]:
        places = self._places[self.ids.searchsorted(ids)]
        homes = self._starts.searchsorted(places, "right") - 1
        found: dict[int, Result] = {}
        for home in np.unique(homes):
            numbers = np.flatnonzero(homes == home)
            found.update(
                zip(numbers.tolist(), _read(self._parts[home], places[numbers] - self._starts[home]), strict=True)
            )
        return [found[number] for number in range(len(places))]

    def tables(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The ids, columns and scores of every image once, a part at a time."""
        for part, start in zip(self._parts, self._starts, strict=False):
            ids = _remembered(part, "ids")
            first = self._places[self.ids.searchsorted(ids)] == start + np.arange(len(ids))
            yield ids[first], part.array("columns")[first], part.array("scores")[first]


def _remembered(part: Part, name: str) -> np.ndarray:
    return part.remember(name, lambda: part.array(name))


def _results(part: Part, rows: np.ndarray) -> Results:
    columns, scores, steps = (part.array(name)[rows] for name in ("columns", "scores", "steps"))
    lattices = part.items("lattices", rows) if "lattices" in part.attributes["arrays"] else []
    return Results(_remembered(part, "ids")[rows], columns, scores, steps, part.items("lexes", rows), lattices)


def _read(part: Part, rows: np.ndarray) -> Iterator[Result]:
    _, columns, scores, steps, items, lattices = _results(part, rows)
    width = steps.shape[1]
    for number, item in enumerate(items):
        values = np.frombuffer(item, np.int16)
        lexes, lattice = len(values) // (1 + width), bytes(lattices[number]) if lattices else None
        lex_scores = values[lexes:].reshape(lexes, width) * steps[number] if width else None
        yield Result(columns[number], scores[number], values[:lexes].copy(), lex_scores, lattice)
