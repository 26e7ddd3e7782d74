import io
import json
import subprocess
import sys

import pytest

from codemaps.cli import main
from tests.support import colour_index, write_photos


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["codemaps", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, *capsys.readouterr()

    return run


def test_index_then_info(run, photos, client, tmp_path):
    (tmp_path / "empty\x1b[2J.jpg").touch()
    sources = [photos / "scene_00.jpg", photos / "scene_01.jpg", tmp_path]
    how = ["--scheduler", client.scheduler.address]
    code, out, err = run(
        "index", "s.zarr", *sources, "--encoder", "fisher", "--set", "gaussians=4", "--set", "dims=64", *how
    )
    assert (code, out.split(" in ")[0]) == (0, "2 added, 0 unchanged, 1 failed")
    assert "empty\\x1b[2J.jpg" in err
    assert run("index", "s.zarr", *sources, *how)[1].startswith("0 added, 2 unchanged, 1 failed")
    assert "created with encoder 'fisher', not 'dinov2'" in run("index", "s.zarr", *sources, "--encoder", "dinov2")[0]
    summary = json.loads(run("info", "s.zarr", "--json")[1])
    assert (summary["images"], summary["failed"], summary["settings"]["gaussians"]) == (2, 1, 4)
    assert "empty" in run("info", "s.zarr", "--failed")[1]


def test_upkeep_commands(run, client, tmp_path):
    photos = write_photos(tmp_path / "old", 3)
    colour_index(tmp_path / "s").add(photos, client=client)
    assert run("remove", "s", "old/0002.png")[1] == "1 image removed\n"
    (tmp_path / "old").rename(tmp_path / "new")
    assert run("relocate", "s", "old", "new")[1] == "2 images relocated\n"
    assert "lies under s3://bucket/old;" in run("relocate", "s", "s3://bucket/old", "new")[0]
    assert "--retention 0" in run("compact", "s")[2]
    assert run("compact", "s", "--retention", "0")[2] == ""
    assert run("verify", "s")[:2] == (0, "ok: 2 images\n")
    next((tmp_path / "s").glob("records/*/records/c.0")).unlink()
    code, out, err = run("verify", "s")
    assert (code, out.split()) == (1, [str((tmp_path / "new" / name).resolve()) for name in ("0000.png", "0001.png")])
    assert "records/c.0 is missing" in err
    assert run("verify", "s", "--repair")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["info", "s"], "there is no store at"),
        (["search", "s", "a.jpg", "--all", "-k", "3"], "not both"),
        (["index", "s", "typo"], "the source typo does not exist"),
        (["index", "s", ".", "--encoder", "sift"], "there is no encoder 'sift'"),
        (["index", "s", ".", "--encoder", "fisher", "--set", "lexes"], "NAME=VALUE"),
    ],
)
def test_mistakes_get_one_line_and_leave_no_store(run, arguments, message, tmp_path):
    code, out, _ = run(*arguments)
    assert (code[:7], out, list(tmp_path.iterdir())) == ("error: ", "", [])
    assert message in code


def test_a_name_that_the_output_cannot_encode_is_escaped(run, client, tmp_path, monkeypatch):
    (tmp_path / "猫.jpg").touch()
    colour_index(tmp_path / "s").add(tmp_path / "猫.jpg", client=client)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", ascii_only := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
        assert run("info", "s", "--failed")[0] == 0
    assert rb"\u732b.jpg" in ascii_only.buffer.getvalue()


def test_help_loads_no_heavy_library():
    code = "import sys, codemaps.cli; print({'numpy', 'numba', 'PIL', 'distributed'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
