"""Raising the novelty of images that are unlike everything known."""

from typing import Any

import keras
from keras import ops

from bdkeras.layers.base import Layer
from bdkeras.layers.tokens import unit_length
from bdkeras.runtime import Tensor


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
        fixed = {"initializer": "zeros", "trainable": False}
        self.mean = self.add_weight(name="mean", shape=(width,), **fixed)
        self.whitening = self.add_weight(name="whitening", shape=(width, width), **fixed)
        self.junk = self.add_weight(name="junk", shape=(width, self.junk_count), **fixed)

    def call(self, tokens: Tensor, novelty: Tensor) -> Tensor:
        whitened = ops.matmul(unit_length(tokens[:, 0]) - self.mean, self.whitening)
        distance = ops.sqrt(ops.sum(whitened * whitened, axis=-1))
        too_far = ops.relu(distance - self.onset)
        junk_similarity = ops.max(ops.matmul(whitened, self.junk), axis=-1)
        too_like_junk = ops.relu(junk_similarity - self.junk_onset)
        return novelty + self.slope * too_far + self.junk_slope * too_like_junk
