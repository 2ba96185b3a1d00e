"""A pretrained network as an encoder: RGB values 0 to 255 in, a few tokens out."""

from typing import Any

from bdkeras.backbones.family import Family, Pretrained, network_of
from bdkeras.backbones.registry import family_of_network
from bdkeras.runtime import keras
from bdscreen.common.errors import UsageError

# The names of the two halves of a classifier that has a pretrained backbone.
ENCODER, HEADS = "encoder", "heads"


def load_encoder(weights: Pretrained, image_size: int, grid: int) -> Any:
    """Return a frozen Keras model whose output is tokens, (N, T, e).

    They are the whole image's, then grid² local ones, and then two for each earlier block that the family reads.
    """
    family = weights.family
    network = family.load(weights, image_size, grid)
    network.trainable = False
    images = keras.Input((image_size, image_size, 3))
    return keras.Model(images, family.encode_with_earlier_blocks(network, weights, images, grid), name=ENCODER)


def with_patches(encoder: Any, weights: Pretrained, grid: int) -> Any:
    """Return an encoder of the same network whose tokens are followed by its patches, or None if it has none."""
    images = keras.Input(encoder.input.shape[1:])
    tokens = weights.family.encode_with_patches(network_of(encoder), weights, images, grid)
    return None if tokens is None else keras.Model(images, tokens, name=ENCODER)


def family_of(encoder: Any) -> Family | None:
    """Return the family of an encoder, be it new or loaded from a run; None if that family is not registered."""
    return family_of_network(network_of(encoder))


def unfreeze(encoder: Any, blocks: int | str) -> None:
    """Make the encoder's last `blocks` trainable, or "all" of them."""
    network = network_of(encoder)
    family = require_thawable(encoder)
    chosen = family.blocks(network)
    if isinstance(blocks, int):
        chosen = chosen[-blocks:]
    trained = [layer for block in chosen for layer in block]
    # A frozen parent hides its children's weights, so everything thaws before the rest is frozen again.
    network.trainable = True
    for layer in family.parts(network):
        layer.trainable = layer in trained


def require_thawable(encoder: Any) -> Family:
    """Return the encoder's family, or raise an error if fine-tuning would have nothing to train in it."""
    network = network_of(encoder)
    family = family_of_network(network)
    if family is None:
        raise UsageError(f"No family of backbones has the keras_class '{type(network).__name__}'.")
    if not any(layer.weights for block in family.blocks(network) for layer in block):
        raise UsageError(f"The backbone, {family.title}, has no blocks to fine-tune.")
    return family
