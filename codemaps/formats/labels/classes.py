"""Class names and their ids, from the list that lies beside the labels or from the labels themselves."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import yaml

from codemaps.errors import InputError
from codemaps.formats.labels.model import UNLABELLED
from codemaps.formats.tables import open_table
from codemaps.formats.text import encodable, malformed, open_text, read_lines

CLASS_FILES = (
    *("classes.csv", "class_dict.csv", "classes.txt", "class_names.txt", "labelmap.txt"),
    *("labels.txt", "obj.names", "classes.names"),
)
_BACKGROUND = {"background", "bg"}
_IGNORED = {"ignore", "ignored", "void", "unlabelled", "unlabeled"}
_ID_COLUMNS = ("id", "classid", "index", "value", "pixelvalue", "labelid", "categoryid")
_NAME_COLUMNS = ("name", "classname", "class", "label", "labelname", "category")


@dataclass
class ClassList:
    names: dict[int, str] = field(default_factory=dict)  # with any background and void entries
    colours: dict[tuple[int, ...], int] = field(default_factory=dict)
    numbered: bool = True  # False where ids are only line numbers
    has_keypoints: bool = False

    def real(self) -> dict[int, str]:
        """The classes proper. A name that is used twice is told apart by its id."""
        classes, seen = {}, set()
        for id, name in sorted(self.names.items()):
            if id >= 0 and _role(name) is None:
                classes[id] = f"{name} ({id})" if name in seen else name
                seen.add(name)
        return classes

    def background(self) -> int:
        named = [id for id, name in self.names.items() if _role(name) == "background" and id >= 0]
        if named:
            return min(named)
        return max(self.names) + 1 if 0 in self.real() else 0

    def meanings(self) -> dict[int, int]:
        """What each listed id stands for: itself, the background or UNLABELLED."""
        special = {"background": self.background(), "ignored": UNLABELLED}
        return {id: special.get(_role(name) or "", id) for id, name in self.names.items()}

    def number(self, used: Iterable[str]) -> dict[str, int]:
        """The meaning of each name in `used`, whatever its case. Names not yet listed get the next ids."""
        spellings = list(dict.fromkeys(used))
        ids = {_key(name): id for id, name in sorted(self.names.items(), reverse=True)}
        free = count(max([0, *self.names]) + 1)
        for name in sorted(spellings, key=_key):
            if _key(name) not in ids and _role(name) is None:
                ids[_key(name)] = id = next(free)
                self.names[id] = class_name(name)
        special = {"background": self.background(), "ignored": UNLABELLED}
        return {name: special[role] if (role := _role(name)) else ids[_key(name)] for name in spellings}


def find_classes(source: Path) -> ClassList:
    """The class list in the labels' folder or the one above, or above labels/train and the like."""
    folder = source if source.is_dir() else source.parent
    places = [folder, folder.parent]
    if "labels" in (folder.name.lower(), folder.parent.name.lower()):
        places.append(folder.parent.parent)
    for place in places:
        files = {path.name.lower(): path for path in sorted(place.glob("[!.]*.*")) if path != source}
        configs = [path for name, path in files.items() if name.endswith((".yaml", ".yml"))]
        if found := [*filter(_is_yolo_config, configs), *(files[name] for name in CLASS_FILES if name in files)]:
            return read_classes(found[0])
    return ClassList()


def _is_yolo_config(path: Path) -> bool:
    with open_text(path) as text:
        return any(re.match(r"""\s*["']?names["']?\s*:""", line) for line in text)


def read_classes(path: Path) -> ClassList:
    suffix = path.suffix.lower()
    with malformed(path, "as a list of classes"):
        return {".yaml": _from_yaml, ".yml": _from_yaml, ".csv": _from_csv}.get(suffix, _from_lines)(path)


def class_name(name: object) -> str:
    if name is None or not str(name).strip():
        raise ValueError("a class has no name")
    return " ".join(encodable(str(name)).replace("\0", " ").split())


def _key(name: str) -> str:
    return unicodedata.normalize("NFKC", class_name(name)).casefold().rstrip(".")


def _role(name: str) -> str | None:
    bare = _key(name).strip("_")
    return "background" if bare in _BACKGROUND else "ignored" if bare in _IGNORED else None


def _from_yaml(path: Path) -> ClassList:
    with open_text(path) as text:
        try:
            config = yaml.load(text, yaml.BaseLoader)  # all text, so that a class called "no" is not False
        except yaml.YAMLError as error:
            raise ValueError(error) from None
    names = config.get("names", "") if isinstance(config, Mapping) else ""
    pairs = list(names.items() if isinstance(names, Mapping) else enumerate(names))
    if isinstance(names, str) or not all(isinstance(name, str) for _, name in pairs):
        raise ValueError("names must list the classes")
    return ClassList({int(id): class_name(name) for id, name in pairs}, has_keypoints="kpt_shape" in config)


def _from_csv(path: Path) -> ClassList:
    table = open_table(path, _ID_COLUMNS + _NAME_COLUMNS, lambda cell: cell.lstrip("-").isdecimal())
    if table is None or not (table.column(_NAME_COLUMNS) is not None or all(row[1:] for _, row in table.rows())):
        raise ValueError("it needs the columns id and name")
    id_column, name_column = table.column(_ID_COLUMNS), table.column(_NAME_COLUMNS)
    channels = [table.column(keys) for keys in (("r", "red"), ("g", "green"), ("b", "blue"))]
    classes = ClassList()
    for number, (line, cells) in enumerate(table.rows()):
        if name_column is None:
            id_column, name_column = (0, 1) if cells[0].isdecimal() else (1, 0)
        if cells[0].startswith(("#", "```")):
            continue
        id = number if id_column is None else whole_number(cells[id_column])
        if id is None or id in classes.names or not cells[name_column]:
            raise InputError(f"line {line} of {path} needs a name and a whole number that no other class has")
        classes.names[id] = class_name(cells[name_column])
        if None not in channels:
            classes.colours[tuple(int(cells[channel or 0]) for channel in channels)] = id
    classes.numbered = id_column is not None or bool(classes.colours)
    return classes


def whole_number(text: str) -> int | None:
    found = re.fullmatch(r"(-?[0-9]{1,9})([.,]0*)?", text)
    return int(found[1]) if found else None


def _from_lines(path: Path) -> ClassList:
    """A name a line; or "id name"; or CVAT's "name:r,g,b::"."""
    lines = [line for _, line in read_lines(path)]
    pairs = [re.fullmatch(r"([0-9]+)[\s:,]+(\S.*)", line) for line in lines]
    if all(pairs):
        return ClassList({int(pair[1]): pair[2] for pair in pairs if pair})
    classes = ClassList(numbered=False)
    for id, line in enumerate(lines, -1 if lines[0] == "__ignore__" else 0):
        coloured = re.match(r"([^:]+):([0-9]+),([0-9]+),([0-9]+)", line)
        classes.names[id] = coloured[1] if coloured else line
        if coloured:
            classes.colours[tuple(map(int, coloured.groups()[1:]))] = id
    classes.numbered = bool(classes.colours) or _role(lines[0]) is not None
    return classes
