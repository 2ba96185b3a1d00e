"""What a release stored must open, whole, in every later one. Never change the files in its folder."""

import csv
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import bdkeras
from bdkeras.config.resolving import resolve
from bdkeras.runs.folder import request_of
from bdscreen.model.file import ModelFile
from helpers import contents, invoke
from places import RELEASED
from releases import RELEASES, stored, stored_runs, work_in_a_copy

RUNS = {f"{release}/{name}": run for release in RELEASES for name, run in stored_runs(release).items()}
FINISHED = [key for key in RUNS if "stopped" not in key]
STOPPED_FROM_SCRATCH = [key for key in RUNS if "stopped" in key and RUNS[key]["arguments"]["backbone"] == "tiny"]
STOPPED_PRETRAINED = [key for key in RUNS if key not in FINISHED + STOPPED_FROM_SCRATCH]

pytestmark = pytest.mark.usefixtures("tiny_backbone", "unoptimized_graphs", "no_charts")


class Released:
    """A stored run, with the arguments that made it and what its release said of it once it had finished."""

    def __init__(self, key):
        self.release, self.name = key.split("/")
        self.arguments, self.info, self.rows = (RUNS[key][part] for part in ("arguments", "info", "rows"))
        self.pool = self.arguments["unlabeled"]
        self.test = self.pool.replace("unlabeled", "test")

    def fit(self, settings=None):
        settings = self.arguments["settings"] | (settings or {})
        return bdkeras.fit(out=self.name, **self.arguments | {"settings": settings})

    def assert_answers_as_released(self, model, tolerance=1e-4):
        """The tolerance allows for another processor's rounding."""
        rows = bdkeras.predict(model, self.test).rows
        assert [[Path(row.path).as_posix(), row.closest_class] for row in rows] == [row[:2] for row in self.rows]
        novelty = [row[2] for row in self.rows]
        assert [row.novelty for row in rows] == pytest.approx(novelty, abs=tolerance, rel=tolerance)


@pytest.fixture
def released(request, tmp_path, monkeypatch):
    run = Released(request.param)
    work_in_a_copy(run.release, tmp_path, monkeypatch)
    return run


def on(*keys):
    return pytest.mark.parametrize("released", keys, indirect=True)


def assert_classifies_the_task(model):
    figures = bdkeras.evaluate(model, "task/test")
    assert figures["inlier_accuracy"] >= 8 / 9 and figures["auroc"] > 0.8


def rows_of(table):
    with Path(table).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@on(*FINISHED)
def test_a_finished_run_opens_screens_and_is_left_alone(released):
    name = released.name
    assert bdkeras.info(name).items() >= released.info.items()
    assert released.info["model_id"] in invoke("info", name).stdout
    released.assert_answers_as_released(name)
    assert released.fit() == bdkeras.info(name)
    assert contents(Path(name)) == contents(RELEASED / released.release / name)


@on(*FINISHED)
def test_a_finished_run_exports_with_no_backbone_at_hand(released):
    shutil.rmtree("backbone")
    released.assert_answers_as_released(bdkeras.export(released.name, out="again.onnx"))
    assert bdkeras.info("again.onnx") == bdkeras.info(f"{released.name}/model.onnx")


@on("f52c1f0/frozen", "1ec7158/frozen")
def test_a_finished_run_exports_to_the_other_formats(released):
    samples = np.load("frozen/samples.npy")
    saved = tf.saved_model.load(bdkeras.export("frozen", format="savedmodel")).signatures["serving_default"]
    outputs = saved(image=samples)
    for output, values in ModelFile("frozen").run(samples).items():
        np.testing.assert_allclose(outputs[output], values, atol=1e-4, rtol=1e-4)
    reduced = bdkeras.info(bdkeras.export("frozen", precision="fp16", force=True))["provenance"]["reduced"]
    assert reduced["agreement"] >= 0.9


@on(*FINISHED)
def test_a_finished_run_calibrates(released):
    described = bdkeras.calibrate(released.name, released.test, keep_known=0.8)
    known = sorted(novelty for path, _, novelty in released.rows if "other" not in path)
    assert described["threshold"] == pytest.approx(known[7], abs=1e-3)  # Rank 0.8 × (9 + 1).
    assert described["findings"] == released.info["findings"]
    assert bdkeras.info(f"{released.name}/model.onnx")["threshold"] == described["threshold"]


@on(*FINISHED)
def test_a_finished_run_is_evaluated_and_picks_images_to_label(released):
    figures = bdkeras.evaluate(released.name, released.test)
    flagged = [novelty > released.info["threshold"] for path, _, novelty in released.rows if "other" in path]
    assert figures["inlier_accuracy"] == 1 and figures["novel_recall"] == pytest.approx(np.mean(flagged))
    bdkeras.suggest(released.test, model=released.name, out="next.csv", count=3)
    threshold = released.info["threshold"]
    guesses = {Path(path).absolute(): "" if novelty > threshold else name for path, name, novelty in released.rows}
    picks = {Path(row["path"]): row["guess"] for row in rows_of("next.csv")}
    assert picks and picks.items() <= guesses.items()


@on("1ec7158/frozen")
def test_runs_are_compared_on_test_images_and_on_the_labels_that_they_held_out(released):
    assert bdkeras.compare(RELEASED / "f52c1f0" / "frozen", "frozen", "task/test")["images"] == 12
    held_out = bdkeras.compare("frozen", shutil.copytree("frozen", "copy"))
    assert held_out["images"] == 12 and held_out["a"]["accuracy"] == pytest.approx(10 / 12)


