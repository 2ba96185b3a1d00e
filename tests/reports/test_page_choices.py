"""Labelling on the pages: what is chosen is what is downloaded, whatever else happens."""

import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

import bdkeras
from bdkeras.reports.run_report import write_run_report
from bdkeras.runs.folder import RunFolder
from bdscreen.common.content import content_key
from color_model import write_color_model
from helpers import write_image
from pages import LONG_NAMES, NONE, cards_in, enter, labels_of, names_of, rows_of, write_model_of_many, write_photos
from places import RELEASED


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_photos("in", red=2, olive=4, navy=3)
    write_color_model("model.onnx")


def gallery(report="page.html", model="model.onnx", **options):
    bdkeras.predict(model, "in", report=report, **options)
    return report


def started(page):
    """Open the short list, and return its images' names."""
    names = names_of(cards_in(page, "review"))
    page.locator("[data-start]").click()
    return names


def close(page):
    page.locator("#close").click()
    page.wait_for_function("() => history.state === null")


def test_two_projects_on_the_same_photos_keep_their_own_labels(show):
    for project, name in (("a", "mine"), ("b", "yours")):
        bdkeras.suggest("in", model="model.onnx", count=3, out=f"{project}/picks.csv", report=f"{project}/picks.html")
        page = show(f"{project}/picks.html")
        assert not labels_of(page) and not page.locator(".notice").count()
        enter(page.locator(".own-label").first, name, is_new=True)
    assert [list(labels_of(show(f"{project}/picks.html")).values()) for project in "ab"] == [["mine"], ["yours"]]


def test_a_run_s_page_and_its_model_s_picks_share_nothing(show):
    folder = RunFolder(shutil.copytree(RELEASED / "1ec7158" / "frozen", "run"))
    write_color_model("same.onnx", model_id=folder.read_record().metadata.model_id)
    picks = bdkeras.suggest("in", model="same.onnx", count=3, out="picks.csv", report="picks.html")["picks"]
    description = bdkeras.info("run")
    suspects = [{"path": pick["path"], "label": "1", "closest_class": "2", "confidence": 0.9} for pick in picks]
    figures = {"images": 13, "accuracy": 1, "probe_accuracy": 1, "suspect_labels": suspects}
    description["findings"]["cross_validation"] = figures
    write_run_report(folder, description, folder.read_record().metadata)
    page = show("picks.html")
    page.keyboard.type("\n---")
    page = show(folder.report)
    assert not labels_of(page)
    page.locator(".confirm").first.click()
    assert list(labels_of(page).values()) == ["1"]
    page.once("dialog", lambda dialog: dialog.accept())
    page.locator("#clear").click()
    assert not labels_of(page)
    kinds = {path: row["how_picked"] for path, row in rows_of(show("picks.html")).items()}
    assert kinds == {pick["path"]: pick["how_picked"] for pick in picks} and "random" in kinds.values()


def test_labels_outlast_a_resumed_job_and_another_threshold(show):
    page = show(gallery(out="rows.csv"))
    for group, name in zip(page.locator(".group").all(), ["olive", "navy"], strict=True):
        enter(group.locator(".group-name"), name, is_new=True)
        group.locator(".tick-all").click()
    expected = {file.name: file.stem[:-1] for file in Path("in").iterdir() if "red" not in file.name}
    write_image(Path("in/new.png"), (120, 120, 10), 9)
    assert labels_of(show(gallery(out="rows.csv", resume=True))) == expected
    bdkeras.predict("model.onnx", "in/navy0.png", threshold=9, report="page.html")
    page = show("page.html")
    assert labels_of(page) == expected
    expect(page.locator("#notices")).to_contain_text("also has 6 labels of images that this page no longer shows")
    page.get_by_role("button", name="Forget them").click()
    assert labels_of(page) == {"navy0.png": "navy"}


