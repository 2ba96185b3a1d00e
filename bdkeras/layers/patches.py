"""Describing every patch of an image, for the local score. The patches follow an encoder's other tokens."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from bdkeras.layers.base import FITTED, Layer
from bdkeras.layers.blocks import normalized_channels
from bdkeras.layers.tokens import unit_length
from bdkeras.patches import patch_width
from bdkeras.runtime import Tensor


def folding(channels: int, width: int) -> np.ndarray:
    """Return the matrix that adds up channels in turn, until a patch of an encoder of this width has its own."""
    own = patch_width(width)
    return np.eye(own, dtype=np.float32)[np.arange(channels) % own]


def _as_tokens(patches: Tensor, width: int) -> Tensor:
    """Fold patches, (N, P, channels), and pad them with zeros to the tokens' width."""
    channels, own = patches.shape[-1], patch_width(width)
    if channels != own:
        patches = ops.matmul(patches, folding(channels, width))
    return patches if own == width else ops.pad(patches, ((0, 0), (0, 0), (0, width - own)))


@keras.saving.register_keras_serializable("bdkeras")
class SequencePatches(Layer):
    """Adds up a transformer's output and its earlier blocks', patch by patch, into (N, P, e).

    The earlier ones first pass through a copy of the final layer norm, whose weights are `gain` and `shift`.

    Args:
        leading_tokens: As for `TokenGrid`.
    """

    def __init__(self, leading_tokens: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.leading_tokens = leading_tokens

    def build(self, shapes: Sequence[tuple[int, ...]]) -> None:
        self.gain = self.add_weight(name="gain", shape=shapes[0][-1:], **FITTED)
        self.shift = self.add_weight(name="shift", shape=shapes[0][-1:], **FITTED)

    def call(self, sequences: Sequence[Tensor]) -> Tensor:
        total, *earlier = sequences
        for sequence in earlier:
            total = total + normalized_channels(sequence) * self.gain + self.shift
        return _as_tokens(total[:, self.leading_tokens :], total.shape[-1])


@keras.saving.register_keras_serializable("bdkeras")
class MapPatches(keras.layers.Layer):
    """Joins a convolutional network's earlier feature maps, at the size of the smallest, into (N, P, e).

    It takes the last block's map first, which is too coarse to count. Each position is averaged with its neighbours,
    as it sees little of the image by itself.
    """

    def call(self, maps: Sequence[Tensor]) -> Tensor:
        last, *earlier = maps
        side, parts = earlier[-1].shape[1], []
        for each in earlier:
            stride = math.ceil(each.shape[1] / side)
            smaller = ops.average_pool(each, stride, stride, padding="same")
            smoothed = ops.average_pool(smaller, 3, 1, padding="same")
            parts.append(unit_length(ops.reshape(smoothed, (-1, side * side, each.shape[-1]))))
        return _as_tokens(ops.concatenate(parts, axis=-1), last.shape[-1])
