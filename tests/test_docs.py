"""Each page's Python examples run, in order, beside the demo scenes and their index."""

import re
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest

import codemaps
from codemaps.jobs import clusters

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda p: p.name)
def test_examples_run(page, scenes, index, client, tmp_path, monkeypatch):
    shutil.copytree(scenes.photos.parent, tmp_path, dirs_exist_ok=True)
    shutil.copytree(index.store.location, tmp_path / "photos.zarr")
    codemaps.open(tmp_path / "photos.zarr").relocate(scenes.photos, tmp_path / "photos")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(clusters._LOCAL, "use", lambda *_: nullcontext(client))  # its worker is already warm
    names = {"__name__": "example"}
    try:
        for number, code in enumerate(EXAMPLE.findall(page.read_text()), 1):
            exec(compile(code, f"{page.name}, example {number}", "exec"), names)
    except codemaps.NotFoundError as error:
        if "--encoder fisher" not in str(error):
            raise
        pytest.skip("DINOv2's weights cannot be fetched")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs/api.md").read_text()
    names = [
        *dir(codemaps),
        *(name for name in dir(codemaps.Index) if not name.startswith("_") and name != "collection"),
    ]
    assert [name for name in names if not re.search(rf"\b{name}\b", reference)] == []
