"""The pages, in headless Chromium."""

import io
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import bdkeras
from bdkeras.data.label_csv import read_label_csv
from bdkeras.data.listing import list_folders
from bdkeras.reports.run_report import write_run_report
from bdkeras.runs.folder import RunFolder
from bdkeras.settings.data import DataSettings
from bdscreen.report.grouping import group_by_similarity
from color_model import write_color_model
from helpers import write_image
from pages import downloaded, enter
from spot_model import write_part, write_spot_model

MARKUP = "</script><img src=x onerror=document.title='broken'>"
KINDS = {"red": ((220, 40, 40), 9), "olive": ((120, 120, 10), 8), "navy": ((10, 10, 90), 5)}


@pytest.fixture
def gallery(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    odd = os.fsdecode(b'<b>"\xe9') if os.uname().sysname == "Linux" else "<b>"
    for kind, (color, count) in KINDS.items():
        for index in range(count):
            write_image(Path("in", kind, f"{odd}{index}.png"), color, index)
    Path("in", "<i>.png").touch()
    write_color_model("model.onnx", ["red", MARKUP, "=blue"])
    bdkeras.predict("model.onnx", "in", report="page.html")
    return "page.html"


@pytest.mark.parametrize(("resize", "size"), [("stretch", (90, 160)), ("inner_crop", (900, 600))])
def test_the_map_lies_over_the_spot_until_a_key_or_a_button_hides_it(show, tmp_path, resize, size):
    write_part(tmp_path / "in" / "spot.png", (0.35, 0.7), size)
    model = write_spot_model(tmp_path / "model.onnx", resize=resize)
    for report in (None, tmp_path / "page.html"):  # So that the image is of an earlier job.
        bdkeras.predict(model, tmp_path / "in", out=tmp_path / "rows.csv", resume=True, report=report)
    page = show(report)
    page.locator(".open").first.click()
    expect(page.locator("#reason")).to_contain_text("Its strangest spot is at the bottom")
    expect(page.locator("#scores")).to_be_hidden()
    expect(page.locator("#map-crop")).to_be_visible(visible=resize != "stretch")

    def frame():
        return np.asarray(Image.open(io.BytesIO(page.locator("#frame").screenshot())).convert("RGB"), int)

    covered = frame()
    page.keyboard.type("m")
    page.keyboard.press("F2")
    page.keyboard.type("ark")
    expect(page.locator("#detail-label")).to_have_value("mark")
    bare = frame()
    reddened = (covered[..., 0] - bare[..., 0] > 80) & (covered[..., 2] < 60)
    spot = bare.max(axis=2) < 60
    assert np.argwhere(reddened).mean(axis=0) == pytest.approx(np.argwhere(spot).mean(axis=0), abs=8)
    page.get_by_role("button", name="Show the map").click()
    expect(page.locator("#map")).to_be_visible()
    expect(page.locator("#detail-label")).to_be_focused()


def test_a_model_with_no_local_score_has_no_map_to_switch(show, gallery):
    page = show(gallery)
    page.locator(".open").first.click()
    page.keyboard.press("F2")
    expect(page.locator("#scores")).to_be_visible()
    expect(page.locator("#map-switch")).to_be_hidden()
    expect(page.locator("#map")).to_be_hidden()


def test_the_slider_counts_as_predict_would(show, gallery):
    page = show(gallery)
    expect(page.locator("#flagged-count")).to_have_text("13 (59.1%)")
    seen = set()
    for stop in (0, 3, 75, 99):
        page.locator("#slider").fill(str(stop))
        threshold = float(page.locator("#threshold").inner_text().split()[1])
        result = bdkeras.predict("model.onnx", "in", threshold=threshold)
        assert page.locator("#flagged-count").inner_text().split()[0] == str(result.novel)
        assert page.locator(".class-count").all_inner_texts() == [str(count) for count in result.known.values()]
        seen.add(result.novel)
    assert len(seen) >= 3


def saved_labels(page, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    return Path(shutil.copy(downloaded(page), tmp_path / "elsewhere" / "labels.csv"))


def test_an_opened_image_is_explained_and_names_stay_text(show, gallery):
    page = show(gallery)
    assert page.get_by_text(MARKUP, exact=True).last.is_visible() and page.get_by_text("<i>.png").is_visible()
    page.locator(".card .open").first.click()
    expect(page.locator("#verdict")).to_have_text("Flagged as novel")
    reason = r"It fits none of the classes well.* Its novelty, 2\.\d\d, is above the threshold of 0\.00"
    expect(page.locator("#reason")).to_have_text(re.compile(reason))
    expect(page.locator("#strangeness")).to_contain_text("stranger than all 99 known images")
    assert page.locator("#scores tr").count() == 3 and MARKUP in page.locator("#scores").inner_text()
    assert page.locator("#detail img").count() == 1  # No heat map, and a model file has no labelled images.
    assert "<b>" in page.locator("#detail-path").inner_text() and "broken" not in page.title()
    page.keyboard.press("Escape")
    page.locator(".card .open").last.click()
    expect(page.locator("#verdict")).to_have_text("Known: red")
    expect(page.locator("#strangeness")).to_contain_text(re.compile(r"stranger than \d\d of the 99"))


def test_labels_from_the_page_go_into_fit_and_a_name_alone_teaches_nothing(show, gallery, task, tmp_path, monkeypatch):
    page = show(gallery)
    olive, navy = page.locator(".group").all()
    enter(olive.locator(".group-name"), '=olive, "ripe"', is_new=True)
    expect(page.locator("#download")).to_be_disabled()
    olive.locator(".tick").first.click()
    olive.locator(".tick").nth(6).click(modifiers=["Shift"])
    enter(navy.locator(".own-label").first, "10", is_new=True)
    navy.locator(".own-label").nth(1).fill("RED ")
    enter(navy.locator(".own-label").nth(2), "None of these")
    page.reload()
    saved = saved_labels(page, tmp_path)
    monkeypatch.chdir(task)
    listing = list_folders(DataSettings(labeled=[task / "labeled", saved]))
    added = sorted((path.parent.name, label) for path, label in listing.labeled[13:])
    assert added == [("navy", "10"), ("navy", "red")] + 7 * [("olive", '=olive, "ripe"')]
    assert [path.parent.name for path in listing.novel] == ["navy"]
    assert list(listing.picked.values()) == 10 * ["chosen"] and all(path.exists() for path in listing.picked)


def test_the_keyboard_reaches_the_download_first_and_nothing_hides_the_focus(show, gallery):
    page = show(gallery)
    enter(page.locator(".own-label").last, "red")
    page.reload()
    page.keyboard.press("Tab")
    expect(page.locator("#download")).to_be_focused()
    covered = """() => {
        const { x, y, width } = document.activeElement.getBoundingClientRect();
        return !document.activeElement.contains(document.elementFromPoint(x + width / 2, y + 3));
    }"""
    for key in ["Tab"] * 70 + ["Shift+Tab"] * 60:
        page.keyboard.press(key)
        assert not page.evaluate(covered)


def test_picks_are_labelled_by_keyboard_and_a_guess_counts_only_if_it_is_taken(show, gallery, tmp_path):
    colors = [(250, 0, 0), (250, 250, 0), (0, 250, 0), (0, 250, 240), (0, 0, 250), (240, 0, 250)]
    for index, color in enumerate(colors):
        Path("pool").mkdir(exist_ok=True)
        Image.new("RGB", (900, 600), color).save(f"pool/{index}.png")
    picks = bdkeras.suggest("pool", model="model.onnx", out="picks.csv", count=6, report="picks.html")["picks"]
    page = show("picks.html")
    expect(page.locator("#download")).to_be_disabled()
    page.keyboard.press("Enter")
    expect(page.locator("#guess")).to_contain_text(f"The model's guess: {picks[0]['guess']}")
    assert page.evaluate("large.naturalWidth") == 512
    assert page.locator("#original").get_attribute("href") == Path(picks[0]["path"]).as_uri()
    page.keyboard.type("8slip")
    expect(page.locator("#detail-label")).to_have_value("8slip")
    page.keyboard.press("Escape")
    page.keyboard.press("ArrowRight")
    page.keyboard.type("new kind\n\n4- ")
    page.keyboard.press("1")
    expect(page.locator("#end-download")).to_be_focused()
    page.keyboard.press("Escape")
    labels = [(str(label.path), label.name, label.picked) for label in read_label_csv(saved_labels(page, tmp_path))]
    names = ["new kind", "new kind", "(none of these)", picks[4]["guess"], "red"]
    assert labels == [(pick["path"], name, pick["how_picked"]) for pick, name in zip(picks[1:], names, strict=True)]


def test_a_class_named_by_digits_is_typed_and_not_taken_for_a_key(show, run, task, tmp_path):
    bdkeras.predict(run, task / "test", report=tmp_path / "page.html")
    page = show(tmp_path / "page.html")
    page.locator(".card .open").last.click()
    assert page.locator("#nearest figcaption").all_inner_texts()[0] == page.locator("#verdict").inner_text()[7:]
    page.keyboard.type("10\n")
    expect(page.locator("#label-count")).to_have_text("1 labelled, 1 not yet downloaded.")
    assert page.evaluate("choices.labels()[0].label") == "10"


def test_a_label_is_confirmed_or_corrected_on_the_run_s_page(show, run, task, tmp_path):
    folder = RunFolder(shutil.copytree(run, tmp_path / "run"))
    description, files = bdkeras.info(folder.path), [task / "labeled" / "1" / f"{index}.png" for index in range(3)]
    suspects = [{"path": str(file), "label": "1", "closest_class": "2", "confidence": 0.9} for file in files]
    figures = {"images": 13, "accuracy": 1, "probe_accuracy": 1, "suspect_labels": suspects}
    description["findings"]["cross_validation"] = figures
    write_run_report(folder, description, folder.read_record().metadata)
    page = show(folder.report)
    assert page.locator("th").all_inner_texts()[:2] == ["Estimated accuracy", "Novel images missed"]
    assert "labels_used.csv --labeled labels.csv --out" in page.locator("pre").last.inner_text()
    page.locator(".confirm").first.click()
    enter(page.locator(".own-label").nth(1), "2")
    listing = list_folders(DataSettings(labeled=[task / "labeled", saved_labels(page, tmp_path)]))
    assert [dict(listing.labeled)[file] for file in files] == ["1", "2", "1"]
    assert listing.checked == set(files[:2]) and not listing.picked


def test_the_comparison_s_page_shows_the_images_that_changed(show, gallery):
    write_color_model("lax.onnx", ["red", MARKUP, "=blue"], threshold=2.0)
    bdkeras.compare("model.onnx", "lax.onnx", "in", report="changes.html")
    page = show("changes.html")
    assert page.locator("h2").all_inner_texts() == ["Now wrong"] and page.locator(".card img").count() == 8
    assert "A (model.onnx) is better" in page.locator(".lead").inner_text()


def test_a_resumed_job_gives_the_same_page_but_for_its_short_list(gallery):
    bdkeras.predict("model.onnx", ["in/olive", "in/<i>.png"], out="rows.csv")
    bdkeras.predict("model.onnx", "in", out="rows.csv", resume=True, report="resumed.html")
    parts = r'<h2 id="groups">(.*?)<h2 id="flagged">.*?(<h2 id="novelty">.*?)<pre.*?</pre>(.*?)<dialog'
    whole, resumed = (
        re.search(parts, Path(name).read_text(), re.DOTALL).groups() for name in (gallery, "resumed.html")
    )
    assert whole == resumed


def test_groups_are_found_and_odd_inputs_are_survived():
    generator = np.random.default_rng(0)
    truth = np.repeat(np.arange(4), [30, 20, 10, 5])
    groups, rest = group_by_similarity(np.eye(16)[truth] + generator.normal(0, 0.05, (65, 16)))
    assert [set(truth[group]) for group in groups] == [{0}, {1}, {2}, {3}] and not len(rest)
    for embeddings in (np.ones((1, 3)), np.ones((9, 3)), np.zeros((7, 3)), generator.normal(size=(20, 8))):
        groups, rest = group_by_similarity(embeddings)
        assert sorted(np.concatenate([*groups, rest])) == list(range(len(embeddings)))


def test_the_evaluation_and_run_reports(show, run, task, tmp_path):
    test = shutil.copytree(task / "test", tmp_path / "test")
    (test / "2" / "0.png").rename(test / "1" / "mislabelled.png")
    bdkeras.evaluate(run, test, threshold=1e6, report=tmp_path / "page.html")
    page = show(tmp_path / "page.html")
    rows = [row.locator("td").all_inner_texts() for row in page.locator(".matrix tbody tr").all()]
    assert rows[:3] == [["5", "1", "", ""], ["", "4", "", ""], ["", "", "5", ""]]
    assert page.locator(".card").count() == 5 + 1 and page.get_by_alt_text("mislabelled.png").is_visible()
    assert page.get_by_alt_text("ROC curve").is_visible()
    show(run / "report.html").get_by_text("How the training went").click()
    assert page.get_by_alt_text("Training error by training step").is_visible()
