import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import bdkeras
from bdkeras.evaluation.metrics import open_set_metrics
from helpers import invoke


def test_metrics_on_a_case_worked_by_hand():
    truth = np.array([0, 0, 0, 0, 1, -1, -1])
    scores = np.eye(3)[[0, 0, 0, 1, 1, 0, 2]]
    novelty = np.array([-3, -2, 1, -1, -4, 2, -1.5])
    result = open_set_metrics(truth, scores, novelty, 0.0, ["a", "b", "c"])
    assert result.pop("class_recall") == {"a": 0.5, "b": 1.0, "c": None}
    expected = {"inlier_accuracy": 4 / 5, "overall_accuracy": (0.5 + 1 + 0.5) / 3, "auroc": 8 / 10, "fpr95": 0.5}
    expected |= {"novel_recall": 0.5, "false_flag_rate": 1 / 5, "known_images": 5, "novel_images": 2, "threshold": 0}
    expected |= {"balanced_accuracy": (0.75 + 1) / 2, "geometric_mean": 0.75**0.5, "minority_accuracy": None}
    assert result == pytest.approx(expected)


def test_minority_goes_by_the_labels_and_a_zero_recall_does_not_zero_the_geometric_mean():
    truth, answers = np.repeat(np.arange(4), 2), [0, 1, 1, 1, 0, 0, 3, 3]
    result = open_set_metrics(truth, np.eye(4)[answers], np.ones(8), 0.0, list("abcd"), [3, 50, 2, 9])
    assert result["minority_accuracy"] == (0.5 + 0) / 2
    assert result["geometric_mean"] == pytest.approx((0.5 / 400) ** 0.25)


@pytest.mark.parametrize("folders", [["1", "2", "10", "other"], ["2", "10", "other"], ["1", "10"], ["other"]])
def test_classes_are_matched_by_name(folders, run, task, tmp_path):
    for name in folders:
        shutil.copytree(task / "test" / name, tmp_path / name)
    if "other" in folders:
        # A second novel folder that sorts first, and that the model takes for class 1.
        shutil.copytree(task / "test" / "1", tmp_path / "0")
    answers, right = {}, []
    for row in bdkeras.predict(run, tmp_path).rows:
        folder = Path(row.path).parent.name
        answers.setdefault("novel" if folder in ("0", "other") else folder, []).append(row.label)
        right += [] if folder in ("0", "other") else [row.closest_class == folder]
    result = json.loads(invoke("evaluate", run, tmp_path, "--json").stdout)
    recalls = [labels.count(name) / len(labels) for name, labels in answers.items()]
    assert result["overall_accuracy"] == (pytest.approx(np.mean(recalls)) if right else None)
    assert result["inlier_accuracy"] == (np.mean(right) if right else None)
    assert result["novel_images"] == (10 if "other" in folders else 0)
    assert (result["auroc"] is None) == (len(folders) <= 2)
    assert ("n/a" in invoke("evaluate", run, tmp_path).stdout) == (len(folders) == 2)


def test_an_image_under_two_labels_is_named(run, task, tmp_path):
    image = task / "test" / "1" / "0.png"
    (tmp_path / "test.csv").write_text(f"path,label\n{image},1\n{image},2\n")
    with pytest.raises(bdkeras.Error, match=r"0\.png is labelled both '1' and '2'"):
        bdkeras.evaluate(run, tmp_path / "test.csv")
