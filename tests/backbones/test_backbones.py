"""The names of backbones, and backbones from a user's own file."""

import json
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import huggingface_hub
import keras
import numpy as np
import pytest
import yaml
from huggingface_hub.errors import GatedRepoError

import bdkeras
from bdkeras import backbones
from bdkeras.backbones import (
    Backbone,
    HubFamily,
    absolute_name,
    find_backbone,
    name_without_path,
    register_backbone,
    registry,
)
from bdkeras.backbones.encoder import load_encoder, unfreeze
from bdkeras.backbones.pretrained import find_weights
from bdkeras.config.resolving import resolve
from bdkeras.exporting.onnx_format import encoder_graph
from bdkeras.runs.folder import Record, RunFolder
from bdscreen.model.sessions import open_session
from places import DOCS, RELEASE
from tiny_dinov2 import SIZE, write_tiny_dinov2

ONE_CONVOLUTION = Backbone(lambda images, momentum: keras.layers.Conv2D(8, 3)(images), 8, 0.9)


@pytest.fixture(autouse=True)
def in_isolation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(backbones, "BUILT_IN", dict(backbones.BUILT_IN))
    monkeypatch.setattr(backbones, "_names_of_users", set())
    monkeypatch.setattr(registry, "ADDED", {})


def folder_with(name, config):
    Path(name).mkdir(parents=True)
    Path(name, "config.json").write_text(json.dumps(config))
    Path(name, "model.safetensors").touch()
    return name


def test_checking_settings_imports_no_heavy_library():
    program = (
        "import sys; from bdkeras.config.resolving import resolve; "
        "assert resolve(None, {}).pretrained and not resolve('cpu', {}).pretrained; "
        "print(*{'keras', 'keras_hub', 'tensorflow', 'onnx'} & set(sys.modules))"
    )
    root = Path(bdkeras.__file__).parents[1]
    assert subprocess.check_output([sys.executable, "-c", program], text=True, cwd=root).split() == []


def test_the_digest_that_keys_the_feature_cache_is_the_released_one():
    released = json.loads((RELEASE / "frozen" / "run.json").read_text())["metadata"]
    digest = find_weights(str(RELEASE / "backbone"), released["image_size"]).digest
    assert digest == released["provenance"]["backbone_digest"]


@pytest.mark.parametrize("name", ["resnet18", "wrn-28-2", "dinov2-small"])
def test_a_built_in_name_comes_before_a_folder(name):
    folder_with(name, {"model_type": "dinov2"})
    Path("recipe.yaml").write_text(f"backbone: {name}")
    for settings in (resolve(None, {"backbone": name}), resolve(Path("recipe.yaml").absolute(), {})):
        assert (settings.backbone, settings.pretrained) == (name, name == "dinov2-small")
    assert absolute_name(name) == name_without_path(name) == name


def test_a_folder_with_a_built_in_name_is_given_as_a_path():
    folder_with("resnet18", {"architecture": "resnet18"})
    Path("recipe.yaml").write_text("backbone: ./resnet18")
    for settings in (resolve(None, {"backbone": "./resnet18"}), resolve("recipe.yaml", {})):
        assert settings.pretrained_weights().path == Path.cwd() / "resnet18"
        assert absolute_name(settings.backbone) == str(Path.cwd() / "resnet18")


def test_a_run_folder_named_after_its_backbone_has_a_config_that_loads():
    run = RunFolder("dinov2-small")
    with run.claimed():
        run.start(Record(request={}, data_fingerprint="", steps=1), resolve(None, {}))
    assert yaml.safe_load(run.config.read_text())["backbone"] == resolve(run.config, {}).backbone == "dinov2-small"


def test_paths_are_whole_in_a_config_and_absent_from_a_model_file():
    folder_with("private/weights", {})
    assert absolute_name("private/weights") == str(Path.cwd() / "private" / "weights")
    assert absolute_name("keras-cv:net.json") == f"keras-cv:{Path.cwd() / 'net.json'}"
    names = ("private/weights", "keras-cv:private/net.json", "hf://timm/resnet18.a1_in1k")
    assert [name_without_path(name) for name in names] == ["weights", "keras-cv:net.json", names[2]]


def test_a_gated_download_says_how_to_get_access(monkeypatch):
    gated = GatedRepoError("no", response=Mock(headers={}))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", Mock(side_effect=gated))
    with pytest.raises(bdkeras.Error, match=r"someone/closed is gated.*hf auth login"):
        find_weights("hf://someone/closed", 224)


