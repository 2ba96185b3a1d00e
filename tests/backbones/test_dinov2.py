"""A DINOv2 as transformers saves it, with `apply_layernorm` on."""

import hashlib
import json

import keras
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import bdkeras
from bdkeras.backbones.encoder import load_encoder
from bdkeras.backbones.families.dinov2 import DinoV2
from bdkeras.backbones.pretrained import find_weights
from bdkeras.exporting.onnx_format import encoder_graph
from bdscreen.model.sessions import open_session
from tiny_dinov2 import DEVIATION, MEAN, SIZE, WIDTH, write_tiny_dinov2

IMAGES = np.random.default_rng(0).integers(0, 256, (3, SIZE, SIZE, 3), dtype=np.uint8)


def written(folder, **config):
    """Its last layer norm has uneven scales, as a trained one has. Even ones would cancel in the blocks' summaries."""
    folder.mkdir()
    file = write_tiny_dinov2(folder, **config) / "model.safetensors"
    save_file(load_file(file) | {"layernorm.weight": np.linspace(0.2, 3, WIDTH, dtype="float32")}, file)
    return str(folder)


def encoder_of(folder):
    return load_encoder(find_weights(folder, SIZE), SIZE, 2)


def exported_tokens(encoder):
    return open_session(encoder_graph(encoder).SerializeToString()).run(None, {"image": IMAGES})[0]


def load_with_the_norm(patch):
    """Load as the runs and the cached features that have the norm on every block were made."""
    patch.setattr(DinoV2, "load_options", {})
    patch.setattr(DinoV2, "config_in_effect", lambda _, config: config, raising=False)


def test_the_same_weights_give_the_same_tokens_in_keras_and_in_onnx(tmp_path):
    expected = encoder_of(written(tmp_path / "plain"))(IMAGES)
    encoder = encoder_of(written(tmp_path / "saved", apply_layernorm=True))
    np.testing.assert_array_equal(encoder(IMAGES), expected)
    np.testing.assert_allclose(exported_tokens(encoder), expected, atol=1e-4)


@pytest.mark.parametrize("applied", [True, False])
def test_only_features_that_had_the_norm_lose_their_key_in_the_cache(applied, tmp_path):
    folder = tmp_path / "saved"
    digest = find_weights(written(folder, apply_layernorm=applied), SIZE).digest
    described = json.dumps([json.loads((folder / "config.json").read_text()), MEAN, DEVIATION], sort_keys=True)
    released = hashlib.sha256((folder / "model.safetensors").read_bytes() + described.encode()).hexdigest()[:16]
    assert (digest != released) == applied


def test_an_encoder_that_was_stored_with_the_norm_keeps_it_and_exports(tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        load_with_the_norm(patch)
        encoder = encoder_of(written(tmp_path / "saved", apply_layernorm=True))
    encoder.save(tmp_path / "encoder.keras")
    stored = keras.saving.load_model(tmp_path / "encoder.keras")
    np.testing.assert_allclose(exported_tokens(stored), encoder(IMAGES), atol=1e-4)


def test_a_run_that_was_stopped_on_other_features_trains_its_heads_again(task, tmp_path, monkeypatch, capsys):
    def stop(*_):
        raise KeyboardInterrupt

    def fit():
        settings = {"data.image_size": SIZE, "frozen.grid": 2, "novelty.folds": None}
        with pytest.raises(KeyboardInterrupt):
            bdkeras.fit(out=tmp_path / "run", labeled=task / "labeled", backbone=backbone, steps=2, settings=settings)
        return " ".join(capsys.readouterr().err.split())

    backbone = written(tmp_path / "saved", apply_layernorm=True)
    monkeypatch.setattr("bdkeras.pipeline.frozen.frozen_result", stop)
    with pytest.MonkeyPatch.context() as patch:
        load_with_the_norm(patch)
        fit()
    said = fit()
    assert "so training starts again from step 0" in said and "Resuming" not in said
