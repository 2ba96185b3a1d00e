"""A model keeps the channels and the scale that it was trained with, and every command reads images by them."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import bdkeras
from bdkeras.data.rendering_advice import advise_on_rendering
from bdscreen.images.rendering import Rendering
from bdscreen.model.file import ModelFile
from helpers import TINIEST_FLAGS, invoke, register_tiny_backbone

# The classes differ only in the level of the fifth band, which stretching would lose.
LEVELS = {"dim": 1000, "bright": 3000}


def write_bands(path, level, seed):
    bands = np.random.default_rng(seed).integers(0, 510, (5, 8, 8)).astype(np.uint16)
    bands[4] += level
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, bands, photometric="minisblack", planarconfig="separate")
    return bands[4]


def fit(folder, *flags):
    return invoke("fit", "--labeled", folder / "data", "--out", folder / "run", "--steps", 40, *TINIEST_FLAGS, *flags)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, seeds = tmp_path_factory.mktemp("bands"), iter(range(100))
    for split in ("train", "valid", "test"):
        for name, level in LEVELS.items():
            for index in range(5):
                write_bands(folder / "data" / split / name / f"{index}.tif", level, next(seeds))
    (folder / "data/train/dim/notes.doc").write_text("something else")
    with pytest.MonkeyPatch.context() as patch:
        register_tiny_backbone(patch.setattr)
        result = fit(folder, "--channels", "5", "--scale", "0,4080", "--test", folder / "data")
    assert result.exit_code == 0, result.stderr
    return folder


def test_the_model_keeps_both_and_has_a_format_that_the_first_release_refuses(folder):
    described = bdkeras.info(folder / "run/model.onnx")
    assert (described["channels"], described["scale"], described["format_version"]) == ([5], [0, 4080], 2)
    assert json.loads((folder / "run/run.json").read_text())["format_version"] == 2
    assert "5 as grey" in invoke("info", folder / "run").stdout


def test_fit_lists_what_it_passed_over(folder):
    assert "notes.doc,not in a supported image format" in (folder / "run/skipped.csv").read_text()


def test_screening_sees_the_band_at_the_scale(folder, tmp_path):
    band = write_bands(tmp_path / "a.tif", 2000, 0)
    Image.fromarray(band).save(tmp_path / "b.png")
    write_bands(tmp_path / "c.tif", 2500, 0)
    first, lacking, brighter = bdkeras.predict(folder / "run/model.onnx", tmp_path).rows
    assert "channel" in lacking.error and first.novelty != brighter.novelty
    pixels = np.repeat(np.rint(band / 16).astype(np.uint8)[None, ..., None], 3, axis=3)
    assert first.novelty == pytest.approx(ModelFile(folder / "run").run(pixels)["novelty"][0], abs=1e-4)


def test_the_other_commands_do_as_training_did(folder, tmp_path):
    run, data = folder / "run", folder / "data"
    figures = bdkeras.evaluate(run, data)
    assert figures["inlier_accuracy"] == bdkeras.info(run)["findings"]["test"]["inlier_accuracy"] == 1
    calibrated = bdkeras.calibrate(run, data, keep_known=0.8, out=tmp_path / "other.onnx")
    novelty = sorted(row.novelty for row in bdkeras.predict(run, data / "valid").rows)
    assert calibrated["calibration"]["known_novelty"] == pytest.approx(novelty, abs=1e-4)
    assert (calibrated["channels"], calibrated["format_version"]) == ([5], 2)


@pytest.mark.usefixtures("tiny_backbone")
def test_another_choice_is_another_run(folder):
    assert "data.channels was [5], and is now None" in fit(folder, "--scale", "0,4080").stderr
    assert "already finished" in invoke("fit", folder / "run/config.yaml", "--out", folder / "run").stderr


@pytest.mark.parametrize(
    "flags", [["--channels", "0"], ["--channels", "1,2,3,4"], ["--scale", "9,1"], ["--scale", "9"]]
)
def test_impossible_choices_are_refused(flags):
    result = invoke("fit", "--labeled", "x", "--out", "run", *flags)
    assert result.exit_code == 2 and f"data.{flags[0][2:]}" in result.stderr and "such as" in result.stderr


def test_fit_says_when_a_choice_would_help(folder, capsys):
    paths = sorted(Path(folder, "data/train").glob("*/*.tif"))
    advise_on_rendering(paths, Rendering())
    assert "has 5 channels, and the first three" in (said := capsys.readouterr().err) and "--scale=0,35" in said
    advise_on_rendering(paths, Rendering((5,), (0, 255)))
    assert "outside --scale" in capsys.readouterr().err
    advise_on_rendering(paths, Rendering((5,), (0, 4095)))
    assert not capsys.readouterr().err
