"""A sweep's image scores, ranked for one class or laid out as a table."""

from typing import TYPE_CHECKING

import numpy as np

from codemaps.classify.model import Model
from codemaps.formats.text import encodable
from codemaps.storage.sweeps import StoredSweep

if TYPE_CHECKING:
    import pyarrow

    from codemaps.collection import Collection

_RECOMPUTED_AT_ONCE = 64


def best_images(
    collection: "Collection", stored: StoredSweep, model: Model, column: int, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The ids and scores of the best `count` live images for a class, exactly.

    Where an image did not keep the class, its lowest kept score bounds it, and only a high bound is worth a recount.
    """
    rows = [(np.empty(0, np.int64), np.empty(0, np.float32), np.empty(0, bool))]
    for ids, columns, scores in stored.tables():
        live, kept = collection.snapshot.contains(ids), columns == column
        known = kept.any(axis=1)
        bounds = np.where(known, scores[np.arange(len(ids)), kept.argmax(axis=1)], scores.min(axis=1))
        rows.append((ids[live], bounds[live], known[live]))
    ids, scores, known = (np.concatenate(part) for part in zip(*rows, strict=True))

    best = _first(np.flatnonzero(known), ids, scores, count)
    unsure = _first(np.flatnonzero(~known), ids, scores, len(ids))
    for some in (unsure[start : start + _RECOMPUTED_AT_ONCE] for start in range(0, len(unsure), _RECOMPUTED_AT_ONCE)):
        if len(best) == count and scores[some[0]] < scores[best[-1]]:
            break
        scores[some] = model.class_scores(collection, ids[some], column)
        best = _first(np.r_[best, some], ids, scores, count)
    return ids[best], scores[best]


def _first(rows: np.ndarray, ids: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    if len(rows) > count:
        rows = rows[scores[rows] >= np.partition(scores[rows], -count)[-count]]
    return rows[np.lexsort((ids[rows], -scores[rows]))[:count]]


def score_table(collection: "Collection", stored: StoredSweep, model: Model) -> "pyarrow.Table":
    import pyarrow as pa

    types = {"id": pa.int64(), "path": pa.string(), "page": pa.int32(), "class": pa.string(), "score": pa.float32()}
    names, schema, batches = pa.array(model.names), pa.schema(types), []
    for ids, columns, scores in stored.tables():
        live = collection.snapshot.contains(ids)
        infos = collection.snapshot.infos(ids[live])
        rows = np.repeat(np.arange(len(infos)), columns.shape[1])
        paths = pa.array([encodable(info.path) for info in infos], pa.string())
        pages = np.array([info.page for info in infos], np.int32)
        images = [ids[live][rows], paths.take(rows), pages[rows]]
        batches.append(pa.record_batch([*images, names.take(columns[live].ravel()), scores[live].ravel()], schema))
    return pa.Table.from_batches(batches, schema)
