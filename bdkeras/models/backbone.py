"""Reading any Keras backbone as the heads need it: by position, and pooled."""

from typing import Any

import keras
from keras import ops

from bdkeras.networks.building import BACKBONE
from bdkeras.runtime import Tensor, Tensors
from bdscreen.common.errors import UsageError

# The names under which keras-hub's text backbones take their mask and give their tokens.
PADDING_MASK = "padding_mask"
SEQUENCE_OUTPUT = "sequence_output"


class BackboneFeatures(keras.layers.Layer):
    """Runs a backbone, and returns the fields of `methods.base.Features` in float32."""

    def __init__(self, backbone: keras.Layer) -> None:
        super().__init__(name=BACKBONE, dtype="float32", autocast=False)
        self.backbone = backbone
        self.pooling = Pooling(dtype="float32")

    def build(self, input_shape: Any) -> None:
        """Do nothing: the backbone has been built, and the pooling has no weights."""

    def call(self, inputs: Any, training: bool = False) -> Tensors:
        output = one_tensor(self.backbone(inputs, training=training))
        if isinstance(inputs, dict) and PADDING_MASK in inputs:
            return self.pooling(output, mask=inputs[PADDING_MASK])
        return self.pooling(output)  # Keras passes on any mask that the backbone's layers made.


class Pooling(keras.layers.Layer):
    """Takes a vector (N, e), tokens (N, T, e) or a feature map (N, h, w, e), and adds its mean over the positions."""

    def call(self, features: Tensor, mask: Tensor | None = None) -> Tensors:
        if len(features.shape) == 2:
            return {"pooled": features}
        if len(features.shape) == 4:
            return {"grid": features, "pooled": ops.mean(features, axis=(1, 2))}
        is_token = ops.ones_like(features[:, :, 0]) if mask is None else ops.cast(mask, features.dtype)
        tokens = features * is_token[:, :, None]
        pooled = ops.sum(tokens, axis=1) / ops.maximum(ops.sum(is_token, axis=1, keepdims=True), 1.0)
        return {"grid": tokens, "pooled": pooled, "mask": is_token > 0}

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> None:
        """End Keras's own passing of the mask, which from here on is an output."""


def declared_inputs(backbone: keras.Layer) -> Any:
    """Return the backbone's symbolic inputs, or None if it was made without `keras.Input`."""
    if isinstance(backbone, keras.Sequential):
        return backbone.inputs[0] if backbone.built and hasattr(backbone, "inputs") else None
    if not isinstance(backbone, keras.Function):
        return None
    inputs = backbone.input
    # keras.Model([x], y) takes x as well as [x].
    return inputs[0] if isinstance(inputs, list | tuple) and len(inputs) == 1 else inputs


def symbolic_inputs(backbone: keras.Layer, input_shape: Any) -> Any:
    """Return new `keras.Input`s for batches of this shape, with the types that the backbone declares."""
    like = declared_inputs(backbone)
    if like is None:
        like = keras.tree.map_shape_structure(keras.KerasTensor, input_shape)
    elif has_free_image_size(like):
        like = keras.KerasTensor(input_shape, like.dtype)

    def new_input(tensor: keras.KerasTensor, name: str | None = None) -> keras.KerasTensor:
        return keras.Input(tensor.shape[1:], dtype=tensor.dtype, name=name)

    # Keras warns unless an input is named after its key, which is "input" in the training network.
    if isinstance(like, dict):
        return {name: new_input(tensor, name) for name, tensor in like.items()}
    return tuple(map(new_input, like)) if isinstance(like, list | tuple) else new_input(like, "input")


def has_free_image_size(inputs: Any) -> bool:
    """Tell whether these symbolic inputs are images whose size is left open. The heads and the export need it fixed."""
    return isinstance(inputs, keras.KerasTensor) and len(inputs.shape) == 4 and None in inputs.shape[1:]


def one_tensor(output: Any) -> Tensor:
    """Return the tensor in a backbone's output, or raise a UsageError if the heads cannot read it."""
    if isinstance(output, dict) and SEQUENCE_OUTPUT in output:
        output = output[SEQUENCE_OUTPUT]
    tensors = keras.tree.flatten(output)
    if len(tensors) != 1 or len(tensors[0].shape) not in (2, 3, 4) or tensors[0].shape[-1] is None:
        shapes = keras.tree.map_structure(lambda tensor: tuple(tensor.shape), output)
        raise UsageError(
            "The backbone should give one tensor: a vector (N, e), tokens (N, T, e) or a feature map (N, h, w, e). "
            f"It gives {shapes}. To choose an output, wrap it as keras.Model(backbone.input, that_output)."
        )
    return tensors[0]
