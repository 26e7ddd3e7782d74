import pytest

import codemaps
from tests.support import colour_index, write_photo

ROWS = """path,Camera,year,code,ok
a/0.png,A 1,2019,007,true
a/1.png,B,2020,7,false
ab/2.png,B,2021,x,true
ab/3.png,O'Neil and co,,9007199254740993,
"""


@pytest.fixture(scope="module")
def labelled(tmp_path_factory, client):
    folder = tmp_path_factory.mktemp("filters").resolve()
    for number, name in enumerate(["a/0.png", "a/1.png", "ab/2.png", "ab/3.png", "plain/4.png"]):
        write_photo(folder / name, number)
    (folder / "list.csv").write_text(ROWS)
    index = colour_index(folder / "store")
    index.add(folder / "list.csv", client=client)
    index.add(folder / "plain", client=client)
    return index, folder


@pytest.mark.parametrize(
    ("where", "numbers"),
    [
        ({"camera": "B"}, "12"),
        ({"Camera": ["A 1", "B"], "year": {">=": 2020, "<": 2021}}, "1"),
        ({"year": {"!=": 2020}}, "0234"),
        ({"ok": True}, "02"),
        ({"code": 9007199254740992}, ""),
        ({"code": 9007199254740993}, "3"),
        ({}, "01234"),
        ("camera = B and year>2020", "2"),
        ("""camera == "O'Neil and co" """, "3"),
        ("camera IN ('A 1', B) AND ok = true", "02"),
        ("year not in (2019, 2021)", "134"),
        ("code = 007", "0"),
        ("camera = '__import__(1)'", ""),
    ],
)
def test_metadata_filters(labelled, where, numbers):
    assert "".join(sorted(path[-5] for path in labelled[0].paths(where))) == numbers


def test_a_path_filter_takes_whole_folders_unless_it_ends_in_a_star(labelled, monkeypatch):
    index, folder = labelled
    monkeypatch.chdir(folder)
    wheres = ({"path": folder / "a"}, "path = a/", "path = a*", {"path": ["a/0.png", "plain"]})
    assert [len(index.paths(where)) for where in wheres] == [2, 2, 4, 2]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("lens = 50", "'lens'.*path or one of camera, code, ok, year"),
        ("camera = B or year = 1", "cannot read"),
        ("camera = B and", "cannot read"),
        ({"year": {"~": 1}}, "cannot test"),
        (len, "dict or text"),
        (" and ".join(["year = 1"] * 65), "limit is 64"),
    ],
)
def test_bad_filters_say_what_to_write(labelled, where, message):
    with pytest.raises(codemaps.InputError, match=message):
        labelled[0].paths(where)


def test_a_narrow_filter_still_fills_k(labelled):
    index, folder = labelled
    hits = index.search(folder / "a/0.png", where="camera = B", k=2, shortlist=2)
    assert sorted(hit.metadata["year"] for hit in hits) == [2020, 2021]
