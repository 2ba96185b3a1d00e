"""Raising the novelty of images that are unlike everything known."""

from typing import Any

import keras
from keras import ops

from bdkeras.layers.tokens import unit_length
from bdkeras.runtime import Tensor


@keras.saving.register_keras_serializable("bdkeras")
class DistanceGuard(keras.layers.Layer):
    """Adds two hinges to the novelty: on the first token's Mahalanobis distance, and on its likeness to junk."""

    def __init__(
        self, junk_count: int, onset: float, slope: float, junk_onset: float, junk_slope: float, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.junk_count = junk_count
        self.onset, self.slope, self.junk_onset, self.junk_slope = onset, slope, junk_onset, junk_slope

    def build(self, tokens_shape: tuple[int, ...]) -> None:
        width, fixed = tokens_shape[-1], {"initializer": "zeros", "trainable": False}
        self.mean = self.add_weight(name="mean", shape=(width,), **fixed)
        self.whitening = self.add_weight(name="whitening", shape=(width, width), **fixed)
        self.junk = self.add_weight(name="junk", shape=(width, self.junk_count), **fixed)

    def call(self, tokens: Tensor, novelty: Tensor) -> Tensor:
        white = ops.matmul(unit_length(tokens[:, 0]) - self.mean, self.whitening)
        too_far = ops.relu(ops.sqrt(ops.sum(white * white, axis=-1)) - self.onset)
        too_like_junk = ops.relu(ops.max(ops.matmul(white, self.junk), axis=-1) - self.junk_onset)
        return novelty + self.slope * too_far + self.junk_slope * too_like_junk

    def get_config(self) -> dict[str, Any]:
        names = ("junk_count", "onset", "slope", "junk_onset", "junk_slope")
        return super().get_config() | {name: getattr(self, name) for name in names}
