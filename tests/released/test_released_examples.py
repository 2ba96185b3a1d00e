"""The Python examples in the docs of the release 1ec7158, run as they were written, on tiny data and for few steps."""

import re
import shutil
from functools import partial
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import bdkeras
from bdkeras import backbones
from bdkeras.methods import METHODS
from bdkeras.models import BDMatch, paired
from jobs import job_on
from places import DOCS
from releases import stored, work_in_a_copy

EXAMPLES = stored("1ec7158", "examples")
RED, NOVEL = "task/test/1/0.png", "task/test/other/0.png"

pytestmark = pytest.mark.usefixtures("tiny_backbone")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    work_in_a_copy("1ec7158", tmp_path, monkeypatch)
    shutil.copy("frozen/model.onnx", "model.onnx")


def run(code, **names):
    """Return the names that the code defines. Each count of steps is cut to a two-hundredth."""
    if f"```python\n{code}```" in (DOCS / "keras" / "model.md").read_text(encoding="utf-8"):
        pytest.skip("Today's page has the same example, which tests/models/ runs in full.")
    code = re.sub(r"(steps\w*)=(\d+)", lambda match: f"{match[1]}={int(match[2]) // 200}", code)
    exec(code, names := names | {"__name__": "example", "keras": keras, "layers": keras.layers})
    return names


def streams(x, classes):
    labeled = tf.data.Dataset.from_tensor_slices((x, np.arange(len(x)) % classes))
    return {"labeled": labeled.batch(6), "pool": tf.data.Dataset.from_tensor_slices(x).batch(6)}


def test_screening_with_the_app():
    shutil.copytree("task/test", "photos")
    names = run(EXAMPLES["app/README.md"][0], frame=np.array(Image.open(RED)))
    assert {Path(path).parent.name for path in names["flagged"]} == {"other"} and names["row"].label == "1"


def test_screening_images_in_memory(capsys):
    Image.open(RED).save("photo.heic", "PNG")
    run(EXAMPLES["docs/deploying/python.md"][0], upload_bytes=Path(NOVEL).read_bytes(), frame=Image.open(RED))
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["1", "novel", "1"]


def test_the_functions(monkeypatch, capsys):
    for source, name in (("labeled", "labeled"), ("unlabeled", "pool"), ("test", "test"), ("test", "new-images")):
        shutil.copytree(f"task/{source}", name)
    monkeypatch.setattr(bdkeras, "fit", partial(bdkeras.fit, backbone="tiny", method="supervised", steps=2))
    names = run(EXAMPLES["docs/using/commands.md"][0])
    assert float(capsys.readouterr().out) == bdkeras.evaluate("run", "test")["overall_accuracy"]
    assert len(names["flagged"]) == bdkeras.predict("run", "test").novel


def test_the_keras_model_on_images():
    images = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 1), np.uint8)
    given = {"strategy": tf.distribute.get_strategy(), "validation": (images, np.arange(12) % 6), "callbacks": []}
    names = run(EXAMPLES["docs/keras/model.md"][0], images=images, **given, **streams(images, 6))
    assert names["model"].steps_taken == 4 and names["classes"].shape == names["is_novel"].shape == (12,)
    assert bdkeras.info("model.onnx")["class_names"][-1] == "five"


@pytest.mark.parametrize(
    ("code", "x", "classes"),
    [
        (EXAMPLES["README.md"][0].replace("[...]", "[]"), np.ones((6, 8, 8, 3), np.uint8), 6),
        (EXAMPLES["docs/keras/model.md"][1], np.arange(30, dtype=np.int32).reshape(6, 5), 3),
        (EXAMPLES["docs/keras/model.md"][2], np.eye(6, 13, dtype=np.float32), 2),
    ],
    ids=["readme", "text", "table"],
)
def test_the_keras_model_trains(code, x, classes):
    backbone = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Conv2D(8, 3)])
    model = run(code, BDMatch=BDMatch, paired=paired, backbone=backbone, **streams(x, classes))["model"]
    assert model.steps_taken >= 1 and np.isfinite(model.history.history["loss"]).all()


def test_the_methods(monkeypatch):
    for name in ("follower", "balanced-follower"):  # So that they are taken out again afterwards.
        monkeypatch.setitem(METHODS, name, None)
        del METHODS[name]
    run("\n".join(EXAMPLES["docs/research/adding-a-method.md"]))
    job = job_on(1, method="balanced-follower", backbone="tiny")
    logs = next(iter(job.run()))
    assert np.isfinite(logs["consistency"]) and 0 <= logs["accepted"] <= 1


def test_the_backbones(monkeypatch):
    monkeypatch.setattr(backbones, "register_backbone", (registered := {}).__setitem__)
    run(EXAMPLES["docs/using/backbones.md"][0])
    assert registered["three-layers"].build(64, 0.9).output["grid"].shape == (None, 8, 8, 128)
    assert isinstance(registered["densenet"], backbones.Family)
    assert registered["densenet"].recognizes_config({"architecture": "densenet121"})