def test_after_an_update_only_the_labels_that_were_not_downloaded_go_on(show):
    page = show(gallery())
    first, second, *_ = started(page)
    page.keyboard.type("1")
    close(page)
    assert labels_of(page) == {first: "red"}
    started(page)
    page.keyboard.type("2")
    write_photos("tonight", olive=1)
    write_color_model("next.onnx", ["amber", "green", "red"], model_id="mnext")
    bdkeras.predict("next.onnx", "tonight", report="page.html")
    page = show("page.html")
    started(page)
    page.keyboard.type("2")
    close(page)
    assert labels_of(page) == {"olive0.png": "green", second: "green"}
    assert labels_of(page, "text=Download them again") == {first: "red"}


def test_another_image_under_the_same_name_gets_no_label(show):
    page = show(gallery())
    first, second, *_ = started(page)
    page.keyboard.type("12")
    write_image(Path("in", first), (10, 10, 90), 99)
    Path("in", second).touch()
    page = show(gallery())
    assert labels_of(page) == {second: "green"}
    expect(page.locator("#notices")).to_contain_text("leaves out 1 label of files that have changed")


def test_a_label_keeps_the_key_of_the_file_that_was_labelled(show):
    page = show(gallery())
    first, second, *_ = started(page)
    page.keyboard.type("12")
    keys = {name: content_key(Path("in", name)).hex() for name in (first, second)}
    write_image(Path("in", first), (220, 40, 40), 99)
    bdkeras.predict("model.onnx", f"in/{second}", report="page.html")
    rows = rows_of(show("page.html"))
    assert {Path(path).name: row["content_key"] for path, row in rows.items()} == keys
    assert all(list(row)[-1] == "content_key" for row in rows.values())


def test_a_click_in_the_box_starts_typing_and_next_keeps_the_name(show):
    page = show(gallery())
    first, second, *_ = started(page)
    page.locator("#detail-label").click()
    page.keyboard.type("1 - 2")
    page.keyboard.press("Backspace")
    expect(page.locator("#detail-label")).to_have_value("1 - ")
    page.locator("#next").click()
    expect(page.locator("#position")).to_have_text("1 of 7")
    page.get_by_role("option", name="Add the new class").click()
    page.locator("#detail-label").click()
    page.keyboard.type("GREEN")
    page.locator("#next").click()
    close(page)
    assert labels_of(page) == {first: "1 -", second: "green"}


def test_the_second_click_of_a_double_click_does_nothing(show):
    page = show(gallery())
    first = started(page)[0]
    button = page.locator("#answers button").nth(1)
    box = button.bounding_box()
    button.dblclick()
    expect(page.locator("#position")).to_have_text("2 of 7")
    close(page)
    # A thumbnail is put just where that button appears.
    place = "(node, { x, y }) => (node.style = `position: fixed; z-index: 9; width: 5rem; left: ${x}px; top: ${y}px`)"
    page.locator(".open").nth(3).evaluate(place, box)
    page.mouse.dblclick(box["x"] + 10, box["y"] + 10)
    expect(page.locator("#position")).to_have_text("4 of 7")
    close(page)
    assert labels_of(page) == {first: "red"}


def test_number_keys_stay_through_corrections_renaming_and_reloads(show):
    page = show(gallery())
    names = started(page)
    page.keyboard.type("zebar\n\nant\n\n")
    close(page)
    enter(page.locator(".own-label").first, "red")
    page.locator("#classes summary").click()
    page.once("dialog", lambda dialog: dialog.accept("zebra"))
    page.get_by_role("button", name="Rename").first.click()
    page.reload()
    started(page)
    page.keyboard.type("45")
    close(page)
    assert labels_of(page) == dict(zip(names, ["red", "ant", "zebra", "ant"], strict=False))
    page.locator("#classes summary").click()
    page.once("dialog", lambda dialog: dialog.accept("Green"))
    page.get_by_role("button", name="Rename").first.click()
    started(page)
    page.keyboard.type("5")
    close(page)
    assert labels_of(page) == dict(zip(names, ["red", "ant", "green", "ant", "ant"], strict=False))