@on("1ec7158/frozen")
def test_a_run_s_label_files_and_its_config_train_the_next_round(released):
    groups = rows_of("frozen/pool_groups.csv")
    with Path("frozen/pool_groups.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, groups[0])
        writer.writeheader()
        writer.writerows([groups[0] | {"none_of_these": "yes"}, *groups[1:]])
    command = bdkeras.suggest("task/unlabeled", model="frozen", out="next.csv", count=3)["next"]
    assert "fit frozen/config.yaml --labeled frozen/labels_used.csv --labeled next.csv" in command
    result = invoke(*shlex.split(command.replace("next.csv", "frozen/pool_groups.csv"))[1:])
    assert result.exit_code == 0, result.stderr
    provenance = bdkeras.info("frozen-2")["provenance"]
    assert (provenance["labeled_counts"], provenance["novel_count"]) == ([5, 5, 5], 2)
    assert_classifies_the_task("frozen-2")


@on(*RUNS)
def test_a_stored_config_gives_the_settings_that_its_run_had(released, capsys):
    request = request_of(resolve(f"{released.name}/config.yaml", {}))
    had = json.loads(Path(released.name, "run.json").read_text())["request"]
    assert Path(request.pop("backbone")).name == had.pop("backbone")
    had.pop("frozen.features", None)
    had.pop("frozen.views", None)
    assert request.items() >= had.items() and not capsys.readouterr().err


@on("f52c1f0/frozen")
def test_a_recipe_with_a_backbone_and_the_first_release_s_frozen_keys_gets_today_s_features(released):
    recipe = Path("frozen/config.yaml")
    assert "frozen:\n  grid: 2\n  grid_weight: 0.25\n  dropout: 0.3\n  pool_limit: 10000\nfine" in recipe.read_text()
    by_flags = resolve(None, released.arguments["settings"] | {"backbone": "backbone"})
    assert resolve(recipe, {}).frozen == by_flags.frozen
    # Only features that are fitted to the task weigh the backbone's blocks.
    assert "block_shares" not in released.info["findings"]
    assert len(bdkeras.fit(recipe, out="again")["findings"]["block_shares"]) > 1
    assert_classifies_the_task("again")


@on("1ec7158/frozen")
def test_the_choice_of_features_is_passed_over_in_a_config_and_refused_as_a_flag(released, capsys):
    recipe = Path("frozen/config.yaml")
    usual = resolve(recipe, {})
    recipe.write_text(recipe.read_text().replace("features: adapted", "features: first-release"))
    assert resolve(recipe, {}) == usual and "frozen.features" in capsys.readouterr().err
    result = invoke("fit", recipe, "--out", "again", "--set", "frozen.features=adapted")
    assert result.exit_code == 2 and "'frozen.features' has been removed" in result.stderr


@on("1ec7158/stopped-scratch")
@pytest.mark.parametrize(
    "setting", [{"data.channels": [1]}, {"data.scale": [0, 9]}, {"bdmatch.negative_threshold": 0.2}]
)
def test_a_setting_that_a_release_left_out_of_its_record_cannot_change_on_resuming(released, setting):
    with pytest.raises(bdkeras.Error, match=f"{next(iter(setting))} was None, and is now"):
        released.fit(setting)


@on(*STOPPED_FROM_SCRATCH)
def test_a_stopped_run_from_scratch_ends_as_it_would_have(released, capsys):
    assert bdkeras.info(released.name) == {"status": "unfinished", "step": 7, "steps": 12}
    remedy = {}
    if released.name == "stopped-scratch" and released.release == "f52c1f0":
        # That release passed over JPEG 2000, and took masks for images.
        Image.new("RGB", (8, 8)).save("task/unlabeled/scan.jp2")
        Path("task/unlabeled/1-1.png").rename("task/unlabeled/1-0_mask.png")
        with pytest.raises(bdkeras.Error, match=r"--set data\.pool_keys=stopped-scratch.image_keys\.npy.*--as-given"):
            released.fit()
        remedy = {"data.pool_keys": "stopped-scratch/image_keys.npy", "data.as_given": True}
    described = released.fit(remedy)
    assert "Resuming from step 7 of 12" in capsys.readouterr().err
    released.assert_answers_as_released(released.name, tolerance=2e-3)
    assert described["threshold"] == pytest.approx(released.info["threshold"], abs=2e-3, rel=2e-3)


@on(*STOPPED_PRETRAINED)
def test_a_stopped_pretrained_run_finishes_with_its_labels_and_settings(released, capsys, one_replica):
    assert bdkeras.info(released.name) == {"status": "unfinished", "step": 7, "steps": 12}
    described = released.fit()
    said = capsys.readouterr().err
    assert "Resuming from step 7 of 12" in said or "again from step 0" in said
    assert described["status"] == "finished" and described["class_names"] == released.info["class_names"]
    for key in ("method", "training", "steps", "seed", "labeled_counts", "backbone_digest"):
        assert described["provenance"][key] == released.info["provenance"][key]
    assert described["calibration"]["keep_known"] == 0.8
    assert_classifies_the_task(released.name)


@on("1ec7158/scratch")
def test_a_benchmark_s_finished_cells_are_not_trained_again(released, capsys, monkeypatch):
    table, [result] = stored("1ec7158", "benchmark"), Path("table").rglob("result.json")
    # A copy of the images has other places and times.
    monkeypatch.setattr("bdkeras.bench.runner._stamp", lambda _: json.loads(result.read_text())["request"]["images"])
    assert bdkeras.benchmark("split.yaml", out="table", **table["arguments"])["rows"] == table["rows"]
    assert "Training" not in capsys.readouterr().err
    changed = table["arguments"]["settings"] | {"data.split.nested_classes": True}
    [failure] = bdkeras.benchmark("split.yaml", out="table", **table["arguments"] | {"settings": changed})["failed"]
    assert "data.split.nested_classes was False, and is now True" in failure["error"]
