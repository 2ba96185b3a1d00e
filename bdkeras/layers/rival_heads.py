"""The heads of rival methods that Keras's own layers cannot express."""

from typing import Any

import keras
from keras import ops

from bdkeras.layers.base import Layer
from bdkeras.layers.decisions import closest_class
from bdkeras.layers.tokens import unit_length
from bdkeras.runtime import Tensor

MATCHING_WIDTH = 128


@keras.saving.register_keras_serializable("bdkeras")
class CosineHead(Layer):
    """Gives as logits `scale` times the cosine between a feature and each class's vector."""

    def __init__(self, num_classes: int, scale: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_classes = num_classes
        self.scale = scale

    def build(self, shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight(shape=(self.num_classes, shape[-1]), initializer="glorot_normal", name="kernel")

    def call(self, features: Tensor) -> Tensor:
        return self.scale * ops.matmul(unit_length(features), ops.transpose(unit_length(self.kernel)))


@keras.saving.register_keras_serializable("bdkeras")
class MatchingHead(keras.layers.Layer):
    """Gives the logit, (N, 1), that each feature is of the class that ranks first in its row of `classes` (T2T).

    Its batch norm goes by `learning`, and not by the network's mode: only the pairs of a loss may set its statistics.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.embedding = keras.layers.Dense(MATCHING_WIDTH)
        self.hidden = keras.layers.Dense(MATCHING_WIDTH)
        self.norm = keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5)
        self.logit = keras.layers.Dense(1)

    def build(self, features_shape: tuple[int, ...], classes_shape: tuple[int, ...]) -> None:
        self.embedding.build(classes_shape)
        self.hidden.build((None, features_shape[-1] + MATCHING_WIDTH))
        self.norm.build((None, MATCHING_WIDTH))
        self.logit.build((None, MATCHING_WIDTH))

    def call(self, features: Tensor, classes: Tensor, learning: bool = False) -> Tensor:
        embedded = self.embedding(ops.cast(closest_class(classes), features.dtype))
        hidden = self.norm(self.hidden(ops.concatenate([features, embedded], axis=-1)), training=learning)
        return self.logit(ops.relu(hidden))
