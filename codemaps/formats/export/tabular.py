"""Findings as tables: one row an image."""

import csv
import json
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from codemaps.formats.cells import spreadsheet_cell
from codemaps.formats.export.naming import ClassIds
from codemaps.formats.findings import Finding
from codemaps.formats.rle import rle_area
from codemaps.formats.text import encodable

if TYPE_CHECKING:
    import pyarrow as pa

_Row = dict[str, Any]
_FLAT = ("path", "page", "id", "score", "width", "height", "area")
_CSV_ONLY = ("x0", "y0", "x1", "y1", "labels")
_OWN = {*_FLAT, *_CSV_ONLY, "box", "mask", "segments"}


def to_arrow(findings: Iterable[Finding]) -> "pa.Table":
    import pyarrow as pa

    with _spooled(findings) as (rows, extras):
        schema = _schema(extras)
        return pa.Table.from_batches(_batches(rows, schema), schema)


def write_parquet(findings: Iterable[Finding], path: Path, _: ClassIds) -> None:
    import pyarrow.parquet as pq

    with _spooled(findings) as (rows, extras), pq.ParquetWriter(path, schema := _schema(extras)) as writer:
        for batch in _batches(rows, schema):
            writer.write_batch(batch)


def write_csv(findings: Iterable[Finding], path: Path, _: ClassIds) -> None:
    # Excel reads UTF-8 only after a byte-order mark.
    with _spooled(findings) as (rows, extras), path.open("w", encoding="utf-8-sig", newline="") as out:
        writer, columns = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC), [*_FLAT, *_CSV_ONLY, *extras]
        writer.writerow(map(spreadsheet_cell, columns))
        for row in rows:
            labels = "|".join(dict.fromkeys(segment["label"] for segment in row["segments"]))
            row.update(zip(_CSV_ONLY, [*row["box"], labels], strict=True))
            writer.writerow(spreadsheet_cell(row.get(column)) for column in columns)


@contextmanager
def _spooled(findings: Iterable[Finding]) -> Iterator[tuple[Iterator[_Row], dict[str, set[type]]]]:
    """The rows, by way of a temporary file, and the types in each further column, which only the last row settles."""
    extras: dict[str, set[type]] = defaultdict(set)
    with tempfile.TemporaryFile("w+", encoding="utf-8") as spool:
        for finding in findings:
            row = finding.to_json()
            further = {f"score.{name}": score for name, score in row.pop("tags", {}).items()}
            for key, value in row.pop("metadata").items():
                further[f"metadata.{key}" if key in _OWN or key in further else key] = value
            for key, value in further.items():
                extras[key] |= {type(value)} - {type(None)}
            row["path"] = encodable(finding.path)
            row |= {"width": int(finding.size[0]), "height": int(finding.size[1]), "area": rle_area(finding.rle)}
            spool.write(json.dumps(row | further) + "\n")
        spool.seek(0)
        yield map(json.loads, spool), extras


def _schema(extras: dict[str, set[type]]) -> "pa.Schema":
    import pyarrow as pa

    box, mask = pa.list_(pa.int32()), pa.struct({"size": pa.list_(pa.int32()), "counts": pa.string()})
    segment = pa.struct({"label": pa.string(), "score": pa.float64(), "box": box, "mask": mask})
    columns = dict.fromkeys(_FLAT, pa.int64()) | {"path": pa.string(), "score": pa.float64()}
    columns |= {"box": box, "mask": mask, "segments": pa.list_(segment)}
    plain = (({bool}, pa.bool_()), ({int}, pa.int64()), ({int, float}, pa.float64()))
    for name, types in extras.items():
        columns[name] = next((kind for allowed, kind in plain if types <= allowed), pa.string())
    return pa.schema(columns)


def _batches(rows: Iterator[_Row], schema: "pa.Schema") -> Iterator["pa.RecordBatch"]:
    import pyarrow as pa

    texts = [field.name for field in schema if field.type == pa.string()]
    while batch := list(islice(rows, 2048)):
        for row in batch:
            row.update({key: json.dumps(row[key]) for key in texts if not isinstance(row.get(key), str | None)})
        yield pa.RecordBatch.from_pylist(batch, schema)
