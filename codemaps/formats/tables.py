"""Tables that list images, as spreadsheets really save them: any delimiter, titles above, gaps within."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice, takewhile
from typing import Any

from codemaps.errors import InputError
from codemaps.formats.cells import ColumnType, tidy_cell
from codemaps.formats.images import IMAGE_SUFFIXES
from codemaps.formats.text import TextSource, malformed, open_text, read_lines, source_name

MANIFEST_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".parquet"})
# In order of preference, as `column_key` spells them.
PATH_COLUMNS = (
    *("path", "filepath", "imagepath", "url", "imageurl", "uri"),
    *("file", "filename", "image", "imagefile", "imagename", "img", "photo"),
)

_DELIMITERS = ",;\t|"
_HEAD_ROWS = 100
_SUFFIXES = tuple(IMAGE_SUFFIXES)
_REMARK = re.compile(r"(#\s.*|```.*|(grand |sub)?totals?:?|sum)", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    source: TextSource
    delimiter: str
    header: list[str]  # empty if there is none
    start: int  # how many rows come before the data

    def column(self, keys: Sequence[str]) -> int | None:
        found = [column_key(name) for name in self.header]
        return next((found.index(key) for key in keys if key in found), None)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Line numbers and cells, without blank rows or repeats of the header, and no shorter than it."""
        width = len(self.header)
        for line, cells in islice(_rows(self.source, self.delimiter), self.start, None):
            if width and len(cells) > width:
                raise InputError(
                    f"line {line} of {source_name(self.source)} has {len(cells)} cells but the header has {width}; "
                    f"put quotes around cells that contain {self.delimiter!r}, or name every column"
                )
            if cells != self.header:
                yield line, cells + [""] * (width - len(cells))

    def rows_with(self, column: int) -> Iterator[list[str]]:
        """The rows that name something in `column`: not those of units, totals or remarks."""
        for _, cells in self.rows():
            if column < len(cells) and cells[column] and not _REMARK.fullmatch(cells[column]):
                yield cells


def open_table(source: TextSource, keys: Sequence[str], is_data: Callable[[str], bool]) -> Table | None:
    """Find the header: the widest row that names one of `keys`, above the first row with a cell that `is_data`."""
    candidates = []
    for delimiter in _DELIMITERS:
        head = [cells for _, cells in islice(_rows(source, delimiter, strict=False), _HEAD_ROWS)]
        first = next((row for row, cells in enumerate(head) if any(map(is_data, cells))), len(head))
        for row, cells in enumerate(head[:first]):
            if any(column_key(cell) in keys for cell in cells):
                candidates.append(((1, len(cells), row), Table(source, delimiter, cells, row + 1)))
        if first < len(head):  # the header, if any, has names that are new to us
            header = head[first - 1] if first and len(head[first - 1]) >= len(head[first]) else []
            candidates.append(((0, -first, len(head[first])), Table(source, delimiter, header, first)))
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def open_image_table(source: TextSource) -> tuple[Table, int]:
    """A table of images, and the column that names them."""
    table = open_table(source, PATH_COLUMNS, _names_image)
    if table is not None:
        if (column := table.column(PATH_COLUMNS)) is not None:
            return table, column
        _, first = next(table.rows())
        return table, [_names_image(cell) for cell in first].index(True)
    raise InputError(f"{source_name(source)} has no column of images; name one 'path'")


def read_manifest(data: TextSource, suffix: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each image's path or URL, with the other cells of its row that are filled in."""
    suffix = "." + suffix.lower().lstrip(".")
    if suffix == ".parquet":
        return _read_parquet(data)
    if suffix == ".txt" and not any("\t" in line for _, line in islice(read_lines(data), 5)):
        lines = (line.strip('"') for _, line in read_lines(data))
        return ((portable_path(line), {}) for line in lines if column_key(line) not in PATH_COLUMNS)
    return _read_delimited(data)


def column_key(name: str) -> str:
    return re.sub(r"[\s_#-]", "", name).casefold()


def portable_path(path: str) -> str:
    return path if "://" in path else path.replace("\\", "/")


def shared_depth(paths: Sequence[Sequence[str]]) -> int:
    """How many leading parts all `paths` have in common."""
    return sum(1 for _ in takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False)))


def _names_image(cell: str) -> bool:
    return cell.lower().endswith(_SUFFIXES) or cell.startswith(("http://", "https://", "s3://"))


def _rows(source: TextSource, delimiter: str, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    with open_text(source) as text:
        reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
        try:
            for row in reader:
                cells = list(map(tidy_cell, row))
                while cells and not cells[-1]:
                    cells.pop()
                if strict and any(cell.count("\n") and _names_image(cell.split(delimiter)[0]) for cell in cells):
                    raise csv.Error("a quote is not closed")
                if cells:
                    yield reader.line_num, cells
        except csv.Error as error:
            if strict:
                raise InputError(f"line {reader.line_num} of {source_name(source)}: {error}; fix it") from None


def _read_delimited(source: TextSource) -> Iterator[tuple[str, dict[str, Any]]]:
    table, path_column = open_image_table(source)
    names = {column: name for column, name in enumerate(table.header) if name and column != path_column}
    if repeated := [name for name in names.values() if list(names.values()).count(name) > 1]:
        raise InputError(f"{source_name(source)} has two columns named {repeated[0]!r}; rename one")
    # Spreadsheets part cells with semicolons just where the comma is the decimal mark.
    types = {
        i: ColumnType(f"column {name} of {source_name(source)}", table.delimiter == ";") for i, name in names.items()
    }
    for cells in table.rows_with(path_column) if types else ():
        for column, kind in types.items():
            kind.see(cells[column])
    parsers = [(names[column], column, kind.settle()) for column, kind in types.items()]
    for cells in table.rows_with(path_column):
        values = {name: value for name, column, parse in parsers if (value := parse(cells[column])) is not None}
        yield portable_path(cells[path_column]), values


def _read_parquet(source: TextSource) -> Iterator[tuple[str, dict[str, Any]]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with malformed(source_name(source), "Parquet"):
        file = pq.ParquetFile(io.BytesIO(source) if isinstance(source, bytes) else source)
    schema = file.schema_arrow
    names = [field.name for field in schema if not (pa.types.is_binary(field.type) or pa.types.is_struct(field.type))]
    column = Table(source, "", names, 0).column(PATH_COLUMNS)
    if column is None:
        raise InputError(f"{source_name(source)} has no column of images; name one 'path'")
    for batch in file.iter_batches(4096, columns=[name for name in names if not name.startswith("__index_level")]):
        for row in batch.to_pylist():
            if path := row.pop(names[column]):
                yield portable_path(str(path)), {key: _plain(cell) for key, cell in row.items() if _is_filled(cell)}


def _is_filled(value: Any) -> bool:
    return value is not None and not (isinstance(value, float) and not math.isfinite(value))


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value if _is_filled(item)]
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, Decimal):
        return float(value)
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
