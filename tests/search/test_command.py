import json
import sys

import pytest
from PIL import Image

from codemaps.cli import main


@pytest.fixture
def search(index, scenes, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(
            sys, "argv", ["codemaps", "search", index.store.location, *map(str, (scenes.query, *arguments))]
        )
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


def test_jsonl_holds_what_the_library_finds(search, scenes, hits):
    status, out, _ = search("--mask", scenes.labels / "scene_00.png", "--mask-id", 1, "-k", 8, "--jsonl")
    rows = [json.loads(line) for line in out.splitlines()]
    assert status == 0
    assert [(row["path"], row["score"], tuple(row["box"]), row["mask"]) for row in rows] == [
        (hit.path, hit.score, hit.box, hit.rle) for hit in hits
    ]


def test_a_table_and_a_sheet(search, scenes, hits, tmp_path):
    status, out, _ = search("--mask", scenes.mask, "-k", 3, "--out", tmp_path / "sheet.png")
    assert status == 0
    assert [line.split()[-1] for line in out.splitlines()] == ["path", *(hit.path for hit in hits[:3])]
    assert Image.open(tmp_path / "sheet.png").width > 600


def test_a_small_box_warns_on_stderr(search):
    status, out, err = search("--box", "450,300,455,305", "--jsonl")
    assert (status, len(out.splitlines())) == (0, 10)
    assert err.startswith("warning: the mark is about")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--box", "1,2,3"], "four numbers"), (["--point", "900,9"], "outside"), (["--mask-id", "1"], "--mask")],
)
def test_a_mistake_is_one_line(search, arguments, message):
    status, out, _ = search(*arguments)
    assert message in status
    assert "\n" not in status
    assert not out
