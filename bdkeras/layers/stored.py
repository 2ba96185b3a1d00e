"""The layers that the models of earlier releases are made of. Nothing new is built with them.

Those models name these classes, their arguments and their weights, so those names must stay.
"""

import math
from typing import Any

import keras
from keras import ops

from bdkeras.layers.base import FITTED, Layer
from bdkeras.layers.tokens import pooled_and_cells, unit_length
from bdkeras.runtime import Tensor, Tensors


@keras.saving.register_keras_serializable("bdkeras")
class CenteredTokens(Layer):
    """Turns tokens into `pooled` and `grid` features that have the same scale for every backbone.

    Each token is made unit length, loses the training images' mean (`center`: one row for the first token, one for
    the rest), and is scaled to unit variance. The grid is then multiplied by `grid_weight`.
    """

    def __init__(self, grid_weight: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.grid_weight = grid_weight

    def build(self, input_shape: tuple[int, ...]) -> None:
        """Create `center`, which the caller sets."""
        self.center = self.add_weight(name="center", shape=(2, input_shape[-1]), initializer="zeros", trainable=False)

    def call(self, tokens: Tensor) -> Tensors:
        """Take tokens, (N, 1 + side², e), to `pooled`, (N, e), and `grid`, (N, side, side, e)."""
        side = math.isqrt(tokens.shape[1] - 1)
        width = tokens.shape[2]
        tokens = unit_length(tokens)
        pooled = unit_length(tokens[:, 0] - self.center[0]) * width**0.5
        grid = unit_length(tokens[:, 1:] - self.center[1]) * (width**0.5 * self.grid_weight)
        return {"pooled": pooled, "grid": ops.reshape(grid, (-1, side, side, width))}


@keras.saving.register_keras_serializable("bdkeras")
class AdaptedTokens(Layer):
    """Takes an encoder's tokens, (N, T, e), to those that the heads read, (N, 1 + grid², e), and embeddings, (N, D).

    The first token is the image's embedding, less the labelled images' mean and padded with zeros.
    The others are the last block's grid.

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
        pooled, cells = pooled_and_cells(tokens, self.grid)
        joined = ops.reshape(unit_length((pooled - self.mean) * self.scale), (-1, self.projection.shape[0]))
        embeddings = unit_length(ops.matmul(joined, self.projection) - self.offset)
        whole = ops.pad((embeddings - self.center) * self.length, ((0, 0), (0, tokens.shape[2] - self.dimensions)))
        cells = unit_length((cells - self.mean[1]) * self.scale[1]) * self.cell_length
        return ops.concatenate([whole[:, None], cells], axis=1), embeddings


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


@keras.saving.register_keras_serializable("bdkeras")
class DistanceGuard(Layer):
    """Raises the novelty of an image that is far from all known ones, or that resembles a noise prototype.

    Takes tokens, (N, T, e), of which it reads the first, and the novelty, (N). Its weights are fitted, not trained.
    Stored models name its arguments, and in them "junk" stands for those prototypes.

    Args:
        junk_count: The number of noise prototypes that it holds.
        onset: The Mahalanobis distance from which the novelty rises.
        slope: The rise for each unit of distance beyond that.
        junk_onset: The similarity to the nearest of those from which the novelty rises.
        junk_slope: The rise for each unit of similarity beyond that.
    """

    def __init__(
        self, junk_count: int, onset: float, slope: float, junk_onset: float, junk_slope: float, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.junk_count = junk_count
        self.onset = onset
        self.slope = slope
        self.junk_onset = junk_onset
        self.junk_slope = junk_slope

    def build(self, tokens_shape: tuple[int, ...]) -> None:
        width = tokens_shape[-1]
        self.mean = self.add_weight(name="mean", shape=(width,), **FITTED)
        self.whitening = self.add_weight(name="whitening", shape=(width, width), **FITTED)
        self.junk = self.add_weight(name="junk", shape=(width, self.junk_count), **FITTED)

    def call(self, tokens: Tensor, novelty: Tensor) -> Tensor:
        whitened = ops.matmul(unit_length(tokens[:, 0]) - self.mean, self.whitening)
        distance = ops.sqrt(ops.sum(whitened * whitened, axis=-1))
        too_far = ops.relu(distance - self.onset)
        junk_similarity = ops.max(ops.matmul(whitened, self.junk), axis=-1)
        too_like_junk = ops.relu(junk_similarity - self.junk_onset)
        return novelty + self.slope * too_far + self.junk_slope * too_like_junk
