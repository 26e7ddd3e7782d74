"""The page in headless Chromium."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from codemaps.formats.masks import mask_box
from codemaps.formats.rle import decode_rle

HITS = "#grid .card:visible"


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("Chromium is not on the PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=program, args=offline)


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a dialog, a blocked resource or a request to anywhere else."""
    tab, faults = browser.new_page(viewport={"width": 1280, "height": 800}), []
    tab.on("pageerror", faults.append)
    tab.on("dialog", faults.append)
    tab.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    tab.on("request", lambda request: "http://127.0.0.1:" in request.url or faults.append(request.url))
    yield tab
    tab.context.close()
    assert not faults


@pytest.fixture
def cup(scenes):
    return mask_box(np.asarray(Image.open(scenes.mask)))


def settled(page, title):
    expect(page.locator("#title")).to_have_text(title)
    expect(page.locator("#results")).to_have_attribute("aria-busy", "false")
    return [int(id) for id in page.locator(HITS).evaluate_all("cards => cards.map(card => card.dataset.id)")]


def on_stage(page, x, y):
    box = page.locator("#stage").bounding_box()
    return box["x"] + x * box["width"] / 640, box["y"] + y * box["height"] / 480


def drag(page, start, end):
    page.mouse.move(*on_stage(page, *start))
    page.mouse.down()
    page.mouse.move(*on_stage(page, *end), steps=3)
    page.mouse.up()


def test_from_a_click_to_hits_to_refining_to_export(page, url, local, scenes, cup):
    page.goto(url)
    assert len(settled(page, "Photos")) == 24
    page.get_by_role("button", name="Open: scene_00.jpg").click()
    expect(page.locator("#stage")).to_be_focused()
    with page.expect_response("**/api/search") as answer:
        page.mouse.click(*on_stage(page, (cup[0] + cup[2]) / 2, cup[3] - 40))
    hits = local.search(scenes.query, point=answer.value.request.post_data_json["positive"][0]["point"], k=60)
    assert settled(page, "Matches") == [hit.id for hit in hits]

    expect(page.locator(HITS).first).to_contain_class("drawn")
    drawn = page.locator(f"{HITS} canvas").first.evaluate(
        "c => [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data.filter((_, i) => i % 4 == 0)]"
    )
    original = np.asarray(Image.open(hits[0].path).resize((480, 360)))[..., 0]
    undimmed = np.reshape(drawn, (360, 480)) > 0.75 * original
    assert (undimmed == decode_rle(hits[0].rle, (480, 360)))[original > 60].mean() > 0.95

    page.locator(HITS).nth(0).get_by_label("Accept").click()
    for key in ("ArrowRight", "a", "ArrowDown", "ArrowDown", "x"):
        page.keyboard.press(key)
    expect(page.locator("#examples-title")).to_have_text("2 accepted, 1 rejected")
    page.keyboard.press("r")
    refined = settled(page, "Matches")
    assert len(refined) == len(hits) - 3
    page.reload()
    assert settled(page, "Matches") == refined

    page.locator("#label").fill("cup")
    with page.expect_download() as download:
        page.locator("#download").click()
    coco = json.loads(download.value.path().read_text())
    assert [category["name"] for category in coco["categories"]] == ["cup"]
    assert [(item["image_id"], item["segmentation"]) for item in coco["annotations"]] == [
        (h.id, h.rle) for h in hits[:2]
    ]


def test_uploading_boxing_painting_filtering_and_thresholds(page, url, local, scenes, cup):
    page.goto(url)
    page.locator("#file").set_input_files(scenes.query)
    expect(page.locator("#stage")).to_be_focused()
    itself = local.collection.id_of(scenes.query)
    drag(page, cup[:2], cup[2:])
    assert settled(page, "Matches")[0] == itself
    page.keyboard.press("p")
    drag(page, (cup[0] + 60, cup[3] - 80), (cup[2] - 60, cup[3] - 80))
    assert settled(page, "Matches")[0] == itself
    assert "sketch" in page.url

    page.locator("#filter").fill("odd = 1")
    page.keyboard.press("Enter")
    assert len(settled(page, "Matches")) == 12
    page.locator("#threshold").press("End")
    expect(page.locator("#empty")).to_contain_text("Lower the threshold")
    page.locator("#filter").fill("colour = red")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("No image has metadata named 'colour'")
    page.go_back()
    expect(page.get_by_role("alert")).to_be_hidden()


def test_sweeps_on_a_narrow_screen_with_names_kept_as_text(page, url, local):
    sweep = local.sweeps["all/things"]
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(url)
    page.get_by_role("button", name="Sweeps").click()
    page.get_by_role("button", name=sweep.classes[6]).click()
    assert settled(page, sweep.classes[6])[0] == sweep.top(6)[0].id
    assert page.locator("img").count() == 1  # the logo
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.locator(f"{HITS} .open").first.click()
    assert len(settled(page, "Matches")) == 23
    page.goto(url + "/docs")
    expect(page.get_by_role("heading", name="POST /api/search")).to_be_visible()


def test_the_page_asks_for_the_token(page, serving, local):
    with serving(local, "a-token-for-the-tests") as url:
        page.goto(url)
        page.get_by_label("Token", exact=True).fill("a-token-for-the-tests")
        page.keyboard.press("Enter")
        assert len(settled(page, "Photos")) == 24
