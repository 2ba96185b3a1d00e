"""The compact form in which a pretrained backbone's features are cached and read."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from bdkeras.layers.base import Layer
from bdkeras.runtime import Tensor, Tensors


def unit_length(vectors: Tensor) -> Tensor:
    """Scale each vector along the last axis to a length of 1."""
    return vectors / ops.sqrt(ops.sum(vectors * vectors, axis=-1, keepdims=True) + 1e-12)


def pooled_and_cells(tokens: Tensor, grid: int) -> tuple[Tensor, Tensor]:
    """Return an encoder's tokens with the grid's mean in place of the grid, and the grid's cells, (N, grid², e)."""
    end = 1 + grid**2
    cells = tokens[:, 1:end]
    earlier = [tokens[:, end:]] if tokens.shape[1] > end else []
    return ops.concatenate([tokens[:, :1], ops.mean(cells, axis=1, keepdims=True), *earlier], axis=1), cells


@keras.saving.register_keras_serializable("bdkeras")
class TokenGrid(Layer):
    """Reduces a network's output to (N, 1 + grid², e): a token for the whole image, then a small grid of local ones.

    Args:
        grid: The side of the grid to which the positions are averaged.
        leading_tokens: 0 for a feature map, (N, h, w, e), whose mean becomes the first token. For a transformer's
            sequence, (N, T, e), how many tokens come before the patches. The first of them is the class token.
    """

    def __init__(self, grid: int, leading_tokens: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.grid = grid
        self.leading_tokens = leading_tokens

    def call(self, features: Tensor) -> Tensor:
        """Return the tokens of a feature map or a sequence."""
        if self.leading_tokens:
            whole = features[:, :1]
            positions = features[:, self.leading_tokens :]
        else:
            _, height, width, channels = features.shape
            positions = ops.reshape(features, (-1, height * width, channels))
            whole = ops.mean(positions, axis=1, keepdims=True)
        cells = ops.matmul(ops.transpose(positions, (0, 2, 1)), self.averaging(positions.shape[1]).T)
        return ops.concatenate([whole, ops.transpose(cells, (0, 2, 1))], axis=1)

    def as_matrix(self, length: int) -> np.ndarray:
        """Return this layer as a matrix, (1 + grid², length), that multiplies a sequence or a flattened map."""
        positions = length - self.leading_tokens
        matrix = np.pad(self.averaging(positions), ((1, 0), (self.leading_tokens, 0)))
        if self.leading_tokens:
            matrix[0, 0] = 1
        else:
            matrix[0] = 1 / positions
        return matrix

    def averaging(self, positions: int) -> np.ndarray:
        """Return the weight of each position in each cell, (grid², positions): its share of the cell's area."""
        side = math.isqrt(positions)
        along_one_side = np.repeat(np.eye(side), self.grid, axis=0).reshape(self.grid, side, side).mean(axis=1)
        return np.kron(along_one_side, along_one_side).astype(np.float32)


@keras.saving.register_keras_serializable("bdkeras")
class SplitTokens(keras.layers.Layer):
    """Takes tokens, (N, 1 + side², e), to `pooled`, (N, e), and `grid`, (N, side, side, e)."""

    def call(self, tokens: Tensor) -> Tensors:
        side = math.isqrt(tokens.shape[1] - 1)
        return {"pooled": tokens[:, 0], "grid": ops.reshape(tokens[:, 1:], (-1, side, side, tokens.shape[2]))}

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
        count, tokens, width = input_shape
        side = math.isqrt(tokens - 1)
        return {"pooled": (count, width), "grid": (count, side, side, width)}
