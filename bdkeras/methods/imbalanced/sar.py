"""A reconstruction of SaR (Lai et al., CVPR Workshops 2022): pseudo-labels lean to the rarely predicted classes.

Only the paper's abstract was to be had. The weights are those of the same first author's SAW (ICML 2022).
"""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import PositiveInt

from bdkeras.methods.base import Step
from bdkeras.methods.pseudo_labeling import PseudoLabeling
from bdkeras.methods.stages import Arrays, Review, Scan, Stage
from bdkeras.methods.terms import LossTerms, normalized
from bdkeras.methods.wrapper import Wrapper
from bdkeras.settings.section import Section


class SaRSettings(Section):
    """The settings under `sar`, which is a reconstruction."""

    base: Literal["fixmatch", "mixmatch"] = "fixmatch"
    """The wrapped method, whose own settings apply too."""
    count_every: PositiveInt = 500
    """The number of steps between two counts of the pool's predicted classes."""


def class_weights(counts: np.ndarray) -> np.ndarray:
    """Return weights in inverse proportion to each class's effective number of images."""
    counts = np.maximum(counts, 1)
    weights = 1 / (1 - (1 - 1 / counts.mean()) ** counts)
    return weights / weights.mean()


class SaR(Wrapper):
    """A reconstruction: trains its base on pseudo-labels that are weighted against the often predicted classes."""

    settings: SaRSettings
    base: PseudoLabeling
    needs_of_base = "a base that makes pseudo-labels with one softmax head, and corrects nothing by class"

    @property
    def stages(self) -> list[Stage]:
        period = self.plan.scan_period(self.settings.count_every)
        return [Stage(), Stage(period, review_every=period, scans=(Scan("unlabeled", "plain"),))]

    def initial_state(self) -> Arrays:
        return self.base.initial_state() | {"class_weights": np.ones(self.plan.num_classes, np.float32)}

    def review(self, review: Review) -> Arrays:
        predicted = review.scans["unlabeled"]["scores"].argmax(axis=1)
        return {"class_weights": class_weights(np.bincount(predicted, minlength=self.plan.num_classes))}

    def loss_terms(self, step: Step) -> LossTerms:
        refined = normalized(step.state["class_weights"] * self.base.weak_probabilities(step))
        return self.base.loss_terms(replace(step, pseudo_labels=self.base.sharpened(refined)))
