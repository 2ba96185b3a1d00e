"""A user's own file adds a method and a backbone to the commands."""

import re

import bdkeras
from forked import Forked
from helpers import TINY_FLAGS, UNCOLLECTED, finish, invoke, start
from places import DOCS

PAGE = (DOCS / "research" / "adding-a-method.md").read_text(encoding="utf-8")
BACKBONE = """
import keras
from bdkeras.backbones import Backbone, register_backbone

@keras.saving.register_keras_serializable("lab")
class Squared(keras.layers.Layer):
    def call(self, inputs):
        return inputs * inputs

register_backbone("lab-net", Backbone(lambda images, momentum: Squared()(keras.layers.Conv2D(8, 3)(images)), 8, 0.9))
"""


def test_a_method_and_a_backbone_from_plugins_train_and_export(task, tmp_path):
    (method := tmp_path / "my method.py").write_text(re.search("```python\n(.*?)```", PAGE, re.DOTALL)[1], "utf-8")
    (backbone := tmp_path / "lab.py").write_text(BACKBONE)
    run = tmp_path / "run"
    words = ["fit", "--labeled", task / "labeled", "--out", run, "--steps", 2, *TINY_FLAGS]
    words += ["--set", "augment.operations=0", "--method", "follower", "--backbone", "lab-net"]
    refused = invoke(*words)
    assert refused.exit_code == 2 and "--plugin" in refused.stderr

    result = finish(start(*words, "--plugin", method, "--plugin", backbone, before=UNCOLLECTED))
    assert result.returncode == 0, result.stderr
    provenance = bdkeras.info(run)["provenance"]
    assert (provenance["method"], provenance["backbone"]) == ("follower", "lab-net")

    refused = invoke("export", run, "--out", tmp_path / "again.onnx")
    assert refused.exit_code == 1 and "--plugin" in refused.stderr
    result = finish(Forked("export", run, "--out", tmp_path / "again.onnx", "--plugin", backbone))
    assert result.returncode == 0
