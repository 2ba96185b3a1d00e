"""BALMS (Ren et al., NeurIPS 2020): a new head learns by balanced softmax, under a sampler that is itself learned.

Where the sources are silent or differ:
- This form has both stages and the sampler. The row in ABC's paper may be of the one-stage form.
- The authors' sampler draws from all images, with Gumbel noise. Here batches are drawn uniformly, and weighted as the
  updated sampler would draw on average. The trial step is as L2AC's.
"""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from bdkeras.methods.adam import adam_update, with_moments
from bdkeras.methods.base import Outputs, Passes, Step
from bdkeras.methods.bilevel import hypergradients
from bdkeras.methods.imbalanced.crt import CRT, CRTSettings
from bdkeras.methods.stages import Arrays
from bdkeras.methods.terms import LossTerms, cross_entropy
from bdkeras.runtime import Tensor, Tensors, ops


class BALMSSettings(CRTSettings):
    """The settings under `balms`."""

    base: Literal["supervised"] = "supervised"
    """The method of the first stage."""
    head_share: Annotated[float, Field(gt=0, lt=1)] = 2 / 15
    """The last share of the run, in which only the new head trains."""
    learning_rate: PositiveFloat = 0.01
    """The rate of the sampler's own Adam."""


class BALMS(CRT):
    """Trains on the labels, then freezes the network and trains a new head on logits shifted by the class counts."""

    settings: BALMSSettings
    needs_of_base = "a base that learns from the labels alone"
    head_views = ("labeled", "balanced")

    @classmethod
    def frozen_steps(cls, settings: BALMSSettings, usual: int) -> int:
        """Give the new head, which has only a small share of the run, time to learn."""
        return 3 * usual

    def initial_state(self) -> Arrays:
        return with_moments({"sampler": np.zeros(self.plan.num_classes, np.float32)})

    def forward(self, passes: Passes, views: Tensors) -> Outputs:
        if "balanced" not in views:
            return self.base.forward(passes, views)
        return {name: passes.inference(view) for name, view in views.items()}

    def balanced_softmax(self, logits: Tensor, labels: Tensor, sampler: Tensor) -> Tensor:
        """Return the loss that is expected if an image of class k is drawn in proportion to σ(ψ_k)."""
        rates = ops.sigmoid(sampler) / ops.sum(self.plan.class_shares * ops.sigmoid(sampler))
        return ops.mean(
            ops.sum(labels * rates, axis=-1) * cross_entropy(logits + np.log(self.plan.class_shares), labels)
        )

    def loss_terms(self, step: Step) -> LossTerms:
        if "balanced" not in step.outputs:
            return self.base.loss_terms(step)
        labels = self.labels(step)

        def logits_of(passes: Passes, view: str) -> Tensor:
            return passes.head("balanced_head", ops.stop_gradient(step.outputs[view]["feature"]))

        def training_loss(passes: Passes, own: Tensors) -> Tensor:
            return self.balanced_softmax(logits_of(passes, "labeled"), labels, own["sampler"])

        def balanced_loss(passes: Passes) -> Tensor:
            return ops.mean(cross_entropy(logits_of(passes, "balanced"), self.labels(step, "balanced")))

        gradients = hypergradients(step, ["sampler"], training_loss, balanced_loss, "balanced_head")
        state = adam_update(step.state, gradients, step.number - self.base.plan.steps + 1, self.settings.learning_rate)
        return LossTerms({"balanced_softmax": training_loss(step.passes, state)}, state=state)
