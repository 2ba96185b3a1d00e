"""Run folders that a release wrote must open, whole, in every later one. Never change the files in released/."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import bdkeras
from bdscreen.model.file import ModelFile
from helpers import contents

RELEASE = Path(__file__).parent / "0.1.0"
RUNS = json.loads((RELEASE / "runs.json").read_text())
STOPPED = [name for name in RUNS if name.startswith("stopped")]
FINISHED = [name for name in RUNS if name not in STOPPED]

pytestmark = pytest.mark.usefixtures("tiny_backbone")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "release"))


def assert_answers_as_released(model, name, tolerance=1e-4):
    """The tolerance allows for another processor's rounding."""
    rows = bdkeras.predict(model, "task/test").rows
    paths, classes, novelty = zip(*RUNS[name]["rows"], strict=True)
    assert [(Path(row.path).as_posix(), row.closest_class) for row in rows] == list(zip(paths, classes, strict=True))
    assert [row.novelty for row in rows] == pytest.approx(novelty, abs=tolerance, rel=tolerance)


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_run_opens_screens_and_is_left_alone(name):
    assert bdkeras.info(name).items() >= RUNS[name]["info"].items()
    assert_answers_as_released(name, name)
    assert bdkeras.fit(out=name, **RUNS[name]["arguments"]) == bdkeras.info(name)
    assert contents(Path(name)) == contents(RELEASE / name)


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_run_exports_with_no_backbone_at_hand(name):
    shutil.rmtree("backbone")
    assert_answers_as_released(bdkeras.export(name, out="again.onnx"), name)
    assert bdkeras.info("again.onnx") == bdkeras.info(f"{name}/model.onnx")
    samples = np.load(f"{name}/samples.npy")
    saved = tf.saved_model.load(bdkeras.export(name, format="savedmodel")).signatures["serving_default"](image=samples)
    for output, values in ModelFile(name).run(samples).items():
        np.testing.assert_allclose(saved[output], values, atol=1e-4, rtol=1e-4)
    reduced = bdkeras.info(bdkeras.export(name, precision="fp16", force=True))["provenance"]["reduced"]
    assert reduced["agreement"] >= 0.9


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_run_calibrates(name):
    described = bdkeras.calibrate(name, "task/test", keep_known=0.8)
    known = sorted(novelty for path, _, novelty in RUNS[name]["rows"] if "other" not in path)
    assert described["threshold"] == pytest.approx(known[7], abs=1e-3)  # Rank 0.8 × (9 + 1).
    assert described["findings"] == RUNS[name]["info"]["findings"]
    assert bdkeras.info(f"{name}/model.onnx")["threshold"] == described["threshold"]


@pytest.mark.parametrize("name", STOPPED)
def test_a_stopped_run_ends_as_it_would_have(name, capsys):
    assert bdkeras.info(name) == {"status": "unfinished", "step": 7, "steps": 12}
    # The release passed over this format, so the run that it began must not take it in.
    Image.new("RGB", (8, 8)).save("task/unlabeled/scan.jp2")
    described = bdkeras.fit(out=name, **RUNS[name]["arguments"])
    assert "Resuming from step 7 of 12" in capsys.readouterr().err
    assert_answers_as_released(name, name, tolerance=2e-3)
    assert described["threshold"] == pytest.approx(RUNS[name]["info"]["threshold"], abs=2e-3, rel=2e-3)


@pytest.mark.parametrize("name", ["frozen", "scratch"])
def test_the_next_round_after_a_released_run_has_today_s_features(name):
    command = bdkeras.suggest("task/unlabeled", model=name, out="picks.csv", count=3)["next"]
    assert f"fit {name}/config.yaml" in command and ("--set frozen.features=adapted" in command) == (name == "frozen")


def test_a_released_config_repeats_its_run():
    bdkeras.fit("frozen/config.yaml", out="again")
    assert_answers_as_released("again", "frozen", tolerance=2e-3)


def test_the_first_release_s_features_can_be_asked_for():
    arguments = RUNS["frozen"]["arguments"]

    def fit(out, features):
        return bdkeras.fit(out=out, **arguments | {"settings": arguments["settings"] | {"frozen.features": features}})

    fit("again", "first-release")
    assert_answers_as_released("again", "frozen", tolerance=2e-3)
    with pytest.raises(bdkeras.Error, match=r"frozen\.features was first-release, and is now adapted"):
        fit("frozen", "adapted")
