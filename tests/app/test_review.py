"""`predict --review`: which images it lists, in which order, and what it says of them."""

import csv
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image, ImageEnhance

import bdscreen
from bdkeras.data.label_csv import read_label_csv
from bdkeras.data.labels import NONE_OF_THESE, Label
from bdscreen import cli
from bdscreen.common.content import content_key
from bdscreen.model import file as model_file
from bdscreen.model.metadata import Metadata
from bdscreen.report.gallery import Gallery
from bdscreen.review import near_duplicates
from bdscreen.review.false_alarms import false_alarms
from color_model import write_color_model
from helpers import write_image
from spot_model import CRACKED, write_part, write_spot_model

RED = (220, 40, 40)
# The darker, the more novel.
GREYS = {"d": 20, "b": 50, "e": 80, "a": 110, "c": 140}


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_color_model("model.onnx")
    for seed, (name, level) in enumerate(GREYS.items()):
        write_image(Path("in", f"{name}.png"), [level] * 3, seed)
    for seed in range(5, 10):
        write_image(Path("in", f"red{seed}.png"), (160 + 10 * seed, 40, 40), seed)


def predict(*words, status=0):
    result = CliRunner().invoke(cli.main, ["model.onnx", "in", *map(str, words)], catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result.stderr


def listed(file="review.csv"):
    with Path(file).open(encoding="utf-8-sig", newline="") as lines:
        return list(csv.DictReader(lines))


def names(file="review.csv"):
    return [Path(row["path"]).stem for row in listed(file)]


def answer(*labels, file="review.csv", columns=None):
    rows = [row | {"label": label} for row, label in zip(listed(file), labels, strict=True)]
    with Path(file).open("w", encoding="utf-8", newline="") as lines:
        writer = csv.DictWriter(lines, columns or list(rows[0]), extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)


def test_the_list_has_the_flagged_images_in_order_and_filled_in_it_is_a_label_table():
    predict("--review", "review.csv")
    assert names() == list(GREYS)
    assert list(listed()[0])[:2] == ["path", "label"] and {row["label"] for row in listed()} == {""}
    answer("red", "", "none of these", "", "")
    folder = Path("in").absolute()
    expected = [Label(folder / "d.png", "red", "chosen"), Label(folder / "e.png", NONE_OF_THESE, "chosen")]
    assert read_label_csv(Path("review.csv")) == expected


def test_top_keeps_the_first_and_fill_adds_the_nearly_flagged():
    assert "Beyond --top 2: 3 more images" in predict("--review", "review.csv", "--top", 2)
    assert names() == ["d", "b"]
    assert "With --fill" in predict("--review", "review.csv", "--top", 7)
    assert names() == list(GREYS)
    assert "(5 flagged, 2 nearly flagged)" in predict("--review", "review.csv", "--top", 7, "--fill")
    assert names() == [*GREYS, "red5", "red6"]
    assert [(row["reason"], float(row["urgency"]) < 0) for row in listed()[4:6]] == [
        ("novel", False),
        ("borderline", True),
    ]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--top", 3], "--top needs --review"),
        (["--review", "review.csv", "--top", 0], "1 or more"),
        (["--review", "review.csv", "--fill"], "--fill needs --top"),
        (["--review", "review.txt"], ".csv or .json"),
        (["--review", "rows.csv", "--out", "rows.csv"], "another output"),
    ],
)
def test_options_that_make_no_sense_are_refused(words, cause):
    assert cause in predict(*words, status=2)


def test_referred_classes_share_the_scale_with_novel_images():
    write_image(Path("in/blue.png"), (40, 40, 240), 11)
    write_image(Path("in/purple.png"), (190, 40, 200), 12)
    said = predict("--review", "review.csv", "--refer", "blue")
    assert names() == ["d", "b", "e", "blue", "a", "c", "purple"]
    assert listed()[3]["reason"] == "referred" and "Cannot tell for the 2 that are there by class" in said


