"""The pages of `evaluate` and `compare`, in headless Chromium."""

import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import bdkeras
from bdkeras.evaluation.metrics import Scored
from bdkeras.evaluation.scoring import figures
from bdkeras.reports import listed_images
from bdkeras.reports.evaluation_report import write_evaluation_report
from bdscreen.model.file import ModelFile
from color_model import write_color_model
from spot_model import write_part, write_spot_model

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
RED, MARKUP = "Tomato___Spider_mites_Two_spotted_spider_mite", "<img src=x>&amp;"
PAGES = ["evaluation.html", "comparison.html"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The strict model wrongly flags 55 dim images, which the lax one keeps."""
    folder = tmp_path_factory.mktemp("results")
    for name, levels in {RED: [*range(90, 145), *range(200, 205)], "dark": range(4)}.items():
        (folder / "test" / name).mkdir(parents=True)
        for level in levels:
            Image.new("RGB", (600, 600) if level == 90 else (8, 8), (level, 0, 0)).save(
                folder / "test" / name / f"#{level}.png"
            )
    Image.new("RGB", (8, 8), (0, 250, 0)).save(folder / "test" / RED / "<b>green.png")
    (folder / "test" / RED / "<i>empty.png").touch()
    for name, threshold in {"strict": 0.125, "lax": 2.75}.items():
        write_color_model(folder / f"{name}.onnx", [RED, MARKUP, "blue"], threshold=threshold)
    write_pages(folder, folder)
    return folder


def write_pages(folder, out):
    bdkeras.evaluate(folder / "strict.onnx", folder / "test", report=out / PAGES[0])
    return bdkeras.compare(folder / "strict.onnx", folder / "lax.onnx", folder / "test", report=out / PAGES[1])


@pytest.fixture(scope="module")
def tab():
    if not CHROMIUM:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM).new_page(viewport={"width": 700, "height": 800})


@pytest.fixture
def show(tab):
    problems = []
    tab.on("pageerror", lambda error: problems.append(error))
    tab.on("console", lambda message: problems.append(message.text))
    yield lambda file: tab.goto(file.as_uri()) and tab
    assert not problems


def test_an_evaluation_leads_with_three_figures_and_its_threshold(show, folder):
    page = show(folder / PAGES[0])
    assert page.locator(".key-figures b").all_inner_texts() == ["100.0%", "90.2%", "98.4%"]
    expect(page.locator(".brief")).to_contain_text("Threshold used0.125")
    expect(page.get_by_text("as a geometric mean")).to_be_hidden()
    page.get_by_text("All the figures").click()
    expect(page.get_by_text("as a geometric mean")).to_be_visible()
    expect(page.locator("section", has_text="Wrong classes")).to_contain_text(f"said {MARKUP}")


def test_a_matrix_of_ten_long_names_is_seen_whole(show, tmp_path):
    names = [f"{RED}_{number}" for number in range(10)]
    scores = np.eye(10, dtype=np.float32)
    scored = Scored(names, [tmp_path / name for name in names], names, scores, np.zeros(10), {})
    metadata = ModelFile(write_color_model(tmp_path / "model.onnx")).metadata
    write_evaluation_report(tmp_path / "page.html", scored, figures(scored, metadata, 0.5), metadata.rendering)
    matrix = show(tmp_path / "page.html").locator(".matrix")
    assert matrix.bounding_box()["width"] < 700
    expect(matrix.locator("tbody th")).to_contain_text(names)


def test_an_inspection_leads_with_the_parts_caught_and_rejected(show, tmp_path):
    write_part(tmp_path / "test" / "crack" / "0.png", (0.35, 0.7), (64, 64))
    write_part(tmp_path / "test" / "good" / "0.png", None, (64, 64))
    bdkeras.evaluate(write_spot_model(tmp_path / "model.onnx"), tmp_path / "test", report=tmp_path / "page.html")
    page = show(tmp_path / "page.html")
    expected = ["100.0% of 1 defective part caught", "0.0% of 1 good part rejected"]
    expect(page.locator(".key-figures > div")).to_contain_text(expected)
    expect(page.get_by_text("made no mistake")).to_be_visible()


def test_a_comparison_leads_with_its_verdict_the_accuracies_and_both_thresholds(show, folder):
    page = show(folder / PAGES[1])
    expect(page.locator(".lead")).to_contain_text("lax.onnx) is better")
    assert page.locator(".key-figures b").all_inner_texts() == ["54.1%", "99.2%", "+45.1"]
    expect(page.get_by_text("strict.onnx, at its own threshold of 0.125")).to_be_visible()
    expect(page.get_by_text("lax.onnx, at its own threshold of 2.75")).to_be_visible()
    expect(page.get_by_text("Paired test")).to_be_hidden()


@pytest.mark.parametrize("name", PAGES)
def test_every_image_is_shown_within_the_window_and_unreadable_files_are_named(show, folder, name):
    page = show(folder / name)
    expect(page.locator("#images-1 .card")).to_have_count(55)
    expect(page.locator("#images-1")).to_contain_text("All 55 are shown")
    expect(page.locator("nav")).to_contain_text("Unreadable files: 1")
    expect(page.locator("#unreadable td")).to_contain_text(["<i>empty.png", "empty"])
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_images_beyond_the_pictures_are_counted_and_linked(show, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(listed_images, "PICTURES_OF_A_KIND", 5)
    assert [Path(path).name for path in write_pages(folder, tmp_path)["unreadable"]] == ["<i>empty.png"]
    for name in PAGES:
        section = show(tmp_path / name).locator("#images-1")
        expect(section).to_contain_text("5 of 55 are shown")
        section.get_by_text("The other 50").click()
        shown = section.locator("img").evaluate_all("(images) => images.map((image) => image.alt)")
        links = section.locator("a:visible").evaluate_all("(links) => links.map((link) => link.href)")
        files = [*shown, *(unquote(urlsplit(link).path) for link in links)]
        assert sorted(files) == sorted(str(folder / "test" / RED / f"#{level}.png") for level in range(90, 145))


def test_a_picture_is_enlarged_by_mouse_and_by_keyboard(show, folder):
    page = show(folder / PAGES[0])
    cards, dialog = page.locator(".enlarge"), page.get_by_role("dialog")
    cards.first.dblclick()
    expect(dialog).to_contain_text("picture 1 of 55")
    assert dialog.locator("img").evaluate("(image) => [image.naturalWidth, image.width > 500]") == [512, True]
    page.mouse.click(2, 790)
    expect(dialog).to_be_hidden()

    for key in ("Tab", "Enter", "ArrowLeft", "ArrowLeft", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    expect(dialog).to_contain_text("picture 3 of 55")
    expect(dialog.get_by_role("link")).to_contain_text("#92.png")
    page.keyboard.press("Escape")
    expect(cards.nth(2)).to_be_focused()
