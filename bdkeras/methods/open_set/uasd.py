"""UASD (Chen et al., AAAI 2020): an image's target is the mean of all its past predictions, if that is sure enough.

Where the sources are silent or differ:
- The threshold τ should come from held-out images, which the benchmark lacks. Here it is the mean confidence on the
  labelled images, even with `--val`. That is stricter, as they are trained on.
- As in the authors' code, the loss's weight jumps to 0.29 halfway through its ramp, and τ is set in every step. The
  paper may have a smooth ramp, and set τ once an epoch.
"""

from collections.abc import Mapping
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, NonNegativeFloat

from bdkeras.data.batches import Sampling, View
from bdkeras.methods.base import LABELED, WEAK, Overrides, Step
from bdkeras.methods.memory import add_to_table, gather_from_table
from bdkeras.methods.open_set.otsu import novelty_at
from bdkeras.methods.stages import Arrays, Review
from bdkeras.methods.supervised import Supervised
from bdkeras.methods.terms import LossTerms, confident, cross_entropy, probabilities
from bdkeras.runtime import Tensor, ops
from bdkeras.settings.section import Section

FIRST_THRESHOLD = 0.9


class UASDSettings(Section):
    """The settings under `uasd`."""

    distillation_weight: NonNegativeFloat = 1.0
    """The weight of the loss on the mean predictions."""
    ramp_share: Annotated[float, Field(gt=0, le=1)] = 0.4
    """The share of the run after which that loss has its whole weight. It has none for the first half of that."""


def mean_predictions(sums: Tensor) -> Tensor:
    """Return the mean of each image's past predictions, or zeros for one that has none."""
    return sums / ops.maximum(1.0, ops.sum(sums, axis=-1, keepdims=True))


class UASD(Supervised):
    """Trains on the images whose mean prediction is as sure as that of the labelled images is on average."""

    settings: UASDSettings
    defaults: ClassVar[Overrides] = {"train.unlabeled_batch": 64}
    target_views = ()
    threshold = None
    threshold_rule = "novel if the top probability is below the labelled images' mean over the run"

    @property
    def streams(self) -> Mapping[str, Sampling]:
        return {**super().streams, "labeled": Sampling("labeled", indexed=True)}

    @property
    def views(self) -> Mapping[str, View]:
        return {"labeled": LABELED, "weak": WEAK}

    def initial_state(self) -> Arrays:
        plan = self.plan
        return {
            "labeled_sums": np.zeros((plan.class_counts.sum(), plan.num_classes), np.float32),
            "unlabeled_sums": np.zeros((plan.pool_capacity, plan.num_classes), np.float32),
            "threshold": np.array(FIRST_THRESHOLD, np.float32),
        }

    def learned_threshold(self, review: Review) -> float:
        return novelty_at(float(review.state["threshold"]))

    def loss_terms(self, step: Step) -> LossTerms:
        logits = {view.stream: step.outputs[name]["logits"] for name, view in self.views.items()}
        sums = [gather_from_table(step, f"{stream}_sums", stream) for stream in logits]
        targets = mean_predictions(ops.concatenate(sums))
        accepted = confident(targets, step.state["threshold"])
        distillation = step.mean_where(accepted, cross_entropy(ops.concatenate(list(logits.values())), targets))
        progress = ops.minimum(1.0, ops.cast(step.number, "float32") / (self.settings.ramp_share * self.plan.steps))
        weight = self.settings.distillation_weight * ops.where(progress < 0.5, 0.0, ops.exp(-5 * (1 - progress) ** 2))

        state = {
            f"{stream}_sums": add_to_table(step, f"{stream}_sums", probabilities(values), stream)
            for stream, values in logits.items()
        }
        sureness = ops.max(mean_predictions(state["labeled_sums"]), axis=-1)
        state["threshold"] = ops.sum(sureness) / ops.sum(ops.cast(sureness > 0, "float32"))
        diagnostics = {"accepted": ops.mean(accepted), "threshold": state["threshold"]}
        return super().loss_terms(step).joined({"distillation": weight * distillation}, diagnostics, state)
