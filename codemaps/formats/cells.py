"""What a spreadsheet's cells mean. A column has a type only if every cell does, so codes such as 007 stay text."""

import json
import re
import unicodedata
from collections.abc import Callable
from datetime import date, datetime
from functools import lru_cache
from typing import Any

from codemaps.errors import InputError

_Parser = Callable[[str], Any]  # gives None for a cell that is not of its type

_INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,17})")
_DECIMAL = re.compile(r"[+-]?((0|[1-9][0-9]{0,14})(\.[0-9]+)?|\.[0-9]+)([eE][+-][0-9]{1,3})?")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([, '][0-9]{3})+(\.[0-9]+)?")
_ACCOUNTANTS_MINUS = re.compile(r"\(([0-9.,]+)\)|([0-9.,]+)-")
_NO_VALUE = re.compile(r"n/?a|nan|[+-]?inf(inity)?|null|none|-+|#[a-z0-9/]+[!?]?", re.IGNORECASE)
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_OTHER_MARKS = str.maketrans(",.", ".,")
_TICKS: dict[object, bool] = dict.fromkeys((1, "true", "yes", "y", "x"), True)
_TICKS |= dict.fromkeys((0, -1, "", "false", "no", "n"), False)
_CLEAR_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y")


class ColumnType:
    """Narrows down a column's type as it sees the cells, and then parses them."""

    def __init__(self, where: str, decimal_comma: bool) -> None:
        self._where = where
        self._decimal_comma = decimal_comma
        self._possible: list[_Parser] = [_point_number, _comma_number, _truth, _day_first, _month_first]
        self._seen = False
        self._two_dates: str | None = None

    def see(self, cell: str) -> None:
        if self._possible and cell and not _NO_VALUE.fullmatch(cell):
            self._seen = True
            if self._decimal_comma and "," in cell and _comma_number(cell) is not None:
                self._possible = [parse for parse in self._possible if parse is not _point_number]
            self._possible = [parse for parse in self._possible if parse(cell) is not None]
            if self._possible == [_day_first, _month_first] and _day_first(cell) != _month_first(cell):
                self._two_dates = cell

    def settle(self) -> _Parser:
        if self._two_dates and len(self._possible) > 1:
            raise InputError(
                f"{self._two_dates} in {self._where} could be day or month first; write the dates as year-month-day"
            )
        return self._possible[0] if self._seen and self._possible else lambda cell: cell.replace("\xa0", " ") or None


def spreadsheet_cell(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(value, list | dict):
        return json.dumps(value)
    return "'" + value if isinstance(value, str) and _FORMULA.match(value) else value


def tidy_cell(cell: str) -> str:
    """Without padding, or the apostrophe of `spreadsheet_cell`."""
    cell = cell.strip().strip("\x00\x1a\ufeff")
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell, 1) else cell


@lru_cache(maxsize=64)
def tick(cell: str) -> bool | None:
    """Whether a cell of a 0/1 column is ticked; None if it is no such cell."""
    number = _point_number(cell)
    return _TICKS.get(cell.lower() if number is None else number)


def _point_number(cell: str) -> float | None:
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    if _INTEGER.fullmatch(cell):
        return int(cell)
    if _DECIMAL.fullmatch(cell):
        return float(cell) if abs(float(cell)) < float("inf") else None
    if _GROUPED.fullmatch(cell):
        return _point_number(re.sub("[, ']", "", cell))
    negative = _ACCOUNTANTS_MINUS.fullmatch(cell)
    return _point_number("-" + (negative[1] or negative[2])) if negative else None


def _comma_number(cell: str) -> float | None:
    return _point_number(cell.translate(_OTHER_MARKS))


def _truth(cell: str) -> bool | None:
    return {"true": True, "false": False}.get(cell.lower())


def _day_first(cell: str) -> str | None:
    return _date(cell, "%d/%m/%Y")


def _month_first(cell: str) -> str | None:
    return _date(cell, "%m/%d/%Y")


@lru_cache(maxsize=1 << 15)
def _date(cell: str, slashed: str) -> str | None:
    """As year-month-day, which sorts and so can be filtered."""
    for form in (*_CLEAR_DATES, slashed):
        try:
            return date.isoformat(datetime.strptime(cell, form))
        except ValueError:
            continue
    return None
