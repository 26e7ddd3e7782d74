"""`where=` filters on metadata and path. They are parsed as data and never evaluated as code."""

import json
import math
import operator
import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from codemaps.errors import InputError
from codemaps.storage.catalogue import Catalogue

if TYPE_CHECKING:
    from codemaps.storage.view import View

Where = str | Mapping[str, Any] | list["Condition"]
MAX_CONDITIONS = 64
MAX_FILTER_LENGTH = 65_536
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_ALIASES = {"=": "in", "==": "in", "!=": "not in"}
_QUOTED = r"""(?:"[^"]*"|'[^']*')"""
_WORD = rf"""{_QUOTED}|[^\s,()<>=!'"]+"""
_CLAUSE = re.compile(
    rf"\s*(?P<column>{_WORD})(?:\s*(?P<sign>[<>!=]=|[<>=])\s*(?P<value>{_WORD})"
    rf"|\s+(?P<word>(?:not )?in)\s*\((?P<values>\s*(?:{_WORD})(?:\s*,\s*(?:{_WORD}))*)\s*\))(?:\s+and\s+(?=\S)|\s*$)",
    re.IGNORECASE,
)
_EXAMPLE = """write it like camera = "A 1" and year >= 2020 and site in (north, south)"""


class Condition(NamedTuple):
    column: str
    relation: str  # in, not in, or an ordering
    values: tuple[Any, ...]


class Column(NamedTuple):
    present: np.ndarray
    texts: np.ndarray
    numbers: np.ndarray  # NaN where the value is no number


def matching_rows(view: "View", conditions: list[Condition]) -> np.ndarray:
    """The ids of the rows that pass, failed and removed ones included."""
    passed, seen = [np.empty(0, np.int64)], {"path"}
    tables = view.each(lambda segment: [_column(segment.catalogue, c.column) for c in conditions], view.segments)
    for segment, columns in zip(view.segments, tables, strict=True):
        keep = np.ones(segment.ref.rows, bool)
        for condition, column in zip(conditions, columns, strict=True):
            keep &= _test(column, condition)
            if column.present.any():
                seen.add(condition.column)
        passed.append(segment.catalogue.ids[keep])
    if view.segments and (unknown := [c.column for c in conditions if c.column not in seen]):
        names = sorted(set().union(*(_names(segment.catalogue) for segment in view.segments)))
        remedy = f"path or one of {', '.join(names)}" if names else "path, or index a manifest that has this column"
        raise InputError(f"no image has metadata named {unknown[0]!r}; filter on {remedy}")
    return np.concatenate(passed)


def parse_where(where: Where, resolve: bool = True) -> list[Condition]:
    """With `resolve`, paths are made absolute as the file system here has them."""
    if isinstance(where, list) and all(isinstance(item, Condition) for item in where):
        return where
    if isinstance(where, str):
        triples = _parse_text(where)
    elif isinstance(where, Mapping):
        tests = ((name, test if isinstance(test, Mapping) else {"in": test}) for name, test in where.items())
        triples = [(name, relation, value) for name, test in tests for relation, value in test.items()]
    else:
        raise InputError(f"where= takes a dict or text, not {type(where).__name__}; {_EXAMPLE}")
    if len(triples) > MAX_CONDITIONS:
        raise InputError(f"the filter has {len(triples)} conditions and the limit is {MAX_CONDITIONS}; use `in` lists")
    conditions = []
    for name, given, value in triples:
        relation = _ALIASES.get(given, given)
        values = tuple(value) if isinstance(value, list | tuple | set | range | np.ndarray) else (value,)
        if relation not in ("in", "not in") and (relation not in _ORDERINGS or len(values) != 1):
            raise InputError(f"cannot test {name!r} with {given!r}; use =, !=, in, not in, or <, <=, >, >= one value")
        if resolve and str(name).casefold() == "path":
            values = tuple(path if "://" in path else os.path.realpath(path) for path in map(str, values))
        conditions.append(Condition(str(name).casefold(), relation, values))
    return conditions


def _parse_text(text: str) -> list[tuple[str, str, Any]]:
    if len(text) > MAX_FILTER_LENGTH:
        raise InputError(f"the filter has {len(text):,} characters and the limit is {MAX_FILTER_LENGTH:,}; use a dict")
    triples, at = [], 0
    while at < len(text.rstrip()):
        clause = _CLAUSE.match(text, at)
        if not clause:
            raise InputError(f"cannot read the filter from {text[at : at + 40]!r}; {_EXAMPLE}")
        words = re.findall(_WORD, clause["value"] or clause["values"])
        relation = (clause["sign"] or clause["word"]).lower()
        triples.append((_unquoted(clause["column"]), relation, list(map(_literal, words))))
        at = clause.end()
    return triples


def _unquoted(word: str) -> str:
    return word[1:-1] if word[0] in "'\"" else word


def _literal(word: str) -> Any:
    """A bare number is a number, unless a leading zero marks it as a code."""
    return (
        json.loads(word)
        if re.fullmatch(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]+)?", word)
        else _unquoted(word)
    )


def _text(value: Any) -> str:
    text = str(value).lower() if isinstance(value, bool | np.bool_) else str(value)
    return text.encode(errors="backslashreplace").decode()


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _column(catalogue: Catalogue, name: str) -> Column:
    """Names match in any letter case, as spreadsheets change it."""

    def build() -> Column:
        if name == "path":
            values, numbers = [row["path"] for row in catalogue.plain()], np.full(1, np.nan)
        else:
            rows = (row.get("metadata", {}) for row in catalogue.plain())
            values = [next((row[key] for key in row if key.casefold() == name), None) for row in rows]
            numbers = np.array(list(map(_number, values)))
        present = np.array([value is not None for value in values])
        return Column(present, np.array(list(map(_text, values)), np.dtypes.StringDType()), numbers)

    if name != "path" and name not in _names(catalogue):
        return Column(np.zeros(1, bool), np.array([""]), np.full(1, np.nan))
    return catalogue.part.remember(("column", name), build)


def _names(catalogue: Catalogue) -> set[str]:
    def collect() -> set[str]:
        return {name.casefold() for row in catalogue.plain() for name in row.get("metadata", ())}

    return catalogue.part.remember("names", collect)


def _test(column: Column, condition: Condition) -> np.ndarray:
    """An image without the value passes only `not in`."""
    numeric = [isinstance(v, int | float | np.number) and not isinstance(v, bool) for v in condition.values]
    if condition.relation in _ORDERINGS:
        value = condition.values[0]
        sides = (column.numbers, _number(value)) if numeric[0] else (column.texts, _text(value))
        return column.present & _ORDERINGS[condition.relation](*sides)
    if condition.column == "path":
        found = np.zeros(len(column.texts), bool)
        for path in map(_text, condition.values):
            inside = "::" if path.endswith(".tar") else "/" if "://" in path else os.sep
            prefix = path.removesuffix("*") if path.endswith("*") else path.rstrip("/\\") + inside
            found |= (column.texts == path) | np.strings.startswith(column.texts, prefix)
    else:
        # Past 2**53 a float cannot tell neighbouring integers apart, so those are compared as text alone.
        exact = [v for v, is_number in zip(condition.values, numeric, strict=True) if is_number and abs(v) < 2**53]
        texts = set(map(_text, condition.values))
        same = column.texts == next(iter(texts)) if len(texts) == 1 else [t in texts for t in column.texts.tolist()]
        found = column.present & (np.asarray(same) | np.isin(column.numbers, exact))
    return found if condition.relation == "in" else ~found
