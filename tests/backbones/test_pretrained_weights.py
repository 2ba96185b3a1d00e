"""Finding pretrained weights, and loading them as an encoder."""

import json
import shutil

import huggingface_hub
import numpy as np
import pytest

import bdkeras
from bdkeras.backbones.encoder import load_encoder, unfreeze
from bdkeras.backbones.family import network_of
from bdkeras.backbones.pretrained import find_weights
from helpers import finish, start
from tiny_dinov2 import DEVIATION, MEAN, SIZE, shard, write_tiny_dinov2

IMAGES = np.random.default_rng(0).integers(0, 256, (7, SIZE, SIZE, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return write_tiny_dinov2(tmp_path_factory.mktemp("tiny"))


def test_the_encoder_uses_the_backbone_s_own_preprocessing(backbone):
    encoder = load_encoder(find_weights(str(backbone), SIZE), SIZE, 2)
    tokens = network_of(encoder)({"images": np.float32((IMAGES / 255 - MEAN) / DEVIATION)}).numpy()
    cells = tokens[:, 1:].reshape(7, 2, 2, 2, 2, -1).mean(axis=(2, 4)).reshape(7, 4, -1)
    np.testing.assert_allclose(encoder(IMAGES)[:, :5], np.concatenate([tokens[:, :1], cells], axis=1), atol=1e-4)


def test_shards_give_the_tokens_of_one_file(backbone, tmp_path):
    weights = [find_weights(str(folder), SIZE) for folder in (backbone, shard(write_tiny_dinov2(tmp_path)))]
    np.testing.assert_array_equal(*(load_encoder(each, SIZE, 2)(IMAGES) for each in weights))


def test_every_shard_counts_and_must_be_there(tmp_path):
    digests = {find_weights(str(shard(write_tiny_dinov2(tmp_path))), SIZE).digest}
    for file in sorted(tmp_path.glob("model-*")):
        file.write_bytes(file.read_bytes()[:-4] + b"else")
        digests.add(find_weights(str(tmp_path), SIZE).digest)
    assert len(digests) == 3
    file.unlink()
    with pytest.raises(bdkeras.UsageError, match=r"lacks model-00002-of-00002\.safetensors"):
        find_weights(str(tmp_path), SIZE)


@pytest.mark.parametrize("index", ["{", "[]", '{"weight_map": {}}', '{"weight_map": {"a": "../b.safetensors"}}'])
def test_a_damaged_index_is_named(index, tmp_path):
    (write_tiny_dinov2(tmp_path) / "model.safetensors.index.json").write_text(index)
    with pytest.raises(bdkeras.Error, match=r"index\.json is damaged"):
        find_weights(str(tmp_path), SIZE)


def test_with_no_network_the_error_names_both_ways_on(task, tmp_path):
    offline = f"import os; os.environ.update(HF_HUB_OFFLINE='1', HF_HOME={str(tmp_path)!r})"
    result = finish(start("fit", "--labeled", task / "labeled", "--out", tmp_path / "run", before=offline))
    assert result.returncode == 1
    assert "--backbone FOLDER" in result.stderr and "from scratch" in result.stderr


def test_unusable_backbones_are_refused(backbone, tmp_path):
    with pytest.raises(bdkeras.UsageError, match="multiple of 4"):
        find_weights(str(backbone), 18)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(bdkeras.UsageError, match="not a supported backbone"):
        find_weights(str(tmp_path), 224)


def test_a_backbone_too_large_to_export_is_refused_before_training(backbone, tmp_path):
    shutil.copy(backbone / "config.json", tmp_path)
    count = 1_136_000_000  # As in dinov2-giant. The file is sparse.
    header = json.dumps({"weights": {"dtype": "I8", "shape": [count], "data_offsets": [0, count]}}).encode()
    with (tmp_path / "model.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(8 + len(header) + count)
    with pytest.raises(bdkeras.UsageError, match=r"4\.5 GB of weights.*holds 2 GB at most"):
        find_weights(str(tmp_path), SIZE)


@pytest.mark.skipif(
    not isinstance(huggingface_hub.try_to_load_from_cache("timm/resnet18.a1_in1k", "model.safetensors"), str),
    reason="needs `hf download timm/resnet18.a1_in1k config.json model.safetensors`",
)
def test_a_timm_resnet_encodes_and_thaws_block_by_block():
    encoder = load_encoder(find_weights("hf://timm/resnet18.a1_in1k", 64), 64, 2)
    tokens = encoder(np.tile(IMAGES, (1, 4, 4, 1))).numpy()
    assert tokens.shape == (7, 9, 512) and not encoder.trainable_weights
    np.testing.assert_allclose(tokens[:, 0], tokens[:, 1:5].mean(axis=1), atol=1e-5)
    unfreeze(encoder, 1)
    assert [tuple(weight.shape) for weight in encoder.trainable_weights] == [(3, 3, 512, 512)] * 2