def test_a_ticked_image_that_is_answered_in_the_viewer_follows_its_tick(show):
    page = show(gallery())
    group = page.locator(".group").first
    names = names_of(group)
    group.locator(".tick-all").click()
    enter(group.locator(".group-name"), "green")
    group.locator(".open").first.click()
    page.keyboard.type("221")
    close(page)
    expect(group.locator(".tick").nth(2)).not_to_be_checked()
    group.locator(".tick").first.uncheck()
    enter(group.locator(".group-name"), "blue")
    assert labels_of(page) == {names[1]: "blue", names[2]: "red", names[3]: "blue"}


def test_names_complete_and_a_new_class_needs_a_yes(show):
    page = show(gallery())
    first, second, *_ = started(page)
    page.keyboard.type("gr")
    page.keyboard.press("Tab")
    expect(page.locator("#detail-label")).to_have_value("green")
    page.keyboard.type("\nx\n")
    expect(page.get_by_role("option", selected=True)).to_contain_text("Add the new class “x”?")
    page.keyboard.press("Escape")
    page.keyboard.type("e")
    assert page.get_by_role("option").all_inner_texts() == ["red", "green", "blue", NONE, "Add the new class “e”?"]
    for key in ("ArrowDown", "ArrowDown", "ArrowDown", "Enter", "r", "e"):
        page.keyboard.press(key)
    page.go_back()
    expect(page.locator("#detail")).to_be_hidden()
    page.locator(".own-label").nth(4).fill("stray")
    page.keyboard.press("Tab")
    page.once("dialog", lambda dialog: dialog.accept())
    assert labels_of(page) == {first: "green", second: "blue"}
    assert page.locator("#classes tr").count() == 4


