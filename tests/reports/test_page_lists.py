"""The gallery's lists: the short one, all the flagged images, and the command of its slider."""

import csv
import os
import shlex
import tracemalloc
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

import bdkeras
from bdscreen.cli import main
from bdscreen.common.content import content_key
from bdscreen.report import deck, gallery, sample
from bdscreen.report.command import command_to_repeat
from color_model import write_color_model
from helpers import write_image
from pages import cards_in, enter, labels_of, names_of, rows_of, write_photos
from videos import moving, write_video


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_color_model("model.onnx")


@pytest.fixture
def few_pictures(monkeypatch):
    for module, name in ((sample, "FLAGGED"), (sample, "MOST_NOVEL"), (gallery, "LISTED_IN_LARGE")):
        monkeypatch.setattr(module, name, 5)
    monkeypatch.setattr(deck, "SMALL_PICTURES", 20)


def write_flagged(numbers, size=(4, 4)):
    Path("in").mkdir(exist_ok=True)
    for number in numbers:
        Image.new("RGB", size, (number % 150, number // 150, 0)).save(f"in/{number}.png")


def test_the_page_opens_on_tonight_s_list_and_has_the_other_nights_too(show):
    options = {"out": "rows.csv", "resume": True, "refer": "red", "review": "list.csv", "report": "page.html"}
    write_photos("in", navy=3)
    bdkeras.predict("model.onnx", "in", **options)
    write_photos("in", red=2, olive=4)
    result = bdkeras.predict("model.onnx", "in", top=3, **options)
    page = show("page.html")
    with Path("list.csv").open(encoding="utf-8-sig") as file:
        listed = [Path(row["path"]).name for row in csv.DictReader(file)]
    assert names_of(page.locator(".block").first) == listed and len(listed) == 3
    expect(page.locator("#review-lines")).to_have_text(" ".join(result.review.lines))
    expect(cards_in(page, "review").first).to_contain_text("of a referred class")
    assert sorted(names_of(cards_in(page, "flagged"))) == sorted(file.name for file in Path("in").iterdir())


def test_an_earlier_model_s_flags_come_last_and_stay_out_of_the_histogram(show):
    write_photos("in", navy=2, red=1)
    bdkeras.predict("model.onnx", "in", out="rows.csv")
    write_photos("in/tonight", olive=1)
    write_color_model("next.onnx", ["red", "green", "teal"], model_id="mnext", provenance={"updated_from": ["mcolors"]})
    bdkeras.predict("next.onnx", "in", out="rows.csv", resume=True, report="page.html")
    page = show("page.html")
    captions = cards_in(page, "flagged").locator("figcaption").all_inner_texts()
    assert ["near blue\nby an earlier model" in caption for caption in captions] == [False, True, True]
    expect(page.locator("#flagged-count")).to_have_text("1 (100.0%)")


def test_a_frame_s_label_names_its_saved_file_or_says_that_it_has_none(show):
    write_video("in/clip.mp4", moving(50))
    bdkeras.predict("model.onnx", "in", every=0.5, top=1, review="list.csv", report="page.html")
    page = show("page.html")
    page.locator("[data-start]").click()
    assert "/in/clip.mp4#t=1." in page.locator("#original").get_attribute("href")
    page.keyboard.type("1")
    [file] = Path("list-frames").absolute().glob("*.png")
    page.keyboard.press("Escape")
    enter(page.locator(".card:not(.labelled) .own-label").first, "red")
    expect(page.locator("#notices")).to_contain_text("Training cannot use 1 label of frames")
    keys = {path: row["content_key"] for path, row in rows_of(page).items()}
    assert keys.pop(str(file)) == content_key(file).hex() and list(keys.values()) == [""]


def test_every_flagged_image_can_be_seen_and_labelled(show, few_pictures):
    write_flagged(range(400), (200, 10))
    bdkeras.predict("model.onnx", "in", top=1, report="page.html")
    page = show("page.html")
    cards, seen = cards_in(page, "flagged"), []
    for number in range(4):
        page.locator(".pager select").first.select_option(index=number)
        seen += names_of(cards)
    assert sorted(seen) == sorted(f"{number}.png" for number in range(400))
    expect(cards.last.locator("img")).to_have_js_property("naturalWidth", 200)
    cards.first.locator(".open").click()
    expect(page.locator("#position")).to_have_text("361 of 400")
    expect(page.locator("#verdict")).to_have_text("Flagged as novel")
    page.keyboard.type("1")
    for key in ("ArrowLeft", "ArrowLeft", "Escape"):
        page.keyboard.press(key)
    expect(page.locator(":focus")).to_have_attribute("title", seen[359])
    assert labels_of(page) == {seen[360]: "red"}
    page.locator(".pager select").first.select_option(index=0)
    cards.locator("img").evaluate_all("(all) => all.find((each) => each.naturalWidth === 160).click()")
    expect(page.locator("#large")).to_have_js_property("naturalWidth", 200)


def test_files_without_a_picture_are_read_for_their_keys_only_up_to_a_limit(few_pictures, monkeypatch):
    files = [Path(f"{number}.bmp") for number in range(30)]
    for file in files:
        Image.new("RGB", (4, 4)).save(file)
    monkeypatch.setattr(deck, "KEYED_BYTES", 3 * files[0].stat().st_size)
    images = [deck.Shown(str(file)) for file in ["gone.bmp", *files]]
    cards = deck.Deck(Path("page.html"), None).long_list(images)
    assert ["content_key" in card for card in cards] == [False] + [True] * (19 + 3) + [False] * 8


def test_more_flagged_images_take_no_more_pictures_memory_or_runs_of_the_model(few_pictures, monkeypatch):
    finish, peaks, pictures = gallery.Gallery.finish, [], []

    def measured(self):
        run_files = self._model.run_files
        self._model.run_files = lambda paths, names: run_files(paths, names) if len(paths) < 40 else pytest.fail()
        tracemalloc.start()
        finish(self)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()

    monkeypatch.setattr(gallery.Gallery, "finish", measured)
    for numbers in (range(100), range(100, 200), range(200, 1700)):
        write_flagged(numbers)
        bdkeras.predict("model.onnx", "in", out="rows.csv", resume=True, top=1, report="page.html")
        pictures.append(Path("page.html").read_text(encoding="utf-8").count("data:image/webp"))
    assert max(pictures) <= 20 + 3 * 5 + sample.BORDERLINE_EACH_SIDE
    assert peaks[2] - peaks[1] < 1500 * 100  # A card's text alone has 250 bytes.


@pytest.mark.skipif(os.name == "nt", reason="splits the command as a POSIX shell does")
def test_the_slider_s_command_can_be_pasted(show, monkeypatch):
    write_photos("it's <b>$here", red=2, olive=2)
    write_image(Path("-odd/navy.png"), (10, 10, 90))
    options = {"out": "my rows.csv", "resume": True, "keep_known": 0.9, "sort_into": "sorted", "refer": "blue"}
    bdkeras.predict("model.onnx", ["it's <b>$here", "-odd"], report="page.html", **options)
    page = show("page.html")
    page.locator("#slider").fill("80")
    expect(page.locator("#flagged-count")).to_contain_text("1 (")
    (_, folder), words = [shlex.split(line) for line in page.locator("#command").inner_text().splitlines()]
    monkeypatch.chdir(Path.cwd().parent)
    monkeypatch.chdir(folder)
    assert words[:2] == ["bdkeras", "predict"]
    main(words[2:], standalone_mode=False)
    with Path("my rows.csv").open(encoding="utf-8-sig") as file:
        assert [row["referred"].lower() for row in csv.DictReader(file)].count("true") == 1


def test_the_command_has_no_secret():
    options = {"out": "s3://name:secret@bucket/rows.csv"}
    command = command_to_repeat("model.onnx", ["https://example.com/a.png?X-Amz-Signature=secret"], options)
    assert command.endswith("model.onnx https://example.com/a.png --out s3://bucket/rows.csv")
