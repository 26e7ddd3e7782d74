"""Labels that only say what an image shows: a folder per class, or a table."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from codemaps.errors import InputError
from codemaps.formats.cells import tick
from codemaps.formats.labels.classes import ClassList, whole_number
from codemaps.formats.labels.model import UNLABELLED, ImageLabels, Labels
from codemaps.formats.tables import Table, open_image_table, portable_path

_TAG_COLUMNS = (
    *("label", "labels", "class", "classes", "classname", "tag", "tags"),
    *("category", "categories", "target", "classid"),
)
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing", "images"}


def read_tags(tags: Mapping[str, Iterable[str]], origin: str, classes: ClassList) -> Labels:
    """Whole numbers are taken as ids, if every tag is one; names are numbered."""
    used = list(dict.fromkeys(tag for names in tags.values() for tag in names))
    numbers = {tag: id for tag in used if (id := whole_number(tag)) is not None and id >= 0}
    if len(numbers) == len(used):
        ids = numbers
        classes.names = {id: str(id) for id in numbers.values()} | classes.names
    else:
        ids = classes.number(used)
    nothing = {classes.background(), UNLABELLED}
    images = [ImageLabels(name, origin, frozenset(ids[tag] for tag in names) - nothing) for name, names in tags.items()]
    return Labels(classes.real(), images, classes.background())


def read_folders(files: Mapping[Path, str], classes: ClassList) -> Labels:
    tags = {}
    for path, name in files.items():
        if folders := [part for part in PurePosixPath(name).parts[:-1] if part.lower() not in _SPLITS]:
            tags[path.as_posix()] = folders[:1]
    return read_tags(tags, "", classes)


def read_tag_table(files: Mapping[Path, str], classes: ClassList) -> Labels:
    """A column of tags, several to a cell or on several rows, or a column of ticks for each class."""
    tags: dict[str, list[str]] = defaultdict(list)
    for path in files:
        table, image_column = open_image_table(path)
        rows = list(table.rows_with(image_column))
        others = [column for column in range(max(map(len, rows), default=0)) if column != image_column]
        named = table.column(_TAG_COLUMNS)
        ticked = _ticked_columns(table, rows, others) if named is None and table.header else []
        if named is None and not ticked and table.header and len(others) != 1:
            raise InputError(f"{path} has no column of tags; name one 'label'")
        for cells in rows:
            if ticked:
                names = [table.header[column] for column in ticked if tick(cells[column])]
            else:
                texts = [cells[column] for column in (others if named is None else [named]) if column < len(cells)]
                names = [name.strip("[]'\" ") for text in texts for name in re.split(r"[;|,\n]", text)]
            tags[portable_path(cells[image_column])] += filter(None, names)
    return read_tags(tags, str(next(iter(files))), classes)


def _ticked_columns(table: Table, rows: list[list[str]], columns: list[int]) -> list[int]:
    """Beside those, a column that is mostly ticks is refused: leaving it out would lose a class without a word."""
    filled = {column: [cells[column] for cells in rows if cells[column]] for column in columns}
    odd = {column: [cell for cell in cells if tick(cell) is None] for column, cells in filled.items()}
    ticked = [column for column in columns if filled[column] and not odd[column]]
    for column in columns if ticked else ():
        if 0 < len(odd[column]) < len(filled[column]) / 2:
            raise InputError(
                f"the column {table.header[column]} of {table.source!s} holds {odd[column][0]!r} among its ticks; "
                "write 0 or 1, or remove the column"
            )
    return ticked
