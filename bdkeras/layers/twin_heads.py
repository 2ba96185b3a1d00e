"""BDMatch's two groups of binary classifiers."""

from typing import Any

import keras
import numpy as np
from keras import ops

from bdkeras.layers.base import Layer
from bdkeras.runtime import Tensor, Tensors


@keras.saving.register_keras_serializable("bdkeras")
class TwinHeads(Layer):
    """Applies two groups of K binary classifiers. Classifier c reads only class c's feature.

    Takes (N, K, e), or (N, e) when all classes share one feature. Returns logits, (N, K), under "balanced" and
    "standard".

    Args:
        num_classes: K.
        standard_group: Without it only "balanced" is returned.
        paired_units: Make each logit the difference of two linear units, which moves twice as fast under SGD.
        kernel_initializer: The name of a Keras initializer.
    """

    def __init__(
        self,
        num_classes: int,
        standard_group: bool = True,
        paired_units: bool = False,
        kernel_initializer: str = "glorot_normal",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_classes = num_classes
        self.standard_group = standard_group
        self.paired_units = paired_units
        self.kernel_initializer = kernel_initializer
        self.groups = ("balanced", "standard") if standard_group else ("balanced",)

    def build(self, input_shape: tuple[int, ...]) -> None:
        units = self.num_classes * (2 if self.paired_units else 1)
        self.kernels = [
            self.add_weight(name=f"{group}_kernel", shape=(units, input_shape[-1]), initializer=self.kernel_initializer)
            for group in self.groups
        ]
        self.biases = [
            self.add_weight(name=f"{group}_bias", shape=(units,), initializer="zeros") for group in self.groups
        ]

    def start_from(self, kernel: np.ndarray, bias: np.ndarray) -> None:
        """Make every group's logits those of a linear classifier with this kernel, (K, e), and bias, (K)."""
        for variables, values in ((self.kernels, kernel), (self.biases, bias)):
            for variable in variables:
                variable.assign(np.concatenate([values, -values]) / 2 if self.paired_units else values)

    def call(self, features: Tensor) -> Tensors:
        classes = self.num_classes
        logits = {}
        for group, kernel, bias in zip(self.groups, self.kernels, self.biases, strict=True):
            if self.paired_units:
                kernel = kernel[:classes] - kernel[classes:]
                bias = bias[:classes] - bias[classes:]
            if len(features.shape) == 2:
                logits[group] = ops.matmul(features, ops.transpose(kernel)) + bias
            else:
                logits[group] = ops.sum(features * kernel, axis=-1) + bias
        return logits

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> dict[str, tuple[int, int]]:
        return dict.fromkeys(self.groups, (input_shape[0], self.num_classes))
