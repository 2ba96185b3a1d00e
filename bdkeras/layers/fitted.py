"""The layers that carry what was fitted to a task's images into the exported graph. None of them is trained.

Stored models name these classes, their arguments and their weights, so those names must stay.
"""

from typing import Any

import keras
from keras import ops

from bdkeras.layers.base import FITTED, Layer
from bdkeras.layers.tokens import pooled_and_cells, unit_length
from bdkeras.runtime import Tensor

Shape = tuple[int, ...]


@keras.saving.register_keras_serializable("bdkeras")
class WhitenedTokens(Layer):
    """Takes an encoder's tokens, (N, T, e), to those that the heads read, and to the image's position.

    The heads' tokens are (N, 1 + grid², e). The first is the direction of the position, padded with zeros, and the
    others are the last block's grid. The position is (N, D + 1): D whitened coordinates, and then the length of what
    those leave out. `screener.projection.Projection` describes the weights.

    Args:
        grid: The side of the encoder's grid.
        dimensions: D.
        length: The length of the heads' first token.
        cell_length: That of each of the others.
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
        self.scale = self.add_weight(name="scale", shape=(vectors, 1), **FITTED)
        self.axes = self.add_weight(name="axes", shape=(vectors * width, self.dimensions), **FITTED)
        self.gains = self.add_weight(name="gains", shape=(self.dimensions,), **FITTED)
        self.center = self.add_weight(name="center", shape=(self.dimensions,), **FITTED)

    def call(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        pooled, cells = pooled_and_cells(tokens, self.grid)
        joined = ops.reshape((unit_length(pooled) - self.mean) * self.scale, (-1, self.axes.shape[0]))
        coordinates = ops.matmul(joined, self.axes)
        left_out = ops.sqrt(ops.relu(_squared_length(joined) - _squared_length(coordinates)))
        whitened = coordinates * self.gains - self.center

        whole = ops.pad(unit_length(whitened) * self.length, ((0, 0), (0, tokens.shape[2] - self.dimensions)))
        cells = unit_length(unit_length(cells) - self.mean[1]) * self.cell_length
        return ops.concatenate([whole[:, None], cells], axis=1), ops.concatenate([whitened, left_out], axis=1)

    def compute_output_shape(self, input_shape: Shape) -> tuple[Shape, Shape]:
        count, _, width = input_shape
        return (count, 1 + self.grid**2, width), (count, self.dimensions + 1)


class _Penalty(Layer):
    """A layer that takes positions and their novelty to a new novelty."""

    def compute_output_shape(self, positions_shape: Shape, novelty_shape: Shape) -> Shape:
        return novelty_shape


@keras.saving.register_keras_serializable("bdkeras")
class RelativeDistance(_Penalty):
    """Adds to the novelty, (N), how far each position is from the nearest class, relative to the average class.

    `screener.distances.Gaussians` describes the weights, and has the formula for images that they were fitted to.

    Args:
        num_classes: K.
        power: The distance to the nearest class is divided by this power of the mean distance.
        slope, zero: The novelty rises by slope × (relative distance − zero).
        far_slope, far: And by far_slope × (distance to the nearest class − far), where that is positive.
    """

    def __init__(
        self, num_classes: int, power: float, slope: float, zero: float, far_slope: float, far: float, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.num_classes = num_classes
        self.power = power
        self.slope = slope
        self.zero = zero
        self.far_slope = far_slope
        self.far = far

    def build(self, positions_shape: tuple[int, ...]) -> None:
        self.means = self.add_weight(name="means", shape=(positions_shape[-1], self.num_classes), **FITTED)
        self.offsets = self.add_weight(name="offsets", shape=(self.num_classes,), **FITTED)
        self.discounts = self.add_weight(name="discounts", shape=(self.num_classes,), **FITTED)
        self.reach = self.add_weight(name="reach", shape=(), **FITTED)

    def call(self, positions: Tensor, novelty: Tensor) -> Tensor:
        of_means = ops.sum(self.means * self.means, axis=0)
        squared = _squared_length(positions) - 2 * ops.matmul(positions, self.means) + of_means
        distances = (squared + self.offsets) * self.discounts
        distances += ops.relu(distances - self.reach) * (1 / self.discounts - 1)
        nearest = ops.min(distances, axis=1)
        relative = nearest * ops.exp(-self.power * ops.mean(ops.log(distances), axis=1))
        return novelty + self.slope * (relative - self.zero) + self.far_slope * ops.relu(nearest - self.far)


@keras.saving.register_keras_serializable("bdkeras")
class KernelScore(_Penalty):
    """Adds to the novelty, (N), a weighted sum of how alike each position is to some landmarks.

    Args:
        landmark_count: The number of training images' directions that it holds.
        sharpness: Two directions count as exp(sharpness × (cosine − 1)) alike.
    """

    def __init__(self, landmark_count: int, sharpness: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.landmark_count = landmark_count
        self.sharpness = sharpness

    def build(self, positions_shape: tuple[int, ...]) -> None:
        self.landmarks = self.add_weight(
            name="landmarks", shape=(positions_shape[-1] - 1, self.landmark_count), **FITTED
        )
        self.coefficients = self.add_weight(name="coefficients", shape=(self.landmark_count,), **FITTED)

    def call(self, positions: Tensor, novelty: Tensor) -> Tensor:
        likeness = ops.exp(self.sharpness * (ops.matmul(unit_length(positions[:, :-1]), self.landmarks) - 1))
        return novelty + ops.sum(likeness * self.coefficients, axis=-1)


@keras.saving.register_keras_serializable("bdkeras")
class NeighborMargin(_Penalty):
    """Adds to the novelty, (N), how much nearer each position is to an example of "none of these" than to any label.

    Args:
        example_count, label_count: The numbers of directions that it holds of each.
        slope: The novelty rises by this times the difference of the two cosines.
    """

    def __init__(self, example_count: int, label_count: int, slope: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.example_count = example_count
        self.label_count = label_count
        self.slope = slope

    def build(self, positions_shape: tuple[int, ...]) -> None:
        dimensions = positions_shape[-1] - 1
        self.examples = self.add_weight(name="examples", shape=(dimensions, self.example_count), **FITTED)
        self.labeled = self.add_weight(name="labeled", shape=(dimensions, self.label_count), **FITTED)

    def call(self, positions: Tensor, novelty: Tensor) -> Tensor:
        directions = unit_length(positions[:, :-1])
        to_example, to_label = (ops.max(ops.matmul(directions, each), axis=1) for each in (self.examples, self.labeled))
        return novelty + self.slope * (to_example - to_label)


def _squared_length(vectors: Tensor) -> Tensor:
    return ops.sum(vectors * vectors, axis=-1, keepdims=True)
