"""DASO (Oh et al., CVPR 2022): pseudo-labels of often predicted classes are blended with those of prototypes.

Where the sources are silent or differ:
- The weight average and the recipe are the run's. The authors' average warms up, and L2AC's tables may have used either
  recipe.
- ReMixMatch is refused as a base, since no details are given for it.
- On a frozen backbone, the prototype loss has nothing to train.
"""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from bdkeras.methods.base import Features, Heads, Outputs, Passes, Step
from bdkeras.methods.memory import scatter_rows
from bdkeras.methods.pseudo_labeling import PseudoLabeling
from bdkeras.methods.stages import Arrays
from bdkeras.methods.terms import LossTerms, cross_entropy, one_hot_argmax, probabilities
from bdkeras.methods.wrapper import Wrapper
from bdkeras.runtime import Tensor, Tensors, layers, ops
from bdkeras.settings.section import Section

COUNTING_STEPS = 100


class DASOSettings(Section):
    """The settings under `daso`."""

    base: Literal["fixmatch", "mixmatch"] = "fixmatch"
    """The wrapped method, whose own settings apply too."""
    queue_size: PositiveInt = 256
    """The number of recent labelled features whose mean is a class's prototype."""
    prototype_temperature: PositiveFloat = 0.05
    """The temperature of the softmax over an image's similarities to the prototypes."""
    blend_temperature: PositiveFloat = 1.5
    """T_dist: the higher it is, the more the prototypes count for rarely predicted classes too."""
    alignment_weight: NonNegativeFloat = 1.0
    """The weight of the loss that pulls a strong view to its weak view's prototypes."""
    warmup_steps: NonNegativeInt = 5000
    """The number of steps before the blending and that loss start."""


class DASO(Wrapper):
    """Trains its base on a blend of the linear head's pseudo-labels and those from the nearest class prototypes."""

    settings: DASOSettings
    base: PseudoLabeling
    needs_of_base = "a base that makes pseudo-labels with one softmax head, and corrects nothing by class"

    def make_heads(self) -> Heads:
        base = self.base.make_heads()

        def heads(features: Features, noise: Tensor | None) -> Tensors:
            self._feature_width = features.pooled.shape[-1]
            return base(features, noise)

        return heads

    def forward(self, passes: Passes, views: Tensors) -> Outputs:
        return self.base.forward(passes, views) | {"averaged": passes.averaged(views["labeled"])}

    def initial_state(self) -> Arrays:
        classes = self.plan.num_classes
        queues = np.zeros((classes * self.settings.queue_size, self._feature_width), np.float32)
        by_class = {name: np.zeros(classes, np.float32) for name in ("next_slot", "guessed", "guessed_before")}
        return self.base.initial_state() | {"queues": queues} | by_class

    def updated_queues(self, step: Step) -> Tensors:
        """Return each class's ring buffer of features, with the labelled images of all replicas added."""
        features, labels = step.gather((step.outputs["averaged"]["feature"], self.labels(step)))
        size, next_slot = self.settings.queue_size, step.state["next_slot"]
        slots = ops.mod(next_slot + ops.cumsum(labels, axis=0) - 1, size)
        first_rows = size * ops.arange(self.plan.num_classes, dtype="float32")
        rows = ops.sum(labels * (slots + first_rows), axis=-1)
        queues = scatter_rows(step.state["queues"], ops.cast(rows, "int32"), features, rows >= 0)
        return {"queues": queues, "next_slot": ops.mod(next_slot + ops.sum(labels, axis=0), size)}

    def updated_counts(self, step: Step, pseudo_labels: Tensor) -> Tensors:
        """Return how often each class was predicted in this period of steps, and in the last complete one."""
        counts = step.state["guessed"] + step.mean(ops.mean(one_hot_argmax(pseudo_labels), axis=0))
        complete = ops.equal((step.number + 1) % self.plan.span(COUNTING_STEPS), 0)
        return {
            "guessed": ops.where(complete, 0.0, counts),
            "guessed_before": ops.where(complete, counts, step.state["guessed_before"]),
        }

    def _semantic_share(self, step: Step, linear: Tensor) -> Tensor:
        """Return υ, (U, 1): the prototypes' share in each blend, which is 1 for the most often predicted class."""
        counts = step.state["guessed_before"]
        by_class = ops.divide_no_nan(counts, ops.max(counts)) ** (1 / self.settings.blend_temperature)
        return ops.take(by_class, ops.argmax(linear, axis=-1))[:, None]

    def loss_terms(self, step: Step) -> LossTerms:
        settings = self.settings
        queues = self.updated_queues(step)
        # Only a prototype's direction counts, so a queue's empty slots do no harm.
        sums = ops.sum(ops.reshape(queues["queues"], (self.plan.num_classes, settings.queue_size, -1)), axis=1)
        prototypes = ops.transpose(layers.unit_length(sums)) / settings.prototype_temperature

        def similarity(view: str) -> Tensor:
            return ops.matmul(layers.unit_length(step.outputs[view]["feature"]), prototypes)

        linear, base_state = self.base.pseudo_labels(step)
        semantic = probabilities(similarity("weak"))
        warm = self.after(step, settings.warmup_steps)
        share = warm * self._semantic_share(step, linear)
        blended = (1 - share) * linear + share * semantic
        terms = self.base.loss_terms(replace(step, pseudo_labels=blended))
        terms = terms.joined(state=base_state | queues | self.updated_counts(step, blended))
        if "strong" not in self.base.views:  # As in MixMatch.
            return terms
        alignment = warm * settings.alignment_weight * ops.mean(cross_entropy(similarity("strong"), semantic))
        return terms.joined({"alignment": alignment})
