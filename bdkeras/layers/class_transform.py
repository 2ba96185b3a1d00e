"""Label-specific features for a backbone that gives one vector, where attention has no positions to choose from."""

from typing import Any

import keras
from keras import ops

from bdkeras.layers.base import Layer
from bdkeras.runtime import Tensor


@keras.saving.register_keras_serializable("bdkeras")
class LabelSpecificTransform(Layer):
    """Transforms a vector once for each class: z_c = relu(s_c ⊙ (x W) + b_c). Takes (N, e), and returns (N, K, e).

    All classes share W, because a matrix for each would take K e² weights. Without the ReLU, the linear classifier
    that reads z_c could absorb the whole transformation.

    Args:
        num_classes: K.
    """

    def __init__(self, num_classes: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_classes = num_classes

    def build(self, input_shape: tuple[int, ...]) -> None:
        width = input_shape[-1]
        self.kernel = self.add_weight(name="kernel", shape=(width, width), initializer="glorot_uniform")
        # Scales of both signs let each class start with other channels active.
        normal = keras.initializers.RandomNormal(stddev=1.0)
        self.scales = self.add_weight(name="scales", shape=(self.num_classes, width), initializer=normal)
        self.shifts = self.add_weight(name="shifts", shape=(self.num_classes, width), initializer="zeros")

    def call(self, vectors: Tensor) -> Tensor:
        shared = ops.expand_dims(ops.matmul(vectors, self.kernel), 1)
        return ops.relu(shared * self.scales + self.shifts)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        count, width = input_shape
        return count, self.num_classes, width
