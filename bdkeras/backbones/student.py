"""The student's network as Keras models: the encoder that is exported, and the parts of it that teaching needs."""

from dataclasses import replace

import keras
import numpy as np

from bdkeras import layers
from bdkeras.backbones.base import normalized
from bdkeras.backbones.encoder import ENCODER
from bdkeras.backbones.family import NETWORK
from bdkeras.backbones.student_weights import Convolution, StudentWeights
from bdkeras.layers.mobilenet import LAST, is_depthwise
from bdkeras.runtime import Tensor, Tensors

TOKEN_WIDTH = 256


def read_images(weights: StudentWeights, images: Tensor, thawed_from: int | None = None) -> Tensors:
    """Take RGB values 0 to 255 through a new copy of the network, to its `features` and the maps of a `Reading`."""
    shapes = {name: each.kernel.shape for name, each in weights.convolutions.items()}
    network = layers.MobileNet(shapes, thawed_from, name=NETWORK)
    for name, convolution in weights.convolutions.items():
        for variable, values in zip(network.weights_of(name), convolution, strict=True):
            variable.assign(values)
    outputs = network(normalized(images, weights.mean, weights.deviation))
    return outputs | {"features": layers.SignedRoot()(outputs["means"])}


def as_trained(weights: StudentWeights, network: layers.MobileNet) -> StudentWeights:
    """Return the weights as a copy of the network has them now."""
    trained = {name: Convolution(*(each.numpy() for each in network.weights_of(name))) for name in weights.convolutions}
    return replace(weights, convolutions=trained)


def feature_widths(weights: StudentWeights) -> list[int]:
    """Return how many of the `features` each block gives, in their order."""
    blocks = [name for name in sorted(weights.convolutions) if is_depthwise(name)][1:]
    return [len(weights.convolutions[name].bias) for name in (*blocks, LAST)]


def feature_model(weights: StudentWeights, image_size: int) -> keras.Model:
    """Return the model from images to their features, (N, d)."""
    images = keras.Input((image_size, image_size, 3), dtype="uint8")
    return keras.Model(images, read_images(weights, images)["features"])


def student_encoder(
    weights: StudentWeights, kernel: np.ndarray, bias: np.ndarray, image_size: int, grid: int, with_patches: bool
) -> keras.Model:
    """Return the encoder whose first token is features @ kernel + bias. A grid follows, and then any patches."""
    images = keras.Input((image_size, image_size, 3))
    outputs = read_images(weights, images)
    to_tokens = layers.StudentTokens(TOKEN_WIDTH)
    tokens = to_tokens(outputs["features"], layers.TokenGrid(grid)(outputs["coarse"]))
    to_tokens.set_weights([kernel, bias])
    if with_patches:
        patches = layers.MapPatches()([tokens, outputs["fine"], outputs["middle"]])
        tokens = keras.layers.Concatenate(axis=1)([tokens, patches])
    return keras.Model(images, tokens, name=ENCODER)
