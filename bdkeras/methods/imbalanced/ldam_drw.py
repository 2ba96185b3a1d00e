"""LDAM-DRW (Cao et al., NeurIPS 2019): rare classes get a wider margin, and late in the run more weight.

The optimiser and its schedule are the run's, so the rate does not drop when the weights start. Sources give β as 0.9999
or 0.999; the default is the authors'.
"""

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from bdkeras.methods.base import Heads, Step
from bdkeras.methods.supervised import Supervised
from bdkeras.methods.terms import LossTerms, cross_entropy
from bdkeras.runtime import layers, ops
from bdkeras.settings.section import Decay, Section, Share


class LDAMSettings(Section):
    """The settings under `ldam-drw`."""

    margin: NonNegativeFloat = 0.5
    """The rarest class's margin, as a cosine."""
    scale: PositiveFloat = 30.0
    """The factor from a cosine to a logit."""
    reweighting_share: Share = 0.2
    """The last share of the run, in which the classes are weighted."""
    effective_decay: Decay = 0.9999
    """β: a class of n images has the weight 1 / (1 − βⁿ)."""


class LDAM(Supervised):
    """Trains a cosine classifier on the labels, with a margin and a deferred weight for each class."""

    settings: LDAMSettings

    def make_heads(self) -> Heads:
        classifier = layers.CosineHead(self.plan.num_classes, self.settings.scale, name="head")
        return lambda features, noise: {"logits": classifier(features.pooled)}

    def loss_terms(self, step: Step) -> LossTerms:
        settings, counts, labels = self.settings, self.plan.class_counts, self.labels(step)
        margins = (settings.scale * settings.margin * (counts.min() / counts) ** 0.25).astype(np.float32)
        losses = cross_entropy(step.outputs["labeled"]["logits"] - margins * labels, labels)
        by_class = (1 / (1 - settings.effective_decay**counts)).astype(np.float32)
        reweighting = step.number >= round((1 - settings.reweighting_share) * self.plan.steps)
        weights = ops.where(reweighting, ops.sum(labels * by_class, axis=-1), 1.0)
        return LossTerms({"supervised": step.mean_where(weights, losses)})
