import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import bdkeras
from helpers import invoke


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
