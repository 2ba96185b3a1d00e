import numpy as np
import pytest

from bdkeras.evaluation.metrics import open_set_metrics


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
