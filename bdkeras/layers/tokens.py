"""The compact form in which a pretrained backbone's features are cached and read."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from bdkeras.runtime import Tensor, Tensors


def unit_length(vectors: Tensor) -> Tensor:
    return vectors / ops.sqrt(ops.sum(vectors * vectors, axis=-1, keepdims=True) + 1e-12)


@keras.saving.register_keras_serializable("bdkeras")
class TokenGrid(keras.layers.Layer):
    """Gives (N, 1 + grid², e): one token for the whole image, then the positions averaged down to a small grid.

    Takes a feature map, (N, h, w, e), whose mean is the first token; or a transformer's sequence, which starts with
    `leading_tokens`, the class token first.
    """

    def __init__(self, grid: int, leading_tokens: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.grid = grid
        self.leading_tokens = leading_tokens

    def call(self, features: Tensor) -> Tensor:
        if self.leading_tokens:
            whole, positions = features[:, :1], features[:, self.leading_tokens :]
        else:
            positions = ops.reshape(features, (-1, features.shape[1] * features.shape[2], features.shape[3]))
            whole = ops.mean(positions, axis=1, keepdims=True)
        cells = ops.matmul(ops.transpose(positions, (0, 2, 1)), self.averaging(positions.shape[1]).T)
        return ops.concatenate([whole, ops.transpose(cells, (0, 2, 1))], axis=1)

    def averaging(self, positions: int) -> np.ndarray:
        """Each cell averages the positions under it, by their share of its area; the sides need not divide."""
        side = math.isqrt(positions)
        along_one_side = np.repeat(np.eye(side), self.grid, axis=0).reshape(self.grid, side, side).mean(axis=1)
        return np.kron(along_one_side, along_one_side).astype(np.float32)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"grid": self.grid, "leading_tokens": self.leading_tokens}


@keras.saving.register_keras_serializable("bdkeras")
class CenteredTokens(keras.layers.Layer):
    """Tokens as `pooled` and `grid` features that have the same scale for every backbone.

    Each token is made unit length, loses the training images' mean (`center`: one row for the first token, one for
    the rest), and is scaled to unit variance. The grid is then multiplied by `grid_weight`.
    """

    def __init__(self, grid_weight: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.grid_weight = grid_weight

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.center = self.add_weight(name="center", shape=(2, input_shape[-1]), initializer="zeros", trainable=False)

    def call(self, tokens: Tensor) -> Tensors:
        side, width = math.isqrt(tokens.shape[1] - 1), tokens.shape[2]
        tokens = unit_length(tokens)
        pooled = unit_length(tokens[:, 0] - self.center[0]) * width**0.5
        grid = unit_length(tokens[:, 1:] - self.center[1]) * (width**0.5 * self.grid_weight)
        return {"pooled": pooled, "grid": ops.reshape(grid, (-1, side, side, width))}

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"grid_weight": self.grid_weight}
