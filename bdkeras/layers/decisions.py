"""From logits to the exported outputs. Novelty is in log-odds, because probabilities round to ties."""

from typing import Any

import keras
from keras import ops

from bdkeras.layers.base import Layer
from bdkeras.runtime import Tensor, Tensors

FAR_BELOW_ANY_LOGIT = -1e9


def closest_class(logits: Tensor) -> Tensor:
    """Mark each row's first maximum. Keras's argmax uses a bit cast, which tf2onnx cannot convert."""
    highest = logits >= ops.max(logits, axis=-1, keepdims=True)
    return highest & (ops.cumsum(ops.cast(highest, "float32"), axis=-1) < 1.5)


@keras.saving.register_keras_serializable("bdkeras")
class BinaryDecision(keras.layers.Layer):
    """Gives each class a sigmoid score, and a novelty that is above 0 if all are below one half (BDMatch, Eq. 15)."""

    def call(self, logits: Tensor) -> Tensors:
        return {"scores": ops.sigmoid(logits), "novelty": -ops.max(logits, axis=-1)}

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
        return {"scores": input_shape, "novelty": input_shape[:-1]}


@keras.saving.register_keras_serializable("bdkeras")
class SoftmaxDecision(keras.layers.Layer):
    """Gives softmax scores, and as novelty log((1 − p) / p) of the top probability p."""

    def call(self, logits: Tensor) -> Tensors:
        others = ops.logsumexp(ops.where(closest_class(logits), FAR_BELOW_ANY_LOGIT, logits), axis=-1)
        return {"scores": ops.softmax(logits), "novelty": others - ops.max(logits, axis=-1)}


@keras.saving.register_keras_serializable("bdkeras")
class OneVsAllDecision(keras.layers.Layer):
    """Gives softmax scores, and as novelty the log-odds that the image is not of its closest class.

    `pairs` has K "is" units, and then K "is not" units.
    """

    def call(self, logits: Tensor, pairs: Tensor) -> Tensors:
        classes = logits.shape[-1]
        closest = ops.cast(closest_class(logits), pairs.dtype)
        against = closest * (pairs[:, classes:] - pairs[:, :classes])
        return {"scores": ops.softmax(logits), "novelty": ops.sum(against, axis=-1)}


@keras.saving.register_keras_serializable("bdkeras")
class ExtraClassDecision(keras.layers.Layer):
    """Gives softmax scores, and as novelty how far the last of K + 1 `open_logits` is above all the others."""

    def call(self, logits: Tensor, open_logits: Tensor) -> Tensors:
        return {"scores": ops.softmax(logits), "novelty": open_logits[:, -1] - ops.max(open_logits[:, :-1], axis=-1)}


@keras.saving.register_keras_serializable("bdkeras")
class DetectorDecision(keras.layers.Layer):
    """Gives softmax scores, and as novelty the negative of a detector's logit that the image is `known`, (N, 1)."""

    def call(self, logits: Tensor, known: Tensor) -> Tensors:
        return {"scores": ops.softmax(logits), "novelty": -known[:, 0]}


@keras.saving.register_keras_serializable("bdkeras")
class WeightingDecision(Layer):
    """Gives softmax scores, and as novelty the negative logit of the weight that DS3L's small network gives those."""

    def __init__(self, hidden_size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.hidden_size = hidden_size

    def build(self, shape: tuple[int, ...]) -> None:
        def fixed(name: str, *shape: int) -> keras.Variable:
            return self.add_weight(shape=shape, initializer="zeros", trainable=False, name=name)

        width = self.hidden_size
        self.kernel_1, self.bias_1 = fixed("kernel_1", shape[-1], width), fixed("bias_1", width)
        self.kernel_2, self.bias_2 = fixed("kernel_2", width, 1), fixed("bias_2", 1)

    def call(self, logits: Tensor) -> Tensors:
        scores = ops.softmax(logits)
        hidden = ops.relu(ops.matmul(scores, self.kernel_1) + self.bias_1)
        return {"scores": scores, "novelty": -(ops.matmul(hidden, self.kernel_2) + self.bias_2)[:, 0]}


@keras.saving.register_keras_serializable("bdkeras")
class ClosestClassMap(keras.layers.Layer):
    """Picks, from one map for each class, (N, K, h, w), that of the class with the highest logit."""

    def call(self, maps: Tensor, logits: Tensor) -> Tensor:
        return ops.sum(maps * ops.cast(closest_class(logits), maps.dtype)[:, :, None, None], axis=1)

    def compute_output_shape(self, maps_shape: tuple[int, ...], logits_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (maps_shape[0], *maps_shape[2:])
