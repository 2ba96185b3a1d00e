import csv
import shutil

import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from bdkeras.config.resolving import resolve
from bdkeras.runs.metrics_log import read_metrics
from helpers import TINIEST_FLAGS, TINY, finish, invoke, start, without, write_image


def test_the_run_folder(run):
    names = {"config.yaml", "run.json", "model.keras", "model.onnx", "samples.npy", "report.html", "metrics.jsonl"}
    assert {path.name for path in run.iterdir()} - {".lock"} == names | {
        "pool_predictions.csv",
        "pool_groups.csv",
        "pool_groups.npz",
        "labels_used.csv",
        "labels_used.npz",
        "examples.json",
        "training_summary.json",
        "image_keys.npy",
        "checkpoints",
        "tensorboard",
    }
    rows = read_metrics(run / "metrics.jsonl")
    assert [row["step"] for row in rows] == [10, 20, 30, 40, 50, 60]
    terms = [f"{group}_{term}" for group in ("balanced", "standard") for term in ("supervised", "consistency")]
    assert rows[-1]["loss"] == pytest.approx(sum(rows[-1][term] for term in terms))
    board = EventAccumulator(str(run / "tensorboard"), size_guidance={"tensors": 0}).Reload()
    for name in [*terms, "accepted"]:
        plotted = [float(tf.make_ndarray(event.tensor_proto)) for event in board.Tensors(name)]
        assert plotted == pytest.approx([row[name] for row in rows])


def test_config_yaml_is_a_recipe_for_the_same_run(run, task):
    given = TINY | {"steps": 60, "data.labeled": task / "labeled", "data.unlabeled": task / "unlabeled"}
    assert resolve(run / "config.yaml", {}) == resolve(None, given)


def test_untidy_input_from_several_places(task, tmp_path, tiny_backbone):
    labeled = shutil.copytree(task / "labeled", tmp_path / "labeled")
    (labeled / "1" / "broken.jpg").write_text("not a picture")
    write_image(tmp_path / "more" / "x.png", seed=5000)
    (tmp_path / "more" / "empty.png").touch()
    (tmp_path / "labels.csv").write_text("path,label\nmore/x.png,<b>new</b>\nmore/gone.png,2\n")
    command = (
        *("fit", "--labeled", labeled, "--labeled", tmp_path / "labels.csv", "--out", tmp_path / "run"),
        *("--unlabeled", task / "unlabeled", "--unlabeled", tmp_path / "more"),
        *("--method", "supervised", "--steps", 1, *TINIEST_FLAGS),
    )
    result = invoke(*command)
    assert result.exit_code == 0
    assert "1 (6), 2 (4), 10 (3), <b>new</b> (1)" in result.stdout
    assert "and 20 unlabelled" in result.stderr and "skipped 3 unreadable files" in result.stderr
    with (tmp_path / "run" / "skipped.csv").open() as file:
        skipped = [row["path"] for row in csv.DictReader(file)]
    assert len(skipped) == 3 and all(path in result.stderr for path in skipped)
    report = (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;new" in report and "<b>" not in report
    (labeled / "1" / "broken.jpg").unlink()
    assert "already finished" in invoke(*command).stderr


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--labeled {0}/nowhere", 2, "nowhere does not exist."),
        ("--labeled {0}/good --unlabeled {0}/nowhere", 2, "nowhere does not exist."),
        ("--labeled {0}/hollow/b", 1, "Found no labelled images in"),
        ("--labeled {0}/hollow", 1, "The class 'b' is empty"),
        ("--labeled {0}/twice", 1, "is labelled both 'a' and 'b'"),
        ("--labeled {0}/good --set train.learning_rat=1", 2, "did you mean 'train.learning_rate'?"),
        ("", 2, "pass --labeled"),
    ],
)
def test_bad_input_gets_one_line_before_tensorflow_loads(words, status, message, tmp_path):
    for seed, folder in enumerate(["good/a", "good/b", "hollow/a"]):
        write_image(tmp_path / folder / "0.png", seed=seed)
    for folder in ("twice/a", "twice/b"):
        write_image(tmp_path / folder / "0.png")
    (tmp_path / "hollow" / "b").mkdir()
    arguments = [word.format(tmp_path) for word in words.split()]
    result = finish(start("fit", *arguments, "--out", tmp_path / "run", before=without("tensorflow", "keras")))
    assert result.returncode == status
    assert message in result.stderr and result.stderr.count("\n") == 1
    assert not (tmp_path / "run").exists()
