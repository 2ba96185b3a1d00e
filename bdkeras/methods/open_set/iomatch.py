"""IOMatch (Li et al., ICCV 2023): a softmax and a one-vs-all head together teach a head with a class for outliers.

Where the sources are silent or differ:
- As in the authors' code, and unlike the paper, the third head's loss waits an epoch and thresholds are not strict.
- There is no rotation task.
- The class always comes from the softmax. The paper's open-set tests read it from the third head.
"""

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from bdkeras.methods.base import Features, Heads, Step
from bdkeras.methods.memory import aligned_to_equal_shares
from bdkeras.methods.open_set import one_vs_all
from bdkeras.methods.stages import Arrays
from bdkeras.methods.standard.fixmatch import WeakToStrong
from bdkeras.methods.terms import LossTerms, Term, confident, probabilities
from bdkeras.runtime import Tensor, Tensors, keras, layers, ops
from bdkeras.settings.section import Section, Share

PROJECTION_WIDTH = 128


class IOMatchSettings(Section):
    """The settings under `iomatch`."""

    confidence_threshold: Share = 0.95
    """τ_p: the top probability from which a pseudo-label trains the softmax head."""
    open_threshold: Share = 0.5
    """τ_q: the top probability from which a target over K + 1 classes trains the open-set head."""
    consistency_weight: NonNegativeFloat = 1.0
    """λ_ui: the weight of the softmax head's loss on pseudo-labels."""
    one_vs_all_weight: NonNegativeFloat = 1.0
    """λ_mb: the weight of the one-vs-all head's loss."""
    open_weight: NonNegativeFloat = 1.0
    """λ_op: the weight of the open-set head's loss."""
    warmup_steps: NonNegativeInt = 1024
    """The number of steps before the open-set head's loss starts."""
    alignment_window: PositiveInt | None = None
    """The number of batches over which pseudo-labels are aligned to equal class shares, or null for no alignment."""


class IOMatch(WeakToStrong):
    """Trains a softmax head, a one-vs-all head, and on their product a third head with a class for outliers."""

    settings: IOMatchSettings
    threshold = 0.0
    threshold_rule = "novel if the open-set head gives its extra class the top score"

    def make_heads(self) -> Heads:
        classifier = super().make_heads()
        classes, initializer = self.plan.num_classes, self.plan.head_initializer
        pairs = keras.layers.Dense(2 * classes, use_bias=False, kernel_initializer=initializer, name="detector")
        open_set = keras.layers.Dense(classes + 1, kernel_initializer=initializer, name="open_head")
        projector = self.projector(PROJECTION_WIDTH)

        def heads(features: Features, noise: Tensor | None) -> Tensors:
            projection = projector(features.pooled)
            return classifier(features, noise) | {"pairs": pairs(projection), "open": open_set(projection)}

        return heads

    def decide(self, heads: Tensors) -> Tensors:
        return layers.ExtraClassDecision()(heads["logits"], heads["open"])

    def initial_state(self) -> Arrays:
        window = self.settings.alignment_window
        return {"mean_guesses": np.zeros((window, self.plan.num_classes), np.float32)} if window else {}

    def aligned_pseudo_labels(self, step: Step) -> tuple[Tensor, Tensors]:
        """Return the soft pseudo-labels, (U, K), and the state that aligning them changed."""
        weak = probabilities(step.outputs["weak"]["logits"])
        if not self.settings.alignment_window:
            return weak, {}
        return aligned_to_equal_shares(step, weak, self.plan.span(self.settings.alignment_window))

    def loss_terms(self, step: Step) -> LossTerms:
        settings = self.settings
        labels = self.labels(step)
        pseudo_labels, state = self.aligned_pseudo_labels(step)
        inlier = ops.sigmoid(ops.stop_gradient(one_vs_all.log_odds(step.outputs, "weak")))
        outlier = ops.sum(pseudo_labels * (1 - inlier), axis=-1)
        open_targets = ops.concatenate([pseudo_labels * inlier, outlier[:, None]], axis=-1)  # q
        accepted = confident(pseudo_labels, settings.confidence_threshold) * ops.cast(outlier < 0.5, "float32")
        open_accepted = confident(open_targets, settings.open_threshold)
        warm = self.after(step, settings.warmup_steps)
        terms = {
            "supervised": Term("labeled", labels),
            "consistency": Term("strong", pseudo_labels, settings.consistency_weight * accepted),
            "open_set": Term("strong", open_targets, warm * settings.open_weight * open_accepted, head="open"),
        }
        odds = one_vs_all.log_odds(step.outputs, "labeled")
        binary = one_vs_all.positive_loss(odds, labels) + one_vs_all.hardest_negative_loss(odds, labels)
        diagnostics = {"accepted": ops.mean(accepted), "open_accepted": ops.mean(open_accepted)}
        return LossTerms(terms | {"one_vs_all": settings.one_vs_all_weight * binary}, diagnostics, state)
