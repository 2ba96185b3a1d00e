"""Reading a pretrained network's earlier blocks, which keep the colour and texture that its last one discards."""

from collections.abc import Sequence
from typing import Any, Self

import keras
from keras import ops

from bdkeras.layers.base import Layer
from bdkeras.runtime import Tensor

NORM_EPSILON = 1e-6


def normalized_channels(features: Tensor) -> Tensor:
    """Apply a layer norm that has no weights."""
    centered = features - ops.mean(features, axis=-1, keepdims=True)
    return centered / ops.sqrt(ops.mean(centered * centered, axis=-1, keepdims=True) + NORM_EPSILON)


@keras.saving.register_keras_serializable("bdkeras")
class BlockReader(keras.layers.Layer):
    """Runs a keras-hub network once, and returns a list of its output and those of some earlier blocks.

    Args:
        network: It stays whole in a saved model, so that its family can recognise it.
        block_names: Keys of the network's `pyramid_outputs`.
    """

    def __init__(self, network: Any, block_names: Sequence[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.network = network
        self.block_names = list(block_names)
        outputs = [network.output, *(network.pyramid_outputs[name] for name in block_names)]
        self._shapes = tuple(tuple(output.shape[1:]) for output in outputs)
        # Keras would save the weights under the function too, if it were an attribute itself.
        self._read = keras.Function(network.input, outputs).call
        self.built = True

    def call(self, inputs: Any) -> list[Tensor]:
        # TensorFlow loses the length of DINOv3's sequence in tracing.
        outputs = zip(self._read(inputs), self._shapes, strict=True)
        return [ops.reshape(output, (-1, *shape)) for output, shape in outputs]

    def compute_output_spec(self, inputs: Any) -> list[Tensor]:
        return [keras.KerasTensor((None, *shape), self.compute_dtype) for shape in self._shapes]

    def get_config(self) -> dict[str, Any]:
        own = {"network": keras.saving.serialize_keras_object(self.network), "block_names": self.block_names}
        return super().get_config() | own

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config | {"network": keras.saving.deserialize_keras_object(config["network"])})


@keras.saving.register_keras_serializable("bdkeras")
class BlockSummary(Layer):
    """Reduces an earlier block's output to two tokens, (N, 2, width).

    For a transformer they are the class token and the mean of the patches, after a layer norm that has no weights.
    For a feature map they are each channel's mean and standard deviation, padded with zeros.

    Args:
        width: That of the network's last block.
        leading_tokens: As for `TokenGrid`.
    """

    def __init__(self, width: int, leading_tokens: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width = width
        self.leading_tokens = leading_tokens

    def call(self, features: Tensor) -> Tensor:
        if self.leading_tokens:
            normed = normalized_channels(features)
            return ops.stack([normed[:, 0], ops.mean(normed[:, self.leading_tokens :], axis=1)], axis=1)
        mean = ops.mean(features, axis=(1, 2))
        variance = ops.mean(ops.square(features - mean[:, None, None]), axis=(1, 2))
        summary = ops.stack([mean, ops.sqrt(variance + NORM_EPSILON)], axis=1)
        return ops.pad(summary, ((0, 0), (0, 0), (0, self.width - features.shape[-1])))
