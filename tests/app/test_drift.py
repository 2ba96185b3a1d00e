"""Drift: the statistic on made-up embeddings, what `predict` says of it, and the summary's way into each export."""

import shutil
from itertools import permutations
from pathlib import Path

import numpy as np
import onnx
import pytest

import bdkeras
import bdscreen
from bdkeras.calibration.drift_reference import summarize
from bdscreen.model.drift import Observed, judge
from bdscreen.model.file import ModelFile
from bdscreen.model.shares import falls_short
from bdscreen.model.training_summary import ONNX_KEY, TrainingSummary, residuals, squared_shift, summary_of
from color_model import write_color_model
from drifting import png, scene, write_watched_model
from helpers import COLORS, invoke, write_image

WIDTH, NAMES = 64, list("abcde")
# Five known classes, and a novel one whose images come closest to any of them.
CENTERS = np.random.default_rng(0).normal(0, 2, (6, WIDTH))
DIRECTION = np.ones(WIDTH)


def drawn(count, classes=range(6), shift=0.0, seed=1):
    """A `shift` of s moves the images by s times their usual distance from their class's centre."""
    generator = np.random.default_rng(seed)
    kinds = generator.choice(list(classes), count)
    embeddings = CENTERS[kinds] + generator.normal(size=(count, WIDTH)) + shift * DIRECTION
    closest = np.where(kinds == 5, generator.integers(5, size=count), kinds)
    return [Observed(*image) for image in zip(embeddings, closest, (kinds == 5) - 0.5, strict=True)]


@pytest.fixture(scope="module")
def summary():
    return TrainingSummary.from_json(summarize("m", [], drawn(1000, seed=0), 5, 0.0).to_json())


def verdict(summary, images):
    return judge(summary, images, NAMES, 0.0)


def test_the_residuals_and_their_shift_by_hand():
    landmarks = np.array([[0.0], [1], [2], [3], [4], [10], [99]])
    assert residuals(np.array([[1.0], [9]]), landmarks).ravel().tolist() == [1 - 2, 9 - 4]
    assert residuals(landmarks, landmarks, leave_out_own=True)[0] == 0 - 4
    vectors = np.random.default_rng(0).normal(size=(6, 3))
    assert squared_shift(vectors) == pytest.approx(np.mean([a @ b for a, b in permutations(vectors, 2)]))


@pytest.mark.parametrize("count", [10, 50, 500])
@pytest.mark.parametrize("classes", [range(6), [0, 5], [1, 2], [3], [5]])
def test_unchanged_images_raise_no_alarm_whatever_their_classes(summary, count, classes):
    assert not any(verdict(summary, drawn(count, classes, seed=seed)).images_changed for seed in range(1, 9))


def test_a_change_counts_by_its_size_and_not_by_its_significance_alone(summary):
    assert all(verdict(summary, drawn(50, shift=0.4, seed=seed)).images_changed for seed in range(1, 9))
    slight = drawn(1000, shift=0.08)
    assert np.mean([image.embedding for image in slight]) - np.mean([image.embedding for image in drawn(1000)]) > 0.07
    assert verdict(summary, drawn(1000)).change < verdict(summary, slight).change < 1


def test_the_mix_of_classes_is_told_apart_from_the_images(summary):
    def both(images):
        drift = verdict(summary, images)
        return drift.images_changed, drift.mix_changed

    assert both(drawn(50)) == both(drawn(1000)) == (False, False)
    assert both(drawn(50, [0, 1])) == (False, True) and both(drawn(50, shift=0.5)) == (True, False)
    assert "c 100% (was 1" in verdict(summary, drawn(50, [2])).lines[1]


def test_frames_of_one_scene_count_once_but_a_covered_lens_is_a_change(summary):
    assert verdict(summary, drawn(4) * 30 + drawn(30, seed=2)).images_changed is False
    assert verdict(summary, [Observed(np.zeros(WIDTH), 0, -1.0)] * 30).images_changed
    assert verdict(summary, drawn(30) + [Observed(np.zeros(WIDTH), 0, -1.0)] * 40).images_changed


def test_a_rare_class_has_landmarks():
    rare = summarize("m", drawn(8, [4], seed=2), drawn(2000, [0, 1, 2, 3], seed=0), 5, 0.0)
    assert len(rare.landmarks) == 400 and verdict(rare, drawn(50, [4])).images_changed is False


@pytest.mark.parametrize("count", [2, 3, 12])
def test_a_summary_of_very_few_images_is_cautious(count):
    few = summarize("m", drawn(count, [0, 1], seed=3), [], 5, 0.0)
    assert verdict(few, drawn(50, {image.closest for image in drawn(count, [0, 1], seed=3)})).images_changed is False
    assert summarize("m", drawn(1) * count, [], 5, 0.0) is None