def test_defects_are_listed_unasked_and_only_their_maps_tell_two_of_one_part_apart():
    shutil.rmtree("in")
    write_spot_model("model.onnx", ("good", "crack"), defect_classes=["crack"])
    write_part("in/good.png")
    write_part("in/cracked.png", color=CRACKED)
    for name, spot in {"left": (0.2, 0.5), "left again": (0.2, 0.5), "right": (0.8, 0.5)}.items():
        write_part(f"in/{name}.png", spot)
    predict("--review", "review.csv")
    found = {Path(row["path"]).stem[:4]: (row["reason"], row["near_duplicates"]) for row in listed()}
    assert found == {"crac": ("defect", "0"), "left": ("novel", "1"), "righ": ("novel", "0")}


def test_a_shared_look_is_not_enough_when_the_maps_differ():
    generator = np.random.default_rng(0)
    shared = {"miniature": generator.integers(256, size=(16, 16, 3)), "embedding": np.ones(4)}
    row = bdscreen.Prediction(path="a", status="ok", label="novel", model="m")
    entries = [near_duplicates.Entry(row, shared | {"anomaly_map": np.eye(9)[spot]}, "novel", 1) for spot in (0, 4, 0)]
    assert [entry.near_duplicates for entry in near_duplicates.merged(entries, None)] == [1, 0]


@pytest.mark.parametrize("places_compared", [2, 2048])
def test_near_duplicates_take_one_place(monkeypatch, places_compared):
    monkeypatch.setattr(near_duplicates, "PLACES_COMPARED", places_compared)
    for name in ("b", "a"):
        original = Image.open(f"in/{name}.png")
        shutil.copy(f"in/{name}.png", f"in/{name}-copy.png")
        ImageEnhance.Brightness(original).enhance(1.1).save(f"in/{name}-lighter.png")
    for index, level in enumerate([0, 0, 0, 4]):
        Image.new("L", (20 + index, 20), level).save(f"in/blank{index}.png")
    said = predict("--review", "review.csv")
    assert [name[0] for name in names()] == ["b", "b", "d", "b", "e", "a", "c"]
    assert [int(row["near_duplicates"]) for row in listed()] == [2, 0, 0, 2, 0, 2, 0]
    assert "7 images" in said and "6 near-duplicates" in said


def test_a_list_with_answers_is_never_replaced():
    predict("--review", "review.csv", "--top", 1)
    answer("red")
    before = Path("review.csv").read_bytes()
    assert "it has labels in it" in predict("--review", "review.csv", "--overwrite", status=2)
    assert Path("review.csv").read_bytes() == before


