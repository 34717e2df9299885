"""The page, end to end in Chromium."""

import csv
import io
import os
import re
from pathlib import Path
from urllib.request import url2pathname

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import masklet
from masklet.rendering import colour_of
from tests import browsing, scenes, toys
from tests.browsing import served
from tests.footage import encode
from tests.scenes import HEIGHT, WIDTH, save
from tests.test_editing import FRAMES, table
from tests.test_footage import CLEAN, UNEVEN, XS

pytestmark = [
    pytest.mark.usefixtures("folder"),
    pytest.mark.skipif(not browsing.CHROMIUM, reason="there is no browser: install Debian's chromium"),
]
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with browsing.chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A test fails if the page raises an error or asks anything of another host."""
    page, faults = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.on("pageerror", faults.append)
    page.on(
        "request",
        lambda r: r.url.removeprefix("blob:").startswith("http://127.0.0.1:") or faults.append(r.url),
    )
    yield page
    page.close()
    assert faults == []


@pytest.fixture
def street(page):
    toys.run(save(Path("a.mp4"), FRAMES), "out", preset="accurate", overlay=False)
    with served("out") as address:
        page.goto(address)
        at_frame(page, 0)
        yield page


def test_the_browser_is_started_on_a_private_file_that_leads_to_the_page(browser, monkeypatch):
    toys.run(save(Path("a.mp4"), FRAMES[:3]), "out", overlay=False)
    os.mkfifo("arguments")
    Path("browser").write_text('#!/bin/sh\necho "$@" > arguments\n')
    Path("browser").chmod(0o700)
    monkeypatch.setenv("BROWSER", str(Path("browser").absolute()))
    with served("out", browser=True) as address:
        argument = Path("arguments").read_text().strip()
        assert argument.startswith("file:")
        assert address.split("/")[3] not in argument
        file = Path(url2pathname(argument.removeprefix("file://")))
        assert file.parent.stat().st_mode & 0o077 == 0
        tab = browser.new_page()
        tab.goto(argument, wait_until="commit")
        at_frame(tab, 0)
        assert tab.url == address
        tab.close()
    assert not file.exists()
    with served("out") as later:
        assert later.split("/")[3] != address.split("/")[3]


def at_frame(page, number):
    expect(page.locator("#clock")).to_have_text(re.compile(f"frame {number}$"))


def image_box(page):
    box = page.locator("#canvas").bounding_box()
    scale = min(box["width"] / WIDTH, box["height"] / HEIGHT)
    x, y = box["x"] + (box["width"] - scale * WIDTH) / 2, box["y"] + (box["height"] - scale * HEIGHT) / 2
    return {"x": x, "y": y, "width": scale * WIDTH, "height": scale * HEIGHT}


def on_screen(page):
    shot = Image.open(io.BytesIO(page.screenshot(clip=image_box(page))))
    return np.asarray(shot.convert("RGB").resize((WIDTH, HEIGHT), Image.Resampling.BOX))


def click_pixel(page, x, y):
    box = image_box(page)
    page.mouse.click(box["x"] + box["width"] * x / WIDTH, box["y"] + box["height"] * y / HEIGHT)


def has_lanes(page, *names):
    expect(page.locator(".lane .label")).to_have_text(names)


def test_masks_lie_on_their_own_frames_of_rotated_variable_rate_footage(page):
    encode("a.mp4", [np.rot90(image, -1) for image in CLEAN], UNEVEN, rotation=90, options={"g": "8"})
    toys.run("a.mp4", "out", preset="accurate", overlay=False)

    def left_edges():
        """Of the block in the bare image, and of its mask at full opacity."""
        edges = []
        for opacity, colour in (("0", scenes.COLOURS["blue"]), ("1", colour_of(1))):
            page.locator("#opacity").fill(opacity)
            edges.append(np.argmax(np.abs(on_screen(page)[60].astype(int) - colour).max(1) < 45))
        page.locator("#opacity").blur()
        return edges

    with served("out") as address:
        page.goto(address)
        at_frame(page, 0)
        for act, index in (
            (lambda: page.locator("#scrubber").fill("30"), 30),
            (lambda: page.keyboard.press("ArrowRight"), 31),
            (lambda: page.keyboard.press("Shift+ArrowLeft"), 21),
            (lambda: page.get_by_label("Previous frame").click(), 20),
        ):
            act()
            expect(page.locator("#clock")).to_have_text(f"0:{UNEVEN[index]:05.2f} · frame {index}")
            assert left_edges() == pytest.approx([XS[index]] * 2, abs=1)
        page.get_by_label("Speed").select_option("16")
        page.keyboard.press("Space")
        at_frame(page, 39)
        expect(page.get_by_label("Play", exact=True)).to_be_visible()


def test_an_object_or_a_lane_is_selected_by_a_click_and_filters_hide_both(street):
    has_lanes(street, "car 1", "person 2", "person 3")
    street.wait_for_selector(".lane[data-track='3'] .thumbnail[style*='blob:']")
    click_pixel(street, 175, 95)
    expect(street.locator(".lane.selected .label")).to_have_text("car 1")
    click_pixel(street, 100, 20)
    expect(street.locator("#nothing")).to_be_visible()
    street.locator(".lane .label", has_text="person 3").click()
    expect(street.locator("#title")).to_have_text("person 3")
    at_frame(street, 24)

    street.get_by_label("Class", exact=True).select_option("person")
    has_lanes(street, "person 2", "person 3")
    assert on_screen(street)[85:105, 165:185].mean((0, 1)) == pytest.approx(scenes.COLOURS["blue"], abs=15)
    street.locator("#confidence-filter").fill("0.95")
    expect(street.locator("#rows")).to_have_text("No track passes the filters.")


def test_each_correction_is_saved_survives_a_reload_and_is_undone(street):
    original = table(masklet.load("out"))
    street.locator(".lane .label", has_text="person 2").click()
    street.get_by_role("button", name="Merge with").click()
    click_pixel(street, 175, 95)
    expect(street.locator("#message")).to_contain_text("Tracks 2 and 1 both show in 16 frames")
    street.keyboard.press("m")
    street.locator(".lane .label", has_text="person 3").click()
    has_lanes(street, "car 1", "person 2")

    street.locator(".lane .label", has_text="car 1").click()
    street.locator("#scrubber").fill("10")
    at_frame(street, 10)
    street.get_by_role("button", name="Split here").click()
    has_lanes(street, "car 1", "person 2", "car 4")
    street.get_by_label("Label").fill("van")
    street.keyboard.press("Enter")
    has_lanes(street, "car 1", "person 2", "van 4")
    street.locator(".lane .label", has_text="car 1").click()
    street.keyboard.press("Delete")
    has_lanes(street, "person 2", "van 4")

    street.reload()
    has_lanes(street, "person 2", "van 4")
    assert table(masklet.load("out")) == [(2, "person", 2, 39, 32), (4, "van", 10, 39, 30)]
    street.locator("#corrections li", has_text="Merged").get_by_role("button").click()
    has_lanes(street, "person 2", "person 3", "van 4")
    for left in (2, 1, ""):
        street.keyboard.press("z")
        expect(street.locator("#num-corrections")).to_have_text(str(left))
    assert table(masklet.load("out")) == original


def test_a_review_item_leads_to_its_frame_and_its_correction_reaches_the_tables(page):
    frames = [scenes.scene(*[("red", 10 if n < 12 else 160, 40)] * (not 10 <= n < 14)) for n in range(24)]
    toys.run(save(Path("a.mp4"), frames), "out", preset="accurate", remember=0)
    with served("out") as address:
        page.goto(address)
        page.get_by_text("Are person 1 and person 2 one object?").click()
        at_frame(page, 14)
        page.get_by_role("button", name="Before").click()
        at_frame(page, 9)
        page.get_by_role("button", name="Yes: merge").click()
        has_lanes(page, "person 1")
        expect(page.locator("#review-items")).to_have_text("Nothing looks doubtful.")
    with Path("out/a/tracks.csv").open(encoding="utf-8") as file:
        assert [row["track"] for row in csv.DictReader(file)] == ["1"] * 20


def test_a_page_that_is_out_of_date_corrects_nothing(street):
    street.locator(".lane .label", has_text="person 2").click()
    masklet.edit("out").merge(2, 3)
    street.keyboard.press("Delete")
    expect(street.locator("#message")).to_contain_text("changed elsewhere")
    has_lanes(street, "car 1", "person 2")


def test_several_videos_are_listed_and_names_and_labels_stay_text(page):
    markup = "<img src=x onerror=alert(1)> & #1?"
    for name in ("a", markup):
        toys.run(save(Path(f"{name}.mp4"), FRAMES[:2]), "out")
    masklet.edit(Path("out", markup)).relabel(1, "<b>car</b>")
    with served("out") as address:
        page.goto(address)
        expect(page.locator("#videos strong")).to_have_text([markup, "a"])
        page.get_by_text("1 <b>car</b>").click()
        expect(page.locator("h1")).to_have_text(markup)
        has_lanes(page, "<b>car</b> 1")
        assert page.locator("b, img[src=x]").count() == 0


def test_a_video_that_has_moved_gets_a_message_that_works(page):
    toys.run(save(Path("a.mp4"), FRAMES[:2]), "out")
    Path("moved").mkdir()
    Path("a.mp4").rename("moved/b.mp4")
    for arguments, lost in (([], True), (["--video", "moved"], False), ([], False)):
        with served("out", *arguments) as address:
            page.goto(address)
            at_frame(page, 0)
            assert ("masklet view out/a --video PATH" in page.locator("#problem").inner_text()) == lost
            assert (on_screen(page)[40:60, 50:150].std() < 10) == lost
