"""A pretrained network as an encoder: RGB values 0 to 255 in, a few tokens out."""

from typing import Any

from bdkeras.backbones.base import normalized
from bdkeras.backbones.pretrained import Pretrained
from bdkeras.runtime import import_beside_keras, keras, layers
from bdscreen.errors import Error, first_line

# The names of the two halves of a classifier that has a pretrained backbone.
ENCODER, HEADS = "encoder", "heads"


def load_encoder(weights: Pretrained, image_size: int, grid: int) -> Any:
    """A frozen Keras model whose output is (N, 1 + grid², e): the whole image's token, then a grid of local ones."""
    keras_hub = import_beside_keras("keras_hub")
    try:
        shape = (image_size, image_size, 3)
        network = keras_hub.models.Backbone.from_preset(str(weights.folder), image_shape=shape, name="pretrained")
    except Exception as error:  # keras-hub raises many kinds.
        raise Error(f"The backbone in {weights.folder} cannot be loaded: {first_line(error)}.") from error
    network.trainable = False
    images = keras.Input(shape)
    inputs = normalized(images, weights.mean, weights.deviation)
    if weights.patch_size:
        tokens = layers.TokenGrid(grid, 1 + network.num_register_tokens)(network({"images": inputs}))
    else:
        tokens = layers.TokenGrid(grid)(network(inputs))
    return keras.Model(images, tokens, name=ENCODER)


def unfreeze(encoder: Any, blocks: int | str) -> None:
    """Make the last `blocks` trainable, or "all".

    Batch norm stays frozen, as small batches of strong views would spoil its statistics. So do DINOv2's
    embeddings: keras-hub resamples the positions when it saves, and trained ones would not load as they were.
    """
    network = encoder.get_layer("pretrained")
    if hasattr(network, "encoder"):
        groups = [[block] for block in network.encoder.layers]
        layers_to_judge = [network.embeddings, *network.encoder.layers, network.layernorm]
    else:
        by_block: dict[str, list[Any]] = {}
        for layer in network.layers:
            if layer.name.startswith("stack") and not isinstance(layer, keras.layers.BatchNormalization):
                by_block.setdefault("_".join(layer.name.split("_")[:2]), []).append(layer)
        groups, layers_to_judge = list(by_block.values()), network.layers
    trained = [layer for group in (groups if isinstance(blocks, str) else groups[-blocks:]) for layer in group]
    # A frozen parent hides its children's weights, so everything thaws before the rest is frozen again.
    network.trainable = True
    for layer in layers_to_judge:
        layer.trainable = layer in trained
