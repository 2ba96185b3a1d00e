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


def family_of(encoder: Any) -> Family | None:
    """Return the family of an encoder, be it new or loaded from a run; None if that family is not registered."""
    return family_of_network(network_of(encoder))


def block_reader(encoder: Any) -> Any:
    """Return a Keras model from RGB values 0 to 255 to a list of every block's output. It shares the weights."""
    network = network_of(encoder)
    outputs = _family_with_blocks(encoder, "read").block_outputs(network)
    normalize = next(layer for layer in encoder.layers if isinstance(layer, keras.layers.Rescaling))
    images = keras.Input(encoder.input.shape[1:])
    return keras.Model(images, keras.Model(network.inputs[0], outputs)(normalize(images)))


def require_thawable(encoder: Any) -> None:
    """Raise an error if fine-tuning would have nothing to train in this encoder."""
    _family_with_blocks(encoder, "fine-tune")


def unfreeze(encoder: Any, blocks: int | str) -> None:
    """Make the encoder's last `blocks` trainable, or "all" of them."""
    network = network_of(encoder)
    family = _family_with_blocks(encoder, "fine-tune")
    chosen = family.blocks(network)
    if isinstance(blocks, int):
        chosen = chosen[-blocks:]
    trained = [layer for block in chosen for layer in block]
    # A frozen parent hides its children's weights, so everything thaws before the rest is frozen again.
    network.trainable = True
    for layer in family.parts(network):
        layer.trainable = layer in trained


def _family_with_blocks(encoder: Any, purpose: str) -> Family:
    network = network_of(encoder)
    family = family_of_network(network)
    if family is None:
        raise UsageError(f"No family of backbones has the keras_class '{type(network).__name__}'.")
    if not any(layer.weights for block in family.blocks(network) for layer in block):
        raise UsageError(f"The backbone, {family.title}, has no blocks to {purpose}.")
    return family
