"""FreeMatch (Wang et al., ICLR 2023): thresholds that follow the model's confidence, and a fairness term.

The defaults are the USB library's for CIFAR. So the fairness weight is 0.001, where the paper has 0.01 to 0.05, and the
threshold follows the mean confidence with no quantile or cap.
"""

from typing import ClassVar

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt

from bdkeras.methods.base import Overrides, Step
from bdkeras.methods.stages import Arrays
from bdkeras.methods.standard.fixmatch import WeakToStrong
from bdkeras.methods.terms import LossTerms, confident, one_hot_argmax, probabilities
from bdkeras.runtime import Tensor, Tensors, ops
from bdkeras.settings.section import Decay, Section


class FreeMatchSettings(Section):
    """The settings under `freematch`."""

    decay: Decay = 0.999
    """m: the decay of the moving averages that set the thresholds."""
    consistency_weight: NonNegativeFloat = 1.0
    """The weight of the loss on pseudo-labels."""
    fairness_weight: NonNegativeFloat = 0.001
    """The weight of the term that favours varied predictions."""
    warmup_steps: NonNegativeInt = 0
    """The number of steps before the pool's losses start."""


def histogram_normalized(mean_probabilities: Tensor, histogram: Tensor) -> Tensor:
    """Divide each class's mean probability by its share of the predictions, and scale the result to add up to 1."""
    ratio = ops.divide_no_nan(mean_probabilities, histogram)
    return ops.divide_no_nan(ratio, ops.sum(ratio))


class FreeMatch(WeakToStrong):
    """Trains as FixMatch does, with thresholds that are moving averages of the model's own confidence."""

    settings: FreeMatchSettings
    # As in FlexMatch: the first thresholds accept every pseudo-label.
    pretrained_defaults: ClassVar[Overrides] = {**WeakToStrong.pretrained_defaults, "freematch.warmup_steps": 1024}

    def initial_state(self) -> Arrays:
        uniform = np.full(self.plan.num_classes, 1 / self.plan.num_classes, np.float32)
        return {"confidence": np.array(uniform[0]), "mean_guess": uniform, "histogram": uniform}

    def moving_averages(self, step: Step, pseudo_labels: Tensor) -> Tensors:
        """Return the next state: the averages of the top probability, of all probabilities and of the top class."""
        by_image = {
            "confidence": ops.max(pseudo_labels, axis=-1),
            "mean_guess": pseudo_labels,
            "histogram": one_hot_argmax(pseudo_labels),
        }
        means = step.mean({name: ops.mean(values, axis=0) for name, values in by_image.items()})
        decay = self.plan.decay(self.settings.decay)
        return {name: decay * step.state[name] + (1 - decay) * means[name] for name in by_image}

    def fairness(self, step: Step, state: Tensors, accepted: Tensor) -> Tensor:
        """Return the fairness term, which is minus a cross-entropy, as published."""
        strong = ops.softmax(step.outputs["strong"]["logits"])
        replica_mean = ops.mean(accepted[:, None] * strong, axis=0)
        replica_histogram = ops.mean(accepted[:, None] * one_hot_argmax(strong), axis=0)
        batch_mean, histogram = step.mean((replica_mean, replica_histogram))
        # The value is the whole batch's, and each replica supplies the gradient of its own share.
        mean = replica_mean + ops.stop_gradient(batch_mean - replica_mean)
        current = histogram_normalized(mean, histogram)
        target = histogram_normalized(state["mean_guess"], state["histogram"])
        loss = ops.sum(target * ops.log(current + 1e-12))
        return loss * ops.cast(ops.sum(histogram) > 0, "float32")

    def loss_terms(self, step: Step) -> LossTerms:
        settings = self.settings
        pseudo_labels = probabilities(step.outputs["weak"]["logits"])
        state = self.moving_averages(step, pseudo_labels)
        thresholds = state["confidence"] * state["mean_guess"] / ops.max(state["mean_guess"])
        accepted = confident(pseudo_labels, ops.take(thresholds, ops.argmax(pseudo_labels, axis=-1)))
        accepted *= self.after(step, settings.warmup_steps)
        terms = self.fixmatch_terms(step, pseudo_labels, accepted, settings.consistency_weight).joined(state=state)
        fairness = settings.fairness_weight * self.fairness(step, state, accepted)
        return terms.joined({"fairness": fairness})
