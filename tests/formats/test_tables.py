import datetime
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from codemaps.errors import InputError
from codemaps.formats.tables import read_manifest

CLEAN = "path,camera,year,weight\nfarm/é 1.jpg,007,2020,1.5\nfarm/b.JPG,A,2021,\n"
ROWS = [
    ("farm/é 1.jpg", {"camera": "007", "year": 2020, "weight": 1.5}),
    ("farm/b.JPG", {"camera": "A", "year": 2021}),
]
SAVED = {
    "clean": CLEAN.encode(),
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac": CLEAN.replace("\n", "\r").encode(),
    "Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("1.5", "1,5").encode(),
    "sep line": ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
    "letter case": CLEAN.replace("path", "File Name").encode(),
    "unknown header": CLEAN.replace("path", "Bild").encode(),
    "empty rows": ("\n" + CLEAN.replace("\n", "\n,,,\n\n")).encode(),
    "title": ("Image,,,\nExported on Monday, by the farm\n\n" + CLEAN).encode(),
    "padding": CLEAN.replace(",", " , ").replace("\n", ",,\n").encode(),
    "backslashes": CLEAN.replace("/", "\\").encode(),
    "no value": CLEAN.replace("2021,", "2021,#N/A").encode(),
    "units and a total": (CLEAN.replace("weight\n", "weight\n,,,kg\n") + "Total,,,1.5\n").encode(),
    "two files joined": CLEAN.replace("1.5\n", "1.5\npath,camera,year,weight\n").encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_manifest_however_it_was_saved(form):
    assert list(read_manifest(SAVED[form], ".CSV")) == ROWS


@pytest.mark.parametrize("suffix", [".txt", ".csv"])
def test_a_bare_list(suffix):
    data = b'\xef\xbb\xbf# my photos\r\n"a, b.jpg"\r\n\r\nsub\\c.png \r\nhttps://example.org/d?e=1\r\n'
    assert [path for path, _ in read_manifest(data, suffix)] == ["a, b.jpg", "sub/c.png", "https://example.org/d?e=1"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.234,5", "(2)", "\u22123", "1\xa0000"], [1234.5, -2, -3, 1000]),
        (["1.5", "1,234.5"], [1.5, 1234.5]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["01/02/2024", "31/01/2024"], ["2024-02-01", "2024-01-31"]),
        (["1/2/2024", "1/31/2024", "3 Feb 2024"], ["2024-01-02", "2024-01-31", "2024-02-03"]),
        (["NA", "EU", "12"], ["NA", "EU", "12"]),
        (["TRUE", "false"], [True, False]),
    ],
)
def test_a_column_is_typed_as_a_whole(cells, values):
    data = "path;x\n" + "".join(f"a.jpg;{cell}\n" for cell in cells)
    assert [row["x"] for _, row in read_manifest(data.encode(), ".csv")] == values


def test_parquet():
    table = pa.table({"URL": ["a.jpg", None], "day": [datetime.date(2020, 1, 2)] * 2, "w": [float("nan"), 1.0]})
    pq.write_table(table, out := io.BytesIO())
    assert list(read_manifest(out.getvalue(), ".parquet")) == [("a.jpg", {"day": "2020-01-02"})]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"a,b\n1,2\n", "no column of images"),
        (b"path,x\na,b.jpg,1\n", "line 2.*3 cells"),
        (b"path,x,x\na.jpg,1,2\n", "two columns"),
        (b'path,x\n"a.jpg,1\nb.jpg,2\n', "quote"),
        (b'path,x\na.jpg,"1\nb.jpg,2\n', "quote"),
        (b"path,day\na.jpg,01/02/2024\n", "01/02/2024 in column day.*day or month first"),
        (CLEAN.encode("cp1252"), "UTF-8"),
    ],
)
def test_what_cannot_be_read_says_why(data, reason):
    with pytest.raises(InputError, match=reason):
        list(read_manifest(data, ".csv"))


def test_an_infinity_leaves_a_column_numeric():
    assert [row for _, row in read_manifest(b"path,x\na.jpg,1.5\nb.jpg,-inf\n", ".csv")] == [{"x": 1.5}, {}]
