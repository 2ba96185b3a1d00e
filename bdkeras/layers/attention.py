"""Label-specific features by attention over a feature map or a sequence of tokens (BDMatch, Eq. 14)."""

import math
from typing import Any

import keras
from keras import ops

from bdkeras.layers.base import Layer
from bdkeras.runtime import Tensor

# Softmax gives it a weight of exactly 0. Unlike −∞, it leaves a sequence of padding alone finite.
PADDING_SCORE = -1e9


@keras.saving.register_keras_serializable("bdkeras")
class LabelSpecificAttention(Layer):
    """Pools features once for each class, by attention with a learned query. The values are the features themselves.

    Takes a feature map, (N, h, w, e); or a sequence, (N, T, e), with an optional boolean `mask`, (N, T), that is true
    at the real tokens. Returns the class features, (N, K, e), and the attention averaged over heads, which is
    (N, K, h, w) or (N, K, T).

    Args:
        num_classes: K.
        num_heads: Heads over groups of channels; it must divide e.
        project_queries: Pass the queries through a linear map with a bias.
    """

    def __init__(self, num_classes: int, num_heads: int = 1, project_queries: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_classes = num_classes
        self.num_heads = num_heads
        self.project_queries = project_queries

    def build(self, input_shape: tuple[int, ...]) -> None:
        width = input_shape[-1]
        if width % self.num_heads:
            raise ValueError(f"{self.num_heads} attention heads do not divide {width} channels.")
        normal = keras.initializers.RandomNormal(stddev=1.0)
        self.queries = self.add_weight(name="queries", shape=(self.num_classes, width), initializer=normal)
        # A key bias would add the same to every position's score, and softmax would cancel it.
        self.key_kernel = self.add_weight(name="key_kernel", shape=(width, width), initializer=_linear_start())
        if self.project_queries:
            self.query_kernel = self.add_weight(name="query_kernel", shape=(width, width), initializer=_linear_start())
            self.query_bias = self.add_weight(name="query_bias", shape=(width,), initializer="zeros")

    def call(self, feature_map: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        _, *sides, width = ops.shape(feature_map)
        positions = math.prod(sides)
        classes, heads = self.num_classes, self.num_heads
        if mask is not None:
            mask = ops.cast(mask, "bool")
            # A weight of 0 would not cancel padding that is not finite.
            feature_map = ops.where(ops.expand_dims(mask, -1), feature_map, 0)

        queries = self._folded_queries(width)
        scores = ops.matmul(ops.reshape(feature_map, (-1, width)), ops.transpose(queries))
        scores = ops.transpose(ops.reshape(scores, (-1, positions, heads, classes)), (0, 2, 3, 1))
        if mask is not None:
            scores = ops.where(ops.reshape(mask, (-1, 1, 1, positions)), scores, PADDING_SCORE)
        # Keras warns of a softmax over a single position.
        weights = 1 + 0 * scores if scores.shape[-1] == 1 else ops.softmax(scores, axis=-1)

        values = ops.transpose(ops.reshape(feature_map, (-1, positions, heads, width // heads)), (0, 2, 1, 3))
        attended = ops.transpose(ops.matmul(weights, values), (0, 2, 1, 3))
        class_features = ops.reshape(attended, (-1, classes, width))
        attention = ops.reshape(ops.mean(weights, axis=1), (-1, classes, *sides))
        return class_features, attention

    def _folded_queries(self, width: int) -> Tensor:
        """Return the queries times the key map, (heads × K, e), which is cheaper than mapping every position."""
        classes, heads = self.num_classes, self.num_heads
        depth = width // heads
        queries = self.queries
        if self.project_queries:
            queries = ops.matmul(queries, self.query_kernel) + self.query_bias
        queries = ops.transpose(ops.reshape(queries, (classes, heads, depth)), (1, 0, 2))
        keys = ops.transpose(ops.reshape(self.key_kernel, (width, heads, depth)), (1, 2, 0))
        return ops.reshape(ops.matmul(queries, keys), (heads * classes, width)) * depth**-0.5

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> None:
        """Pass no mask on: the outputs have a row for each class, and none of those is padding."""

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        count, *sides, width = input_shape
        return (count, self.num_classes, width), (count, self.num_classes, *sides)


def _linear_start() -> Any:
    """Return an initializer that is uniform within ±1/√fan-in, which keeps the first attention maps nearly flat."""
    return keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")


@keras.saving.register_keras_serializable("bdkeras")
class AttendedEvidence(Layer):
    """Label-specific attention for fixed features: each class attends to the cells that speak for it.

    A class's query gives each cell of a feature map, (N, h, w, e), a logit. Returns the mean of those logits under
    their own softmax, (N, K), and that softmax, (N, K, h, w). One vector both attends and classifies, so it learns
    from the first step, where a query behind a key map and a head gets next to no gradient in a short run.

    Args:
        num_classes: K.
        sharpness: Multiplies the logits in the softmax.
    """

    def __init__(self, num_classes: int, sharpness: float = 4.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_classes = num_classes
        self.sharpness = sharpness

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.queries = self.add_weight(name="queries", shape=(input_shape[-1], self.num_classes), initializer="zeros")

    def call(self, feature_map: Tensor) -> tuple[Tensor, Tensor]:
        _, height, breadth, width = feature_map.shape
        logits = ops.matmul(ops.reshape(feature_map, (-1, width)), self.queries)
        logits = ops.reshape(logits, (-1, height * breadth, self.num_classes))
        # Keras warns of a softmax over a single position.
        weights = 1 + 0 * logits if height * breadth == 1 else ops.softmax(self.sharpness * logits, axis=1)
        maps = ops.reshape(ops.transpose(weights, (0, 2, 1)), (-1, self.num_classes, height, breadth))
        return ops.sum(weights * logits, axis=1), maps

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        count, *sides, _ = input_shape
        return (count, self.num_classes), (count, self.num_classes, *sides)


@keras.saving.register_keras_serializable("bdkeras")
class DropPath(Layer):
    """Zeroes an image's (K, e) features where its uniform `noise` is below `rate`, and scales up the others.

    The noise is an input because Keras's generators would give every replica the same numbers.
    """

    def __init__(self, rate: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rate = rate

    def call(self, features: Tensor, noise: Tensor) -> Tensor:
        scale = ops.cast(noise >= self.rate, features.dtype) / (1 - self.rate)
        return features * scale[:, None, None]