def test_a_user_s_backbone_trains_from_scratch():
    register_backbone("mine", ONE_CONVOLUTION)
    settings = resolve(None, {"backbone": "mine"})
    assert (settings.pretrained, settings.image_size) == (False, 8)
    assert backbones.find_backbone("mine").build(8, 0.9).output["grid"].shape == (None, 6, 6, 8)
    register_backbone("mine", Backbone(ONE_CONVOLUTION.layers, 12, 0.9))
    assert resolve(None, {"backbone": "mine"}).image_size == 12


def test_the_documented_plugin_registers_both_kinds():
    page = (DOCS / "developing" / "adding-a-backbone.md").read_text(encoding="utf-8")
    exec(page.split("```python")[1].split("```")[0], {})
    assert backbones.find_backbone("three-layers").build(64, 0.9).output["grid"].shape == (None, 8, 8, 128)
    weights = find_weights(folder_with("weights", {"architecture": "densenet121"}), 224)
    assert weights.family.title == "one of timm's DenseNets"


class Averages(HubFamily):
    """A user's family with no blocks."""

    title = "an average"
    keras_class = "AveragePooling2D"

    def recognizes_config(self, config):
        return config.get("architecture") == "resnet-of-averages"

    def load(self, weights, image_size, grid):
        return keras.layers.AveragePooling2D(2, name="pretrained")


def test_a_user_s_family_comes_first_and_encodes():
    register_backbone("averages", Averages())
    settings = resolve(None, {"backbone": folder_with("weights", {"architecture": "resnet-of-averages"})})
    tokens = load_encoder(settings.pretrained_weights(), 4, 2)(np.full((1, 4, 4, 3), 255))
    white = (1 - np.array([0.485, 0.456, 0.406])) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(tokens, np.tile(white, (1, 5, 1)), rtol=1e-5)


def test_a_tensor_that_a_layer_holds_becomes_a_constant_of_its_graph():
    table = keras.ops.arange(300, dtype="float32")
    network = keras.layers.Lambda(lambda x: keras.ops.reshape(x, (-1, 3, 1)) * table, (3, 300), name="pretrained")
    images = keras.Input((1, 1, 3))
    session = open_session(encoder_graph(keras.Model(images, network(images))).SerializeToString())
    (tokens,) = session.run(None, {"image": np.uint8([[[[1, 2, 3]]]])})
    np.testing.assert_array_equal(tokens[0], np.outer([1, 2, 3], range(300)))


def test_finetuning_a_family_with_no_blocks_is_refused_before_any_encoding(task):
    register_backbone("averages", Averages())
    backbone = folder_with("weights", {"architecture": "resnet-of-averages"})
    cached = bdkeras.cache()["bytes"]
    with pytest.raises(bdkeras.UsageError, match="nothing to thaw: weights is an average"):
        bdkeras.fit(out="run", labeled=task / "labeled", backbone=backbone, finetune=True)
    assert not Path("run").exists() and bdkeras.cache()["bytes"] == cached


def test_a_network_that_turns_out_to_have_no_blocks_cannot_be_thawed(tmp_path):
    config = json.loads((write_tiny_dinov2(tmp_path) / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 0}))
    with pytest.raises(bdkeras.UsageError, match="no blocks to fine-tune"):
        unfreeze(load_encoder(find_weights(str(tmp_path), SIZE), SIZE, 2), 1)


@pytest.mark.parametrize(
    ("name", "backbone", "message"),
    [
        ("resnet18", ONE_CONVOLUTION, "built in"),
        ("wrn-28-2", ONE_CONVOLUTION, "built in"),
        ("dinov2-small", ONE_CONVOLUTION, "built in"),
        ("dinov2", Averages(), "built in"),
        ("mine", Averages, "an instance of"),
        ("mine", type("Twin", (Averages,), {"keras_class": "DINOV2Backbone"})(), "could not be told apart"),
    ],
)
def test_a_bad_registration_is_refused(name, backbone, message):
    with pytest.raises(bdkeras.UsageError, match=message):
        register_backbone(name, backbone)


@pytest.mark.parametrize(
    ("name", "size", "grid", "millions"), [("wrn-28-2", 32, (8, 8, 128), 1.47), ("resnet18", 224, (7, 7, 512), 11.18)]
)
def test_backbones_have_their_published_size(name, size, grid, millions):
    model = find_backbone(name).build(size, 0.9)
    assert model.output["grid"].shape[1:] == grid
    assert round(sum(np.prod(weight.shape) for weight in model.trainable_weights) / 1e6, 2) == millions