def test_part_of_a_name_can_be_a_new_class_and_a_spare_enter_does_nothing(show):
    page = show(gallery(model=write_color_model("parts.onnx", ["good", "deep scratch", "dark red"])))
    names = started(page)
    page.keyboard.type("scratch\n\ndark\n\n\ndark red\n\n")
    page.locator("#detail-label").click()
    page.keyboard.type("\nx")
    for key in ("Backspace", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#position")).to_have_text("4 of 7")
    close(page)
    assert labels_of(page) == dict(zip(names, ["scratch", "dark", "dark red"], strict=False))


def test_ticking_many_skips_the_images_that_have_another_label(show):
    page = show(gallery())
    group = page.locator(".group").first
    names = names_of(group)
    expected = dict.fromkeys(names, "green") | {names[1]: "red"}
    enter(group.locator(".own-label").nth(1), "red")
    group.locator(".tick-all").click()
    enter(group.locator(".group-name"), "green")
    group.locator(".tick-all").click()
    assert labels_of(page) == expected
    group.locator(".tick-none").click()
    group.locator(".tick").last.click(modifiers=["Shift"])
    expect(group.locator(".group-state")).to_contain_text("Skipped 1 image with another label")
    assert labels_of(page) == expected
    group.locator(".tick").nth(1).click()
    expect(group.locator(".group-state")).to_be_empty()
    assert labels_of(page) == dict.fromkeys(names, "green")


def test_undo_goes_back_to_the_image_and_takes_back_clear_all(show):
    page = show(gallery())
    first, second, *_ = started(page)
    page.keyboard.type("1new\n\n")
    page.keyboard.press("Control+z")
    expect(page.locator("#position")).to_have_text("2 of 7")
    expect(page.locator("#answers")).not_to_contain_text("new")
    page.keyboard.type("-")
    close(page)
    page.once("dialog", lambda dialog: dialog.accept())
    page.locator("#clear").click()
    assert not labels_of(page)
    page.locator("#undo").click()
    assert labels_of(page) == {first: "red", second: NONE}


def test_a_label_from_another_tab_survives_tabbing_and_undo_in_this_one(show):
    page, other = show(gallery()), show("page.html", new_tab=True)
    page.bring_to_front()
    first = started(page)[0]
    page.keyboard.type("1")
    page.keyboard.press("ArrowLeft")
    page.locator("#detail-label").focus()
    expect(other.locator(".own-label").first).to_have_value("red")
    enter(other.locator(".own-label").first, "blue")
    expect(page.locator("#detail-label")).to_have_value("blue")
    for key in ("Tab", "Shift+Tab", "Shift+Tab", "Control+z"):
        page.keyboard.press(key)
    close(page)
    assert labels_of(page) == labels_of(other) == {first: "blue"}


@pytest.mark.parametrize("way", ["back", "backdrop"])
def test_a_list_has_no_repeats_and_an_end_and_closing_keeps_the_place(show, way):
    page = show(gallery())
    page.set_viewport_size({"width": 400, "height": 500})
    names = started(page)
    for key in ("1", "ArrowRight", *"1111", "ArrowRight", *"11"):
        page.keyboard.press(key)
    expect(page.locator("#tally")).to_have_text("5 of 7 images labelled.")
    page.get_by_role("button", name="Go back to the 2 with no label").click()
    expect(page.locator("#position")).to_have_text("2 of 7")
    for _ in range(5):
        page.keyboard.press("ArrowRight")
    page.go_back() if way == "back" else page.mouse.click(5, 5)
    page.wait_for_function("() => history.state === null && history.scrollRestoration === 'auto'")
    last = cards_in(page, "review").locator(".open").last
    expect(last).to_be_focused()
    expect(last).to_be_in_viewport(ratio=0.9)
    assert set(labels_of(page)) == {names[0], *names[2:6]}


@pytest.mark.parametrize("width", [700, 1280])
def test_ten_long_names_are_shown_whole_and_each_has_a_key(show, width):
    page = show(gallery(model=write_model_of_many("many.onnx")))
    page.set_viewport_size({"width": width, "height": 640})
    names = started(page)
    for button in page.locator("#answers button").all():
        expect(button).to_be_in_viewport(ratio=1)
    assert page.locator("#answers kbd").all_inner_texts() == list("-1234567890")
    page.keyboard.type("2890")
    close(page)
    assert labels_of(page) == {name: LONG_NAMES[key] for name, key in zip(names, [1, 7, 8, 9], strict=False)}
    assert page.locator(".card .text").first.inner_text() == LONG_NAMES[1]
    cut_or_broken = """(parts) => parts.filter((part) => part.scrollWidth > part.clientWidth ||
        [...part.querySelectorAll("span")].flatMap((span) => [...span.childNodes]).some((word) => {
            const range = new Range();
            range.selectNodeContents(word);
            return word.nodeType === 3 && new Set([...range.getClientRects()].map(({ y }) => y)).size > 1;
        })).map((part) => part.textContent)"""
    assert not page.locator(".card figcaption, .card .text").evaluate_all(cut_or_broken)
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_browser_that_keeps_nothing_says_so_and_still_downloads(show):
    page = show(gallery())
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full') } }")
    first, second, *_ = started(page)
    page.keyboard.type("12")
    close(page)
    expect(page.locator("#unstored")).to_be_visible()
    assert labels_of(page) == {first: "red", second: "green"}


def test_a_page_that_was_moved_offers_the_labels_that_it_had(show):
    page = show(gallery())
    first = started(page)[0]
    page.keyboard.type("1")
    page = show(Path("page.html").rename("moved.html"))
    assert not labels_of(page)
    page.get_by_role("button", name="Take the 1 on this page").click()
    assert labels_of(page) == {first: "red"} and not page.locator(".notice").count()


@pytest.mark.parametrize(("report", "is_opened_between"), [("page.html", True), ("out/page.html", False)])
def test_labels_follow_a_project_that_is_moved_and_screened_again(show, monkeypatch, report, is_opened_between):
    root = Path.cwd()

    def screen(project, inputs="in"):
        monkeypatch.chdir(root / project)
        bdkeras.predict(root / "model.onnx", inputs, report=report)
        monkeypatch.chdir(root)
        return Path(project, report)

    shutil.copytree("in", "a/in")
    page = show(screen("a"))
    names = started(page)[:3]
    page.keyboard.type("123")
    Path("a").rename("b")
    if is_opened_between:
        show(Path("b", report)).get_by_role("button", name="Take the 3").click()
    screen("b")
    Path("b").rename("c")
    screen("c")
    Path("c").rename("b")
    page = show(screen("b", f"in/{names[0]}"))
    if not is_opened_between:
        assert not labels_of(page)
        page.get_by_role("button", name="Take the 3").click()
    page.reload()
    expect(page.locator("#offers")).to_be_empty()
    files = dict(zip((root / "b/in" / name for name in names), ["red", "green", "blue"], strict=True))
    expected = {str(file): (label, content_key(file).hex()) for file, label in files.items()}
    assert {path: (row["label"], row["content_key"]) for path, row in rows_of(page).items()} == expected


def test_a_page_that_is_moved_without_its_images_keeps_their_paths(show):
    page = show(gallery())
    first = started(page)[0]
    page.keyboard.type("1")
    Path("pages").mkdir()
    bdkeras.predict("model.onnx", "in/red0.png", report=Path("page.html").rename("pages/page.html"))
    page = show("pages/page.html")
    page.get_by_role("button", name="Take the 1").click()
    assert list(rows_of(page)) == [str(Path("in", first).absolute())]


def test_labels_that_1ec7158_stored_by_model_are_offered_and_never_just_taken(show):
    released = (RELEASED / "1ec7158" / "frozen" / "report.html").read_text(encoding="utf-8")
    released = released.replace("file://task/unlabeled/other-", f"{Path.cwd().as_uri()}/in/olive")
    Path("old.html").write_text(released, encoding="utf-8")
    page = show("old.html")
    names = [name.replace("other-", "olive") for name in names_of(page.locator(".group"))]
    page.locator(".group-name").fill("RED")
    page.locator(".tick-all").click()
    page.locator(".tick").first.uncheck()
    page.locator(".own-label").nth(1).fill("=moss")
    expected = {name: "'=moss" if name == names[1] else "red" for name in names[1:]}
    stored = page.evaluate("({ ...localStorage })")

    page = show(gallery())
    assert not labels_of(page)
    assert labels_of(page, "text=Download all 4") == expected
    page.get_by_role("button", name="Take the 3 on this page").click()
    assert labels_of(page) == {name: label for name, label in expected.items() if name != "olive4.png"}
    page = show(gallery("another.html"))
    page.get_by_role("button", name="Dismiss").click()
    page.reload()
    assert not labels_of(page) and not page.locator(".notice").count()
    assert stored.items() <= page.evaluate("({ ...localStorage })").items()


def test_labels_that_f52c1f0_stored_by_number_outlast_its_page(show):
    released = (Path(__file__).parent / "released" / "f52c1f0-gallery.html").read_text(encoding="utf-8")
    Path("page.html").write_text(re.sub("/FOLDER", Path.cwd().as_posix(), released), encoding="utf-8")
    page = show("page.html")
    page.locator(".group-name").nth(1).fill("navy")
    page.locator(".group").nth(1).locator(".tick").first.uncheck()
    page.locator(".own-label").last.fill("red")
    expected = labels_of(page)
    assert sorted(expected.values()) == ["navy", "navy", "red"]
    gallery()
    page = show(gallery())
    page.get_by_role("button", name="Take the 3 on this page").click()
    assert labels_of(page) == expected
