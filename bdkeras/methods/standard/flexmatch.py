"""FlexMatch (Zhang et al., NeurIPS 2021): FixMatch with a lower threshold for the classes that have learned less.

The defaults are the USB library's for CIFAR.
"""

from typing import ClassVar

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt

from bdkeras.methods.base import Overrides, Step
from bdkeras.methods.memory import scatter_to_table
from bdkeras.methods.stages import Arrays
from bdkeras.methods.standard.fixmatch import WeakToStrong
from bdkeras.methods.terms import LossTerms, confident, probabilities
from bdkeras.runtime import Tensor, ops
from bdkeras.settings.section import Section, Share

NO_CLASS = -1


class FlexMatchSettings(Section):
    """The settings under `flexmatch`."""

    confidence_threshold: Share = 0.95
    """τ: the threshold of the class that has learned most, and the probability from which an image counts for it."""
    consistency_weight: NonNegativeFloat = 1.0
    """The weight of the loss on pseudo-labels."""
    threshold_warmup: bool = True
    """Keep all thresholds low while many images have no confident class yet."""
    warmup_steps: NonNegativeInt = 0
    """The number of steps before the pool's loss starts."""


class FlexMatch(WeakToStrong):
    """Trains as FixMatch does, with each class's threshold scaled by how many pool images it has won."""

    settings: FlexMatchSettings
    # Fixed features never unlearn the first steps' pseudo-labels, which a threshold of 0 would all accept.
    pretrained_defaults: ClassVar[Overrides] = {**WeakToStrong.pretrained_defaults, "flexmatch.warmup_steps": 1024}

    def initial_state(self) -> Arrays:
        return {"last_confident_class": np.full(self.plan.pool_capacity, NO_CLASS, np.float32)}

    def class_thresholds(self, step: Step) -> Tensor:
        """Return each class's threshold, (K)."""
        recorded = step.state["last_confident_class"]
        bins = ops.cast(recorded - NO_CLASS, "int32")  # Bin 0 takes the images with no class yet.
        counts = ops.segment_sum(ops.ones_like(recorded), bins, self.plan.num_classes + 1)[1:]
        undecided = step.pool_size - ops.sum(counts) if self.settings.threshold_warmup else 0.0
        progress = ops.divide_no_nan(counts, ops.maximum(ops.max(counts), undecided))  # β
        return self.settings.confidence_threshold * progress / (2 - progress)

    def loss_terms(self, step: Step) -> LossTerms:
        settings = self.settings
        pseudo_labels = probabilities(step.outputs["weak"]["logits"])
        classes = ops.argmax(pseudo_labels, axis=-1)
        accepted = confident(pseudo_labels, ops.take(self.class_thresholds(step), classes))
        accepted *= self.after(step, settings.warmup_steps)
        certain = confident(pseudo_labels, settings.confidence_threshold)
        recorded = scatter_to_table(step, "last_confident_class", ops.cast(classes, "float32"), certain)
        terms = self.fixmatch_terms(step, pseudo_labels, accepted, settings.consistency_weight)
        return terms.joined(state={"last_confident_class": recorded})
