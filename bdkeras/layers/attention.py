"""Label-specific features (BDMatch, Eq. 14)."""

from typing import Any

import keras
from keras import ops

from bdkeras.runtime import Tensor


@keras.saving.register_keras_serializable("bdkeras")
class LabelSpecificAttention(keras.layers.Layer):
    """Each class attends to a feature map with a learned query of its own. The values are the map itself.

    Takes (N, h, w, e). Returns the class features, (N, K, e), and the attention averaged over heads, (N, K, h, w).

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

    def call(self, feature_map: Tensor) -> tuple[Tensor, Tensor]:
        _, rows, columns, width = feature_map.shape
        classes, heads, positions = self.num_classes, self.num_heads, rows * columns
        depth = width // heads

        queries = (
            ops.matmul(self.queries, self.query_kernel) + self.query_bias if self.project_queries else self.queries
        )
        # The key map is folded into the K queries, which is cheaper than applying it at every position.
        queries = ops.transpose(ops.reshape(queries, (classes, heads, depth)), (1, 0, 2))
        keys = ops.transpose(ops.reshape(self.key_kernel, (width, heads, depth)), (1, 2, 0))
        folded = ops.reshape(ops.matmul(queries, keys), (heads * classes, width)) * depth**-0.5

        scores = ops.matmul(ops.reshape(feature_map, (-1, width)), ops.transpose(folded))
        scores = ops.transpose(ops.reshape(scores, (-1, positions, heads, classes)), (0, 2, 3, 1))
        weights = ops.softmax(scores, axis=-1) if positions > 1 else 1 + 0 * scores
        values = ops.transpose(ops.reshape(feature_map, (-1, positions, heads, depth)), (0, 2, 1, 3))
        attended = ops.transpose(ops.matmul(weights, values), (0, 2, 1, 3))
        return (
            ops.reshape(attended, (-1, classes, width)),
            ops.reshape(ops.mean(weights, axis=1), (-1, classes, rows, columns)),
        )

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        count, rows, columns, width = input_shape
        return (count, self.num_classes, width), (count, self.num_classes, rows, columns)

    def get_config(self) -> dict[str, Any]:
        own = {"num_classes": self.num_classes, "num_heads": self.num_heads, "project_queries": self.project_queries}
        return super().get_config() | own


def _linear_start() -> Any:
    """Uniform within ±1/√fan-in, which keeps the first attention maps nearly flat."""
    return keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")


class DropPath(keras.layers.Layer):
    """Zero an image's (K, e) features where its uniform `noise` is below `rate`, and scale up the others.

    The noise is an input because Keras's generators would give every replica the same numbers.
    """

    def __init__(self, rate: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rate = rate

    def call(self, features: Tensor, noise: Tensor) -> Tensor:
        return features * (ops.cast(noise >= self.rate, features.dtype) / (1 - self.rate))[:, None, None]
