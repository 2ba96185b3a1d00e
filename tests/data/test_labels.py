"""Label files over several rounds: corrections, how images were picked, and examples of "none of these"."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from bdkeras.data.calibration_images import known_images
from bdkeras.data.dataset import check_labels, fingerprint, identify
from bdkeras.data.label_csv import read_label_csv, write_label_csv
from bdkeras.data.labels import with_draws_recognized
from bdkeras.data.listing import fair_test_images, list_folders
from bdkeras.settings.data import DataSettings
from bdscreen import Error
from helpers import write_image

HEADER = "path,label,none_of_these,how_picked,label_checked\n"


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["known/a/0", "known/a/1", "known/b/2", "pool/3", "pool/4", "pool/5", "junk/6"]):
        write_image(Path(f"{name}.png"), (100, 100, 100), seed)


def listing(*tables, novel=()):
    for number, table in enumerate(tables):
        Path(f"{number}.csv").write_text(table if table.startswith("path") else HEADER + table)
    return list_folders(DataSettings(labeled=["known", *(f"{n}.csv" for n in range(len(tables)))], novel=list(novel)))


def answers(found):
    return {path.stem: name for path, name in found.answered}


def test_a_later_csv_corrects_a_label_and_keeps_how_it_was_picked(capsys):
    shutil.copy("known/a/1.png", "copy.png")
    found = listing(
        "pool/3.png,c,,random,\npool/4.png,c,,chosen,\n", "pool/3.png,b,,chosen,yes\ncopy.png,,yes,chosen,\n"
    )
    assert answers(found) == {"0": "a", "2": "b", "3": "b", "4": "c", "copy": "(none of these)"}
    assert {path.stem: how for path, how in found.picked.items()} == {"3": "random", "4": "chosen"}
    assert found.checked == {Path("pool/3.png")}
    assert "1.csv corrects 2 earlier labels" in (said := capsys.readouterr().err) and "'c' is now 'b'" in said


def test_a_confirmation_outlasts_a_repeat_but_not_a_change():
    assert listing("known/a/0.png,a,,,yes\n", "known/a/0.png,a,,,\n").checked
    assert not listing("known/a/0.png,a,,,yes\n", "known/a/0.png,b,,,\n").checked


@pytest.mark.parametrize(
    ("table", "novel"), [("pool/3.png,a,,,\npool/3.png,b,,,\n", []), ("pool/3.png,a,,,\n", ["pool"])]
)
def test_a_contradiction_that_no_order_settles_is_refused(table, novel):
    found = listing(table, novel=novel)
    with pytest.raises(Error, match=r"3\.png is labelled both"):
        check_labels(found, identify(found))


def test_only_a_checked_label_overrules_an_example_of_novel_images(capsys):
    found = listing("junk/6.png,a,,chosen,yes\n", novel=["junk", "pool/3.png"])
    assert answers(found) == {"0": "a", "1": "a", "2": "b", "3": "(none of these)", "6": "a"} and not found.picked
    assert "'(none of these)' is now 'a'" in capsys.readouterr().err


def test_a_class_called_novel_is_an_ordinary_class():
    found = listing("pool/3.png,novel,,,\n", novel=["junk"])
    assert found.class_names == ["a", "b", "novel"] and found.novel == [Path("junk/6.png")]


@pytest.mark.parametrize(
    "table",
    [
        "path\npool/3.png\npool/4.png\n",
        "pool/3.png\r\npool/4.png\r\n",
        "Path,Label,None of these\npool/3.png,,yes\npool/4.png,,yes\npool/5.png,,\n",
        f"{HEADER}pool/3.png,None of these,,,\npool/4.png,(none of these),yes,,\npool/5.png,,,,\n",
        "path;label\npool/3.png;dust\npool/4.png;\n",
        f"{HEADER}pool/3.png,,X,,\npool/4.png,,TRUE,,\npool/5.png,,,,\nknown/a/0.png,a,no,,\n",
    ],
)
def test_novel_examples_come_from_a_list_or_from_the_marked_rows(table):
    Path("novel.csv").write_text(table)
    assert [path.stem for path in listing(novel=["novel.csv", "junk/6.png"]).novel] == ["3", "4", "6"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("path,label\npool/3.png,a\n", "as 'a', which is one of the classes"),
        (f"{HEADER}pool/3.png,,,,\n", "no examples of novel images"),
        (f"{HEADER}pool/3.png,new,,,\n", "no examples of novel images"),
        (f"{HEADER}pool/3.png,a,yes,,\n", "Line 2 .* Keep one of the two"),
        (f"{HEADER}pool/3.png,,maybe,,\n", "Line 2 .* 'maybe' under none_of_these"),
        (f"{HEADER}pool/3.png,,yes,by hand,\n", "Line 2 .* 'by hand' under how_picked"),
    ],
)
def test_a_doubtful_list_of_novel_examples_is_refused(table, message):
    Path("novel.csv").write_text(table)
    with pytest.raises(Error, match=message):
        listing(novel=["novel.csv"])


def test_how_labels_were_picked_makes_another_run():
    prints = set()
    for row in ("a,,,", "a,,random,", "a,,chosen,", "a,,,yes", ",yes,,"):
        found = listing(f"pool/3.png,{row}\n")
        prints.add(fingerprint(found, identify(found), []))
    assert len(prints) == 5


def test_chosen_labels_neither_calibrate_nor_test(capsys):
    Path("labels.csv").write_text(f"{HEADER}pool/3.png,a,,random,\npool/4.png,a,,chosen,\n")
    assert known_images(Path("labels.csv"), ["a"]) == [Path("pool/3.png")]
    assert fair_test_images([Path("labels.csv")]) == [(Path("pool/3.png"), "a")]
    Path("labels.csv").write_text(f"{HEADER}pool/4.png,a,,chosen,\n")
    assert fair_test_images([Path("labels.csv")]) and "do not hold for other images" in capsys.readouterr().err


def test_a_written_file_reads_back_and_holds_no_formula():
    write_label_csv(Path("out/labels.csv"), ["path", "label"], [{"path": "pool/3.png", "label": "=café"}])
    assert ",'=café" in Path("out/labels.csv").read_text(encoding="utf-8")
    assert read_label_csv(Path("out/labels.csv"))[0][:2] == (Path("pool/3.png").absolute(), "=café")


def test_random_draws_are_recognised_without_their_column_and_ordinary_labels_are_left_alone():
    generator = np.random.default_rng(0)
    pool = sorted(generator.bytes(16) for _ in range(900))
    drawn, chosen = [pool[index] for index in (0, 1, 2, 4, 5, 6)], pool[100::70]
    picked = with_draws_recognized(dict.fromkeys([*chosen, *drawn, b"elsewhere"], "given"), pool)
    assert picked == dict.fromkeys(drawn, "random") | dict.fromkeys(chosen, "chosen") | {b"elsewhere": "given"}
    first_round = dict.fromkeys(pool[:40], "random")
    later = with_draws_recognized(first_round | dict.fromkeys([*pool[40:46], *chosen], "given"), pool)
    assert later == dict.fromkeys(pool[:46], "random") | dict.fromkeys(chosen, "chosen")
    for count in (10, 60, 450, 900) * 25:
        given = {pool[index]: "given" for index in generator.permutation(900)[:count]}
        assert with_draws_recognized(given, pool) == given
