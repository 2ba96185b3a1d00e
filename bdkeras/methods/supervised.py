"""A softmax classifier on the labelled images alone: the figure that the other methods have to beat."""

import math
from collections.abc import Mapping
from typing import ClassVar

from bdkeras.data.schedule import View
from bdkeras.methods.base import Heads, Method, Objective, Step
from bdkeras.runtime import Tensor, Tensors, keras, layers, ops


def cross_entropy(logits: Tensor, classes: Tensor) -> Tensor:
    """One value for each image."""
    return -ops.sum(ops.one_hot(classes, logits.shape[-1]) * ops.log_softmax(logits), axis=-1)


class Supervised(Method):
    views: ClassVar[Mapping[str, View]] = {"labeled": View("labeled", "weak")}
    threshold = math.log(0.05 / 0.95)
    threshold_rule = "novel if the top probability is below 0.95"

    def make_heads(self) -> Heads:
        classifier = keras.layers.Dense(
            self.plan.num_classes, kernel_initializer=self.plan.head_initializer, name="head"
        )
        return lambda features, noise: {"logits": classifier(features.pooled)}

    def decide(self, heads: Tensors) -> Tensors:
        return layers.SoftmaxDecision()(heads["logits"])

    def objective(self, step: Step) -> Objective:
        losses = cross_entropy(step.outputs["labeled"]["logits"], step.streams["labeled"]["label"])
        return Objective({"supervised": ops.mean(losses)})
