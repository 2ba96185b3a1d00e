"""Reading the weights that a student starts from."""

import json

import numpy as np
import pytest

from bdkeras import Error
from bdkeras.backbones.hub import HubModel
from bdkeras.backbones.student import feature_model, feature_widths
from bdkeras.backbones.student_weights import DEFAULT_NETWORK, SOURCE, find_student_weights
from tiny_mobilenet import write_tiny_mobilenet


def test_a_folder_that_is_missing_of_another_network_or_damaged_is_named(tmp_path):
    with pytest.raises(Error, match="neither an hf:// name nor a folder"):
        find_student_weights(str(tmp_path / "none"))
    write_tiny_mobilenet(tmp_path)
    weights, config = tmp_path / "model.safetensors", tmp_path / "config.json"
    weights.write_bytes(weights.read_bytes()[:-10])
    with pytest.raises(Error, match=r"weights in .* are damaged"):
        find_student_weights(str(tmp_path))
    config.write_text(json.dumps({"architecture": "resnet18"}))
    with pytest.raises(Error, match="must be timm's mobilenetv3_large_100"):
        find_student_weights(str(tmp_path))


@pytest.mark.skipif(not HubModel.named(SOURCE).cached(), reason="needs the student's weights in Hugging Face's cache")
def test_the_network_gives_what_timm_s_does():
    """The values are the first means of timm 1.0's `forward_features` for this image, with the same weights."""
    weights = find_student_weights(DEFAULT_NETWORK)
    image = (np.arange(64 * 64 * 3) * 7 % 251).astype(np.uint8).reshape(1, 64, 64, 3)
    features = np.asarray(feature_model(weights, 64)(image))[0]
    assert sum(feature_widths(weights)) == len(features) == 5960
    means = np.array([-0.19822, -0.33375, 1.89474, 0.0, 1.04466, 0.00675])
    np.testing.assert_allclose(features[-960:][:6], means / np.sqrt(np.abs(means) + 0.01), atol=1e-3)
