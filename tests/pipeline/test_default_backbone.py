"""`fit` with no flags, and so with the real DINOv2, on some of scikit-learn's handwritten digits."""

import huggingface_hub
import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

import bdkeras
from bdkeras.backbones.families.dinov2 import DinoV2

REPOSITORY, COMMIT = DinoV2.aliases["dinov2-small"].removeprefix("hf://").split("@")
KNOWN, NOVEL = (0, 3, 4), (2, 7)
IMAGES_OF_A_DIGIT = {"labeled": 7, "unlabeled": 12, "test": 10}

pytestmark = pytest.mark.skipif(
    not isinstance(huggingface_hub.try_to_load_from_cache(REPOSITORY, "model.safetensors", revision=COMMIT), str),
    reason="needs the default backbone, which any `bdkeras fit` downloads",
)


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("digits"), load_digits()
    for digit in KNOWN + NOVEL:
        images = iter(np.random.default_rng(0).permutation(data.images[data.target == digit]))
        for part, count in IMAGES_OF_A_DIGIT.items():
            if part != "labeled" or digit in KNOWN:
                (home := folder / part / str(digit)).mkdir(parents=True)
                for number in range(count):
                    Image.fromarray((next(images) * 255 / 16).astype(np.uint8)).save(home / f"{number}.png")
    return folder


def test_the_default_tells_the_known_digits_apart_and_flags_the_others(digits, tmp_path):
    run = bdkeras.fit(labeled=digits / "labeled", unlabeled=digits / "unlabeled", out=tmp_path / "run")
    assert run["provenance"]["backbone"] == "dinov2-small" and run["calibration"]["source"] == "cross-validation"

    figures = bdkeras.evaluate(tmp_path / "run", digits / "test")
    assert figures["inlier_accuracy"] >= 0.85 and figures["auroc"] >= 0.9
    assert figures["false_flag_rate"] <= 0.2 and figures["novel_recall"] >= 0.4
