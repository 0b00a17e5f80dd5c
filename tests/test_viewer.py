"""The comparison page, opened from disk in headless Chromium and judged by its screenshots."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import torchfuse
from tests.support import load, photo, save, snapshot
from torchfuse.cli import main

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
HOSTILE = "<img src=x onerror=alert(1)> {{data}} <!--<script> #%20&\"'"
RED, GREEN, GREY = (200, 40, 40), (190, 60, 40), (100, 100, 100)


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def visit(browser, tmp_path, monkeypatch):
    """Opens a page offline. Any error, dialog or request beyond the disk fails the test."""
    monkeypatch.chdir(tmp_path)
    page, faults, requests = browser.new_page(viewport={"width": 1200, "height": 700}, offline=True), [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.requests_seen = requests
    yield lambda path: (page.goto(Path(path).resolve().as_uri()), page)[1]
    page.close()
    assert not faults and all(url.startswith("file:") for url in requests)


def seen(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    page.evaluate("Promise.all([...document.images].map((image) => image.decode()))")
    return np.array(Image.open(io.BytesIO(page.locator("#stage").screenshot())).convert("RGB"))


def at(shot, across, down=0.6):
    return tuple(shot[int(down * len(shot)), int(across * shot.shape[1])].tolist())


def flat(colour, height=30, width=40):
    return torch.tensor(colour, dtype=torch.uint8).view(3, 1, 1).expand(3, height, width)


def three_methods():
    for folder, colour in (("red", RED), (HOSTILE, GREEN), ("hr", GREY)):
        save(f"{folder}/a.png", flat(colour)), save(f"{folder}/{HOSTILE}.tif", flat(colour[::-1]))
    assert main(["compare", "red", HOSTILE, "--reference", "hr", "-o", "page"]) == 0


def test_every_view_by_keyboard_and_names_as_text(visit):
    three_methods()
    page = visit("page/index.html")
    assert page.inner_text("#name").startswith(HOSTILE) and HOSTILE in page.inner_text("#scores")
    shot = seen(page, "ArrowRight")
    assert (at(shot, 0.45), at(shot, 0.55)) == (RED, GREEN) and page.inner_text("#name").startswith("a (2 of 2")
    psnr = torchfuse.evaluate("red", "hr").images["a.png"]["red"]["psnr"]
    assert f"{psnr:.4g}" in page.inner_text("#scores")
    assert at(seen(page, "]", "]"), 0.55) == RED
    assert at(seen(page, "d"), 0.5) == (40, 80, 0), "four times the difference"
    assert [at(seen(page, key), 0.5) for key in ("f", "x", "3", "m")] == [GREEN, RED, GREY, RED]
    assert at(seen(page, "w", "Shift+Digit3"), 0.3) == GREY
    shot = seen(page, "s")
    assert [at(shot, across) for across in (0.17, 0.5, 0.83)] == [RED, GREEN, GREY]
    page.keyboard.press("/")
    page.keyboard.type("onerror")
    assert at(seen(page, "Enter", "f"), 0.5) == RED[::-1] and page.locator("#scenes option").count() == 1


def test_the_wipe_follows_the_mouse(visit):
    three_methods()
    page = visit("page/index.html")
    box = page.locator("#stage").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, 400)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 4, 400)
    page.mouse.up()
    shot = seen(page, "ArrowDown")
    assert (at(shot, 0.22), at(shot, 0.28)) == (RED, GREEN)


def test_zoom_and_pan_are_linked_and_pixels_stay_sharp(visit):
    noise = torch.randint(256, (3, 60, 80), dtype=torch.uint8)
    save("a/x.png", noise), save("b/x.png", noise), save("small/x.png", noise[:, ::2, ::2])
    assert main("compare a b small -o page".split()) == 0
    page = visit("page/index.html")
    before = seen(page, "s", "a", "+", "+", "+", "+")
    assert page.inner_text("#zoom") == "1600%"
    page.mouse.move(500, 400)
    page.mouse.down()
    page.mouse.move(470, 380)
    page.mouse.up()
    shot = seen(page, "Shift+ArrowDown")
    assert np.array_equal(shot[100:400, 10:200], before[180:480, 40:230])
    panes = [round(pane.bounding_box()["x"]) for pane in page.locator(".pane").all()]
    first, second, third = (shot[100:500, x - panes[0] + 5 : x - panes[0] + 250] for x in panes)
    colours = set(map(tuple, noise.flatten(1).T.tolist()))
    assert np.array_equal(first, second) and set(map(tuple, first.reshape(-1, 3).tolist())) <= colours
    assert 0.2 < (first == third).all(2).mean() < 0.3, "the half-size picture is enlarged to match"
    page.mouse.wheel(0, 300)
    page.wait_for_function("() => document.getElementById('zoom').value === '800%'")


def test_explain_adds_the_fusion_its_maps_and_its_faces(visit):
    portrait = (photo() * 255).byte()
    save("s/a.png", portrait), save("p/a.png", portrait // 8 * 8)
    assert main("compare s p --explain s p --method edge --faces struct --device cpu -o page".split()) == 0
    expected = torchfuse.explain(portrait, portrait // 8 * 8, method="edge", faces="struct")
    assert torch.equal(load("page/torchfuse-pictures/0-2.png"), expected.result)
    page = visit("page/index.html")
    plain = seen(page, "f", "a")
    picture, box = page.locator("img").bounding_box(), page.locator(".box").bounding_box()
    assert [box["x"] - picture["x"], box["y"] - picture["y"]] == pytest.approx(
        expected.faces.boxes[0, :2].tolist(), abs=0.1
    )
    assert not np.array_equal(seen(page, "o"), plain) and "edge mask" in page.inner_text(".tag")
    assert np.array_equal(seen(page, "o", "o", "o"), plain) and not np.array_equal(seen(page, "b"), plain)


def test_a_thousand_images_load_only_what_is_shown(visit):
    for folder in "ab":
        save(f"{folder}/0000.png", flat(RED, 4, 4))
        for i in range(1, 1000):
            Path(f"{folder}/{i:04}.png").hardlink_to(f"{folder}/0000.png")
    assert torchfuse.compare(["a", "b"], "page").scenes == 1000
    page = visit("page/index.html")
    seen(page, "ArrowLeft")
    assert page.inner_text("#name").startswith("0999") and page.locator("#scenes option").count() == 1000
    assert len(set(page.requests_seen)) <= 7


def test_it_replaces_only_its_own_page_and_reports_bad_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    three_methods()
    Path("red/a.png").write_bytes(b"")
    assert main("compare red hr -o page".split()) == 1 and "a.png cannot be read" in capsys.readouterr().err
    assert sorted(path.name for path in Path("page/torchfuse-pictures").iterdir()) == ["0-0.png", "0-1.png"]
    Path("page/index.html").write_text("mine")
    before = snapshot(tmp_path)
    assert [main(f"compare red hr -o {output}".split()) for output in ("page", "hr")] == [2, 2]
    assert snapshot(tmp_path) == before