def test_names_stay_text():
    write_color_model("model.onnx", ["=1+1", "grün", "blue"])
    Path("in/d.png").rename('in/é, "d".png')
    predict("--review", "review.csv", "--refer", "=1+1")
    assert Path("review.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert names()[0] == 'é, "d"'
    assert {row["closest_class"] for row in listed() if row["reason"] == "referred"} == {"'=1+1"}


NIGHTLY = ("--out", "rows.csv", "--resume", "--review", "review.csv")


def test_a_resumed_job_lists_only_what_is_new():
    predict(*NIGHTLY)
    write_image(Path("in/z.png"), (60, 60, 60), 20)
    assert "To review: 1 new image," in predict(*NIGHTLY)
    assert names() == ["z"]
    assert "no new image needs a person" in predict(*NIGHTLY)
    assert names() == []
    predict(*NIGHTLY)
    assert sorted(map(names, Path().glob("review-*.csv"))) == [list(GREYS), ["z"]]


def test_a_list_that_the_model_has_learned_from_is_set_aside_with_its_answers():
    predict("--review", "review.csv", "--top", 1)
    answer("red")
    before = Path("review.csv").read_bytes()
    write_color_model("model.onnx", provenance={"learned_tables": [content_key(Path("review.csv")).hex()]})
    predict("--review", "review.csv")
    assert names() == list(GREYS) and [file.read_bytes() for file in Path().glob("review-*.csv")] == [before]


def test_a_job_that_is_stopped_in_its_page_makes_the_same_list_again(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Gallery, "finish", Mock(side_effect=KeyboardInterrupt))
        predict(*NIGHTLY, "--report", "page.html", status=130)
    predict(*NIGHTLY)
    assert names() == list(GREYS)


@pytest.mark.parametrize("columns", [None, ["path", "label", "how_picked"]])
def test_an_answer_never_goes_to_another_image_of_the_same_name(columns):
    predict("--review", "review.csv", "--top", 2)
    answer("red", "green", columns=columns)
    write_image(Path("tuesday/d.png"), RED, 30)
    shutil.rmtree("in")
    with pytest.raises(bdscreen.Error, match="No image listed"):
        read_label_csv(Path("review.csv"))


def test_an_answer_is_left_out_once_its_file_holds_another_image(capsys):
    predict("--review", "review.csv", "--top", 2)
    answer("red", "green")
    write_image(Path("in/d.png"), RED, 30)
    assert [label.path.name for label in read_label_csv(Path("review.csv"))] == ["b.png"]
    assert "1 file that changed" in capsys.readouterr().err


def test_a_list_finds_its_images_after_they_have_moved_together():
    predict("--review", "lists/monday.csv", "--top", 1)
    answer("red", file="lists/monday.csv")
    Path("project").mkdir()
    for folder in ("in", "lists"):
        Path(folder).rename(f"project/{folder}")
    [label] = read_label_csv(Path("project/lists/monday.csv"))
    assert label.path.samefile("project/in/d.png")


def test_guesses_are_never_taken_for_the_answers():
    predict("--review", "review.csv")
    answer(*[""] * 5, columns=["path", "reason", "closest_class"])
    with pytest.raises(bdscreen.Error, match="guesses, but no answers"):
        read_label_csv(Path("review.csv"))


def test_what_a_stopped_job_screened_is_on_the_next_list(monkeypatch):
    predict(*NIGHTLY)
    for index in range(40):
        write_image(Path(f"in/z{index:02}.png"), [10 + 3 * index] * 3, 20 + index)
    read_image = model_file.read_image

    def failing(path, *rest):
        if Path(path).stem == "z39":
            raise KeyboardInterrupt
        return read_image(path, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(model_file, "read_image", failing)
        predict(*NIGHTLY, status=130)
    assert len(listed("rows.csv")) > 20
    predict(*NIGHTLY)
    assert sorted(names()) == [f"z{index:02}" for index in range(40)]
    assert not list(Path().glob(".*unlisted"))


def test_the_result_has_the_counts_that_are_printed():
    review = bdscreen.predict("model.onnx", "in", review="review.csv", top=3).review
    assert (review.listed, review.near_duplicates, review.beyond_top) == (3, 0, 2)
    low, high = review.false_alarm_range
    assert review.false_alarms == low == 0 and high <= 1
    assert f"False alarms: about 0 of 3 (90% range: 0 to {high})." in review.lines


@pytest.mark.parametrize(
    ("calibration", "cause"),
    [
        ({"source": "method"}, "the model is not calibrated"),
        ({"source": "validation", "known_novelty": [-1.0] * 50, "fair_images": 4}, "only 4 known images"),
    ],
)
def test_without_a_calibration_to_go_by_it_says_that_it_cannot_tell(calibration, cause):
    write_color_model("model.onnx", calibration=calibration)
    review = bdscreen.predict("model.onnx", "in", review="review.csv").review
    assert review.false_alarms is review.false_alarm_range is None
    assert "cannot tell" in review.lines[1] and cause in review.lines[1]


@pytest.mark.parametrize(("sample", "novel"), [(50, 0), (50, 15), (500, 5), (500, 15), (2000, 40)])
def test_the_range_of_false_alarms_holds_for_folders_like_the_calibration(sample, novel):
    generator, held, widths = np.random.default_rng(0), [], []
    for _ in range(100):
        calibration = {"source": "validation", "known_novelty": np.sort(generator.normal(size=sample)).tolist()}
        metadata = Metadata("m", ["a"], 8, "stretch", 0.0, calibration, {})
        novelty = np.concatenate([generator.normal(size=500), generator.normal(3, 1, novel)])
        top = np.argsort(-novelty)[:20]
        alarms = false_alarms(metadata, novelty[top[-1]], len(novelty), 20, 20)
        held.append(alarms.low <= np.sum(top < 500) <= alarms.high)
        widths.append(alarms.high - alarms.low)
    assert np.mean(held) >= 0.8 and np.mean(widths) < (19 if sample == 50 else 14)
