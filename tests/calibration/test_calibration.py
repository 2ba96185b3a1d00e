import json
import shutil

import numpy as np
import pytest

import bdkeras
from bdkeras.calibration.threshold import calibrated
from bdscreen.model.metadata import Metadata
from bdscreen.model.thresholds import threshold_keeping
from helpers import contents, finish, invoke, start, without


@pytest.mark.parametrize(("count", "share"), [(24, 0.95), (24, 0.8), (150, 0.99)])
def test_the_threshold_keeps_its_share_on_average(count, share):
    # For uniform novelty, a threshold is the share that it keeps.
    samples = np.random.default_rng(0).random((3000, count))
    assert np.mean([threshold_keeping(share, sample) for sample in samples]) == pytest.approx(share, abs=0.004)


def test_a_rate_that_the_images_cannot_support_says_so():
    with pytest.raises(bdkeras.UsageError, match=r"24 calibration images .* the most is 0.96\. .* needs 999 "):
        threshold_keeping(0.999, range(24))


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--keep-known 0.9", "bdkeras calibrate"), ("--keep-known 0.9 --threshold 1", "not both")],
)
def test_keep_known_is_refused_with_a_reason(run, task, flags, message):
    result = invoke("predict", run, task / "test", *flags.split())
    assert result.exit_code == 2 and message in result.stderr


def test_calibrating_a_run_needs_no_tensorflow_and_reaches_all_its_files(run, task, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    (asset := copy / "saved_model" / "assets" / "metadata.json").parent.mkdir(parents=True)
    asset.touch()
    result = finish(
        start("calibrate", copy, task / "test", "--keep-known", 0.75, before=without("tensorflow", "keras"))
    )
    assert "not among the classes: other" in result.stderr and "from 15 images" in result.stdout
    threshold = bdkeras.info(copy / "model.onnx")["threshold"]
    assert json.loads((copy / "run.json").read_text())["metadata"]["threshold"] == threshold != 0
    assert json.loads(asset.read_text())["threshold"] == threshold
    assert "keep 75.0%" in (copy / "report.html").read_text(encoding="utf-8")
    for share, flagged in ((None, 4), (0.4, 9), (0.9, 1)):
        rate = bdkeras.evaluate(copy, task / "test", keep_known=share)["false_flag_rate"]
        assert rate * 15 == pytest.approx(flagged, abs=1.01 if share is None else 0.01)


def test_calibrating_into_another_file_leaves_the_model_alone(run, task, tmp_path):
    before = contents(run)
    result = bdkeras.calibrate(run, task, as_given=True, keep_known=0.9, out=tmp_path / "new.onnx")
    # Of all the task's images, only the 20 under test/ were not trained on.
    assert len(result["calibration"]["known_novelty"]) == 20
    with pytest.raises(bdkeras.Error, match="needs other images"):
        bdkeras.calibrate(run, task / "labeled")
    assert contents(run) == before


def test_a_threshold_that_saw_no_image_of_some_classes_states_no_range():
    metadata = Metadata("m", ["a", "b"], 8, "stretch", 0.0, {"source": "method", "rule": ""}, {})
    calibration = calibrated(metadata, np.arange(40.0), 0.95, "cross-validation", unseen_classes=1).calibration
    assert "no range can be given" in calibration["rule"] and calibration["keep_known_range"] == [0, 1]