@pytest.mark.parametrize(
    ("flagged", "images", "short"), [(0, 50, False), (0, 320, True), (8, 320, False), (0, 0, False)]
)
def test_too_few_flags(flagged, images, short):
    assert falls_short(flagged, images, 0.05, 50) == short


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Returns a function that writes a folder of images beside a model that can tell drift."""
    monkeypatch.chdir(tmp_path)
    write_watched_model("model.onnx")

    def write(name, count=40, kinds=4, cast=0):
        Path(name).mkdir(parents=True)
        for index in range(count):
            Path(name, f"{index}.png").write_bytes(png(scene(index % kinds, 1000 + index, cast)))
        return name

    return write


def predict(*words):
    return invoke("predict", "model.onnx", *words)


def test_the_summary_the_page_and_the_status(folder):
    outputs = ["--out", "rows.csv", "--report", "page.html", "--fail-on-drift"]
    for name, status, said, unsaid in [
        (folder("same"), 0, "no change in the images was found", "mix of classes"),
        (
            folder("red", kinds=1),
            0,
            "mix of classes differs from that of the training images: red 100%",
            "images have changed",
        ),
        (folder("cast", cast=25), 4, "the images have changed since training", "mix of classes"),
    ]:
        result = predict(name, *outputs)
        assert result.exit_code == status and Path("rows.csv").read_text().count(f"{name}/") == 40
        for text in (result.stderr, Path("page.html").read_text(encoding="utf-8")):
            assert said in text and unsaid not in text
    assert predict("cast").exit_code == 0 and predict("cast", "--fail-on-drift", "--max-novel-rate", 0).exit_code == 4
    drift = bdscreen.predict("model.onnx", "cast").drift
    assert isinstance(drift, bdscreen.Drift) and (drift.images, drift.images_changed) == (40, True)


def test_a_long_job_is_judged_on_a_sample_of_all_of_it(folder, monkeypatch):
    monkeypatch.setattr("bdscreen.outputs.drift_watch.IMAGES_JUDGED", 30)
    drift = bdscreen.predict("model.onnx", [folder("first", 30), folder("later", 150, cast=25)]).drift
    assert drift.images == 30 and drift.images_changed


def test_a_resumed_job_judges_the_new_images(folder):
    command = ["days", "--out", "rows.csv", "--resume", "--fail-on-drift"]
    folder("days/1", 150)
    assert predict(*command).exit_code == 0
    folder("days/2", 12, cast=25)
    assert predict(*command).exit_code == 4
    result = predict(*command[:-1])
    assert result.exit_code == 0 and "Drift: cannot tell. That takes 10 newly screened images" in result.stderr


def test_a_job_that_failed_on_drift_fails_again_when_it_is_repeated(folder):
    for name, cast, status in [("same", 0, 0), ("cast", 25, 4)]:
        command = [folder(name, cast=cast), "--out", f"{name}.csv", "--resume", "--fail-on-drift"]
        assert [predict(*command).exit_code, predict(*command).exit_code] == [status] * 2


def test_a_repeated_job_judges_the_newest_files_whatever_their_names(folder):
    command = ["days", "--out", "rows.csv", "--resume", "--fail-on-drift"]
    folder("days/z", 60)
    assert predict(*command).exit_code == 0
    folder("days/a", 50, cast=25)
    assert [predict(*command).exit_code, predict(*command).exit_code] == [4, 4]


def test_few_flags_are_never_an_all_clear(folder):
    assert "few flags do not show that all is well" in predict(folder("some", 30, kinds=3)).stderr
    result = bdscreen.predict("model.onnx", folder("many", 150, kinds=3))
    assert result.too_few_flags and "That is too few" in str(result) and "could explain" not in str(result)


def test_an_older_model_says_that_it_cannot_tell(folder):
    write_color_model("model.onnx")
    result = predict(folder("cast", cast=25), "--report", "page.html")
    assert result.exit_code == 0 and "cannot tell whether" in result.stderr and "no change" not in result.stderr
    assert "cannot tell whether" in Path("page.html").read_text(encoding="utf-8")
    result = predict("cast", "--fail-on-drift", "--out", "rows.csv")
    assert "40 images: " in result.stderr
    assert (
        result.exit_code == 1 and "nothing to go by" in result.stderr and Path("rows.csv").read_text().count("ok") == 40
    )


def test_unreadable_images_do_not_pass_the_gate(folder):
    Path(folder("broken", 0), "a.png").touch()
    assert predict("broken", "--fail-on-drift").exit_code == 1


@pytest.mark.parametrize(("old", "new"), [('"levels": "', '"levels": "AAAA'), ("mcolors", "mother"), ("{", "[")])
def test_a_damaged_summary_is_named_and_the_rows_still_come(folder, old, new):
    rows, model = predict(folder("same")).stdout, onnx.load("model.onnx")
    [stored] = [entry for entry in model.metadata_props if entry.key == ONNX_KEY]
    stored.value = stored.value.replace(old, new)
    onnx.save(model, "model.onnx")
    result = predict("same")
    assert result.stdout == rows and "is damaged" in result.stderr and "cannot tell" in result.stderr


def test_every_onnx_export_of_a_run_can_tell(run, task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(run, "run")
    for index, color in enumerate([*COLORS.values()] * 6):
        write_image(Path("yellow", f"{index}.png"), np.array(color) * 0.1 + [230, 230, 0], index)
    bdkeras.calibrate("run", task / "test", keep_known=0.9)
    reduced = bdkeras.export("run", precision="int8", force=True, with_examples=True)
    for model in ("run", reduced):
        assert summary_of(ModelFile(model)).landmarks.shape[0] == 33
        assert bdscreen.predict(model, task / "test").drift.images_changed is False
        assert bdscreen.predict(model, "yellow").drift.images_changed
