"""OSP (Wang et al., CVPR 2023): T2T, with what an image shares with similar outliers pruned from its feature.

Where the sources are silent or differ:
- The released code never fills its banks of outliers, and so only shrinks each feature. Here they are filled, each with
  at most the pool's size over the number of classes, and the log has `banked_outliers`.
- That code banks outliers whose top probability is below 0.2, which cannot happen with five classes or fewer.
- γ is the code's 0.6; the paper's may be 0.8. The backbone is the run's, not the code's wider one with noise.
- The second stage starts from the last weights, not the best checkpoint, and has T2T's two passes, not one for each
  view. With a pretrained backbone it also has T2T's rates.
"""

import math
from dataclasses import replace

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from bdkeras.data.batches import Draws
from bdkeras.methods.base import Features, Heads, Step
from bdkeras.methods.memory import as_table
from bdkeras.methods.open_set.otsu import chance_known, otsu
from bdkeras.methods.open_set.t2t import SELECTION_SCAN, T2T, RunShare, T2TSettings
from bdkeras.methods.stages import Arrays, Review, Scan, Stage
from bdkeras.methods.terms import LossTerms, Term, cross_entropy
from bdkeras.runtime import Tensor, Tensors, ops
from bdkeras.settings.section import Share

REFILL_SCAN = Scan("whole_pool", "weak", ("scores", "feature"), live=True)
# An outlier's match is below this, and within this share of the way from the lowest match to Otsu's threshold.
OUTLIER_MATCH = 0.2


class OSPSettings(T2TSettings):
    """The settings under `osp`."""

    warmup_share: RunShare = 1 / 3
    """The first share of the run, in which the pool serves only the rotation task."""
    ramp_share: RunShare = 4 / 15
    """The share of the run over which the pool's other losses then rise from 0."""
    select_share: RunShare = 2 / 15
    """The share of the run between two selections of inliers and outliers."""
    later_rate: PositiveFloat = 1 / 30
    """The share of the learning rate with which the optimiser restarts after the warm-up."""
    pruning_strength: Share = 0.6
    """γ: how much of a feature's part along an outlier's is taken away."""
    bank_size: PositiveInt = 5000
    """The most outliers' features that are kept for each class."""
    refill_every: PositiveInt = 1000
    """The number of steps between two scans that add to those."""
    outlier_confidence: Share | None = None
    """The top probability below which an outlier is added, or null for 2 / classes but at least 0.2."""


class OSP(T2T):
    """Trains as T2T does, and keeps outliers' features, whose direction it takes out of those that it classifies."""

    settings: OSPSettings

    @property
    def draws(self) -> Draws:
        return Draws({**super().draws.each, "bank_labeled": "labeled", "bank_strong": "unlabeled"})

    @property
    def stages(self) -> list[Stage]:
        """T2T's, with each stretch between two selections cut in two: its start has both scans, and the rest one."""
        first, second = super().stages
        between_selections = self.steps_in(self.settings.select_share)
        period = min(between_selections, self.plan.scan_period(self.settings.refill_every))
        stages = [first]
        for start in range(second.start, self.plan.steps, between_selections):
            restart = second.restart if start == second.start else None
            stages.append(replace(second, start=start, scans=(SELECTION_SCAN, REFILL_SCAN), restart=restart))
            if period < between_selections:
                stages.append(Stage(start + period, review_every=period, scans=(REFILL_SCAN,), rate=second.rate))
        return stages

    def make_heads(self) -> Heads:
        base = super().make_heads()

        def heads(features: Features, noise: Tensor | None) -> Tensors:
            self._feature_width = features.pooled.shape[-1]
            return base(features, noise)

        return heads

    def initial_state(self) -> Arrays:
        classes, capacity = self.plan.num_classes, self.plan.pool_capacity
        size = min(self.settings.bank_size, math.ceil(capacity / classes))
        return super().initial_state() | {
            "outlier": np.zeros(capacity, np.float32),
            "banks": np.zeros((classes, size, self._feature_width), np.float32),
            "bank_counts": np.zeros(classes, np.float32),
        }

    def review(self, review: Review) -> Arrays:
        changes = {}
        if "unlabeled" in review.scans:
            matches = chance_known(review.scans["unlabeled"]["novelty"])
            cut = min(OUTLIER_MATCH, matches.min() + OUTLIER_MATCH * (otsu(matches) - matches.min()))
            changes = super().review(review) | {"outlier": as_table(matches < cut, self.plan.pool_capacity)}
        return changes | self.refilled_banks(review.state | changes, review.scans["whole_pool"])

    def refilled_banks(self, state: Arrays, scan: Arrays) -> Arrays:
        """Return each class's bank, newest first, with the unsure outliers that are closest to that class added."""
        confidence = self.settings.outlier_confidence
        if confidence is None:
            confidence = max(0.2, 2 / self.plan.num_classes)
        added = (state["outlier"][: len(scan["scores"])] > 0) & (scan["scores"].max(axis=1) < confidence)
        banks, counts = state["banks"].copy(), state["bank_counts"].copy()
        for label, bank in enumerate(banks):
            features = scan["feature"][added & (scan["scores"].argmax(axis=1) == label)]
            banks[label] = np.concatenate([features, bank])[: len(bank)]
            counts[label] = min(len(bank), counts[label] + len(features))
        return {"banks": banks, "bank_counts": counts}

    def pruned_logits(self, step: Step, view: str, classes: Tensor) -> Tensor:
        """Return the logits of a view's features, each pruned along a random outlier from its class's bank."""
        banks, counts, features = step.state["banks"], step.state["bank_counts"], step.outputs[view]["feature"]
        first_filled = ops.argmax(ops.cast(counts > 0, "float32"))
        bank = ops.where(ops.take(counts, classes) > 0, classes, first_filled)
        rows = bank * banks.shape[1] + ops.cast(step.draws[f"bank_{view}"] * ops.take(counts, bank), "int32")
        outliers = ops.take(ops.reshape(banks, (-1, banks.shape[2])), rows, axis=0)
        # While all banks are empty, the outlier is 0 and nothing is pruned.
        along = ops.divide_no_nan(ops.sum(features * outliers, axis=-1), ops.sum(outliers * outliers, axis=-1))
        return step.passes.head("head", features - self.settings.pruning_strength * along[:, None] * outliers)

    def classifier_terms(self, step: Step, ramp: Tensor) -> LossTerms:
        labels = step.streams["labeled"]["label"]
        labeled = self.pruned_logits(step, "labeled", labels)
        strong = self.pruned_logits(step, "strong", ops.argmax(step.outputs["strong"]["logits"], axis=-1))
        terms = {
            "supervised": Term("labeled", labels, 0.5),
            "supervised_pruned": 0.5 * ops.mean(cross_entropy(labeled, labels)),
            "consistency": 0.5 * ramp * self.consistency(step, "weak", strong),
            "labeled_consistency": 0.5 * ramp * self.consistency(step, "labeled", labeled),
        }
        return LossTerms(terms, {"banked_outliers": ops.sum(step.state["bank_counts"])})
