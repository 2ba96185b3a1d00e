"""What the student's encoder makes of its network's outputs."""

from typing import Any

import keras
from keras import ops

from bdkeras.layers.base import FITTED, Layer
from bdkeras.runtime import Tensor

# Keeps the root's slope finite at 0.
ROOT_EPSILON = 0.01


@keras.saving.register_keras_serializable("bdkeras")
class SignedRoot(keras.layers.Layer):
    """Takes values to their signed square roots, so that a few large activations do not drown the rest."""

    def call(self, values: Tensor) -> Tensor:
        return values * ops.rsqrt(ops.abs(values) + ROOT_EPSILON)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape


@keras.saving.register_keras_serializable("bdkeras")
class StudentTokens(Layer):
    """Takes features, (N, d), and a `TokenGrid`'s output to tokens, (N, 1 + grid², width).

    A linear map of the features takes the first token's place. The grid's cells are padded with zeros.
    """

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width = width

    def build(self, features_shape: tuple[int, ...], grid_shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight(name="kernel", shape=(features_shape[-1], self.width), **FITTED)
        self.bias = self.add_weight(name="bias", shape=(self.width,), **FITTED)

    def call(self, features: Tensor, grid: Tensor) -> Tensor:
        whole = ops.matmul(features, self.kernel) + self.bias
        padded = ops.pad(grid[:, 1:], ((0, 0), (0, 0), (0, self.width - grid.shape[-1])))
        return ops.concatenate([whole[:, None], padded], axis=1)
