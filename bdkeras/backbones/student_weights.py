"""The pretrained weights that the student starts from: timm's MobileNetV3-Large, from Hugging Face or a folder."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from bdkeras.backbones.family import CONFIG
from bdkeras.backbones.hub import HUB_PREFIX, HubModel
from bdkeras.backbones.weight_files import digest_of, weight_files
from bdscreen.common.errors import Error, UsageError

DEFAULT_NETWORK = "mobilenetv3-large"
SOURCE = "hf://timm/mobilenetv3_large_100.ra_in1k@96f46a1c52932f27492dff66c72378eb99b443a7"
LICENSE = "Apache 2.0; they were trained on ImageNet-1k, whose terms may also apply"
OFFLINE_ADVICE = "Copy the weights to a folder and pass --set student.network=FOLDER (see docs/using/backbones.md)."
BATCH_NORM_EPSILON = 1e-5
# The batch norm that follows each of a block's convolutions. The first block has no `conv_pw` in front.
NORMS = {"conv_stem": "bn1", "conv": "bn1", "conv_pw": "bn1", "conv_dw": "bn2", "conv_pwl": "bn3"}
FIRST_NORMS = {"blocks.0.0.conv_dw": "blocks.0.0.bn1", "blocks.0.0.conv_pw": "blocks.0.0.bn2"}


class Convolution(NamedTuple):
    """A kernel as Keras has it, and the gain and the bias of each output channel."""

    kernel: np.ndarray
    gain: np.ndarray
    bias: np.ndarray


@dataclass(frozen=True)
class StudentWeights:
    """A network's convolutions by name, its input's normalisation, and a hash of the files that they came from."""

    convolutions: dict[str, Convolution]
    mean: list[float]
    deviation: list[float]
    digest: str

    def as_arrays(self) -> dict[str, np.ndarray]:
        """Return the convolutions' values, each under a name of its own."""
        return {
            f"{name}/{part}": values
            for name, each in self.convolutions.items()
            for part, values in each._asdict().items()
        }

    def with_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        """Return the weights with the values that another's `as_arrays` gave."""
        parts = Convolution._fields
        changed = {name: Convolution(*(arrays[f"{name}/{part}"] for part in parts)) for name in self.convolutions}
        return replace(self, convolutions=changed)


def find_student_weights(name: str) -> StudentWeights:
    """Return the weights that `student.network` names, downloading them if need be."""
    source = SOURCE if name == DEFAULT_NETWORK else name
    folder = HubModel.named(source, OFFLINE_ADVICE).downloaded() if source.startswith(HUB_PREFIX) else Path(source)
    if not (folder / CONFIG).is_file():
        raise UsageError(f"student.network is '{name}', which is neither an hf:// name nor a folder with {CONFIG}.")
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        if not config.get("architecture", "").startswith("mobilenetv3_large_100"):
            raise UsageError(f"student.network must be timm's mobilenetv3_large_100, and '{name}' is not.")
        files, stated = weight_files(folder), config["pretrained_cfg"]
        stored = {key: values for file in files for key, values in load_file(file).items()}
        names = [key.removesuffix(".weight") for key, values in sorted(stored.items()) if values.ndim == 4]
        convolutions = {each: _folded(stored, each) for each in names if each != "conv_head"}
        return StudentWeights(convolutions, stated["mean"], stated["std"], digest_of(files, stated))
    except (ValueError, KeyError, AttributeError, SafetensorError) as error:
        raise Error(f"The student's weights in {folder} are damaged.") from error


def _folded(stored: dict[str, np.ndarray], name: str) -> Convolution:
    """Return a convolution together with the batch norm that follows it, if one does."""
    block, dot, own = name.rpartition(".")
    kernel = stored[f"{name}.weight"].astype(np.float32).transpose((2, 3, 0, 1) if own == "conv_dw" else (2, 3, 1, 0))
    if own not in NORMS:
        bias = stored[f"{name}.bias"].astype(np.float32)
        return Convolution(kernel, np.ones_like(bias), bias)
    norm = FIRST_NORMS.get(name, f"{block}{dot}{NORMS[own]}")
    weight, bias, mean, variance = (
        stored[f"{norm}.{part}"].astype(np.float32) for part in ("weight", "bias", "running_mean", "running_var")
    )
    gain = weight / np.sqrt(variance + BATCH_NORM_EPSILON)
    return Convolution(kernel, gain, bias - mean * gain)
