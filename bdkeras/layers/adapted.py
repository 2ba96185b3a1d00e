"""The layers that carry what was fitted to a task's images into the exported graph. None of them is trained.

Stored models name these classes, their arguments and their weights, so those names must stay.
"""

import math
from typing import Any

import keras
from keras import ops

from bdkeras.layers.base import Layer
from bdkeras.layers.tokens import unit_length
from bdkeras.runtime import Tensor, Tensors

FITTED = {"initializer": "zeros", "trainable": False}


@keras.saving.register_keras_serializable("bdkeras")
class AdaptedTokens(Layer):
    """Takes an encoder's tokens, (N, T, e), to those that the heads read, (N, 1 + grid², e), and embeddings, (N, D).

    The first token is the image's embedding, less the labelled images' mean and padded with zeros.
    The others are the last block's grid. `screener.projection.Projection` describes the weights.

    Args:
        grid: The side of the encoder's grid.
        dimensions: D.
        length: Multiplies the first token.
        cell_length: The length of each of the others.
    """

    def __init__(self, grid: int, dimensions: int, length: float, cell_length: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.grid = grid
        self.dimensions = dimensions
        self.length = length
        self.cell_length = cell_length

    def build(self, input_shape: tuple[int, ...]) -> None:
        _, tokens, width = input_shape
        vectors = tokens - self.grid**2 + 1
        self.mean = self.add_weight(name="mean", shape=(vectors, width), **FITTED)
        self.scale = self.add_weight(name="scale", shape=(vectors, width), **FITTED)
        self.projection = self.add_weight(name="projection", shape=(vectors * width, self.dimensions), **FITTED)
        self.offset = self.add_weight(name="offset", shape=(self.dimensions,), **FITTED)
        self.center = self.add_weight(name="center", shape=(self.dimensions,), **FITTED)

    def call(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        end = 1 + self.grid**2
        cells = tokens[:, 1:end]
        earlier = [tokens[:, end:]] if tokens.shape[1] > end else []
        pooled = ops.concatenate([tokens[:, :1], ops.mean(cells, axis=1, keepdims=True), *earlier], axis=1)
        joined = ops.reshape(unit_length((pooled - self.mean) * self.scale), (-1, self.projection.shape[0]))
        embeddings = unit_length(ops.matmul(joined, self.projection) - self.offset)
        whole = ops.pad((embeddings - self.center) * self.length, ((0, 0), (0, tokens.shape[2] - self.dimensions)))
        cells = unit_length((cells - self.mean[1]) * self.scale[1]) * self.cell_length
        return ops.concatenate([whole[:, None], cells], axis=1), embeddings


@keras.saving.register_keras_serializable("bdkeras")
class SplitTokens(keras.layers.Layer):
    """Takes tokens, (N, 1 + side², e), to `pooled`, (N, e), and `grid`, (N, side, side, e)."""

    def call(self, tokens: Tensor) -> Tensors:
        side = math.isqrt(tokens.shape[1] - 1)
        return {"pooled": tokens[:, 0], "grid": ops.reshape(tokens[:, 1:], (-1, side, side, tokens.shape[2]))}


@keras.saving.register_keras_serializable("bdkeras")
class Unfamiliarity(Layer):
    """Adds the kernel score's penalty to the novelty, (N), of images whose embeddings are not among known ones.

    Args:
        landmark_count: The number of training images' embeddings that it holds.
        sharpness: Two embeddings count as exp(sharpness × (cosine − 1)) alike.
        penalty: The rise from a score of 1 to one of 0.
    """

    def __init__(self, landmark_count: int, sharpness: float, penalty: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.landmark_count = landmark_count
        self.sharpness = sharpness
        self.penalty = penalty

    def build(self, embeddings_shape: tuple[int, ...]) -> None:
        self.landmarks = self.add_weight(name="landmarks", shape=(self.landmark_count, embeddings_shape[-1]), **FITTED)
        self.coefficients = self.add_weight(name="coefficients", shape=(self.landmark_count,), **FITTED)

    def call(self, embeddings: Tensor, novelty: Tensor) -> Tensor:
        likeness = ops.exp(self.sharpness * (ops.matmul(embeddings, ops.transpose(self.landmarks)) - 1))
        return novelty + self.penalty * (1 - ops.sum(likeness * self.coefficients, axis=-1))
