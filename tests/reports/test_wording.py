"""What `info` and `evaluate` print, for models of every origin."""

from pathlib import Path

import pytest

from bdkeras.reports.evaluation_text import evaluation_lines
from color_model import write_color_model
from helpers import invoke, write_image

FROM_KERAS = {"method": "bdmatch", "training": "keras", "created": "today", "bdkeras": "9.9", "keras": "3.15"}
OWN_RULE = {"source": "method", "rule": "novel if every class's score is below 0.5"}


def printed(*words):
    result = invoke(*words)
    assert result.exit_code == 0, result.stderr
    return " ".join(result.stdout.split())


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("known", "expected"),
    [
        ({}, "Classes red, green, blue Input"),
        ({}, "Training bdmatch (trained in Keras) Threshold 0: novel if every class's score is below 0.5 Made"),
        ({"backbone": "mine", "steps": 1200}, "bdmatch with mine (trained in Keras), 1,200 steps Threshold"),
        ({"labeled_counts": [3, 2, 1], "unlabeled_count": 0}, "red (3), green (2), blue (1) Unlabelled images 0"),
        ({"seed": 0}, "(trained in Keras), seed 0"),
        ({"device": "2 GPUs"}, "today by bdkeras 9.9 on 2 GPUs"),
    ],
)
def test_info_says_what_is_known_of_a_user_s_keras_model(known, expected):
    write_color_model("model.onnx", provenance=FROM_KERAS | known, calibration=OWN_RULE)
    assert expected in printed("info", "model.onnx")


def test_a_user_s_keras_model_is_evaluated_calibrated_and_screened():
    write_color_model("model.onnx", provenance=FROM_KERAS, calibration=OWN_RULE)
    for index in range(4):
        write_image(Path("test", "red", f"{index}.png"), (220, 40, 40), index)
    write_image(Path("test", "dark", "0.png"), (60, 60, 60))
    text = printed("evaluate", "model.onnx", "test", "--report", "evaluation.html")
    assert "Known images given the right class 100.0%" in text and "rarer classes" not in text
    assert "Novel images flagged" in Path("evaluation.html").read_text(encoding="utf-8")
    assert "not calibrated" in invoke("predict", "model.onnx", "test", "--report", "gallery.html").stderr
    assert "4 known, 1 novel" in Path("gallery.html").read_text(encoding="utf-8")
    assert "aims to keep 50.0%" in printed("calibrate", "model.onnx", "test", "--keep-known", 0.5)


def test_each_line_shows_its_own_figure():
    keys = {
        "Known images given the right class": "inlier_accuracy",
        "The same, averaged over classes": "balanced_accuracy",
        "The same, as a geometric mean": "geometric_mean",
        "The same, in the rarer classes": "minority_accuracy",
        "Novel images flagged": "novel_recall",
        "Known images flagged by mistake": "false_flag_rate",
        "Overall accuracy": "overall_accuracy",
        "Novel images ranked above known": "auroc",
        "Missed if 95% of known were kept": "fpr95",
    }
    result = {key: number / 100 for number, key in enumerate(keys.values())}
    _, *lines = evaluation_lines(result | {"known_images": 1, "novel_images": 0, "novel_classes": []})
    assert {name: value.split()[0] for name, value in lines} == {name: f"{n}.0%" for n, name in enumerate(keys)}
