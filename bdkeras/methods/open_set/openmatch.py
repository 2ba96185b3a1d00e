"""OpenMatch (Saito et al., NeurIPS 2021): a one-vs-all head picks out the inliers, and FixMatch trains on those.

Where the sources are silent or differ:
- We follow the port behind the published tables, not the authors' code: a warm-up of 5 epochs, the full unlabelled
  batch, weak views throughout, and entropy averaged over classes.
- In both, the pass over the selected images updates batch norm's statistics. Here it does so only in the variant
  `shared-statistics` and in the recipes of the published tables.
- A short run selects more often than published, but at most four times in a pass over the pool.
- Two weak views of frozen features are the same, so the agreement loss does nothing there.
"""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from bdkeras.data.batches import View
from bdkeras.methods.base import LABELED, WEAK, Heads, Outputs, Overrides, Passes, Step
from bdkeras.methods.memory import as_table, selected_pool, selected_share
from bdkeras.methods.open_set import one_vs_all
from bdkeras.methods.stages import Arrays, Review, Stage, Streams
from bdkeras.methods.standard.fixmatch import WeakToStrong
from bdkeras.methods.terms import LossTerms, Term, confident, probabilities
from bdkeras.runtime import Tensors, keras, layers, ops
from bdkeras.settings.section import Section, Share

DETECTOR_VIEWS = {
    "labeled": LABELED,
    "labeled_2": LABELED,
    "pool": View("second_pool", "weak"),
    "pool_2": View("second_pool", "weak"),
}


class OpenMatchSettings(Section):
    """The settings under `openmatch`."""

    confidence_threshold: Share = 0.0
    """τ: the top probability from which a selected image's pseudo-label counts."""
    consistency_weight: NonNegativeFloat = 1.0
    """The weight of FixMatch's loss on the selected images."""
    entropy_weight: NonNegativeFloat = 0.1
    """λ_em: the weight of the one-vs-all head's entropy on the pool."""
    agreement_weight: NonNegativeFloat = 0.5
    """λ_socr: the weight of that head's disagreement between two views of a pool image."""
    warmup_steps: NonNegativeInt = 5 * 1024
    """The number of steps before the first selection of inliers: the paper's E_fix epochs."""
    select_every: PositiveInt = 1024
    """The number of steps between two selections, each of which classifies the whole pool."""
    # The selection is skewed and half its views are strong, so its batch statistics suit no image met in use.
    quiet_selection: bool = True
    """Leave batch norm's moving statistics alone in the pass over the selected images."""


class OpenMatch(WeakToStrong):
    """Trains a one-vs-all head on the whole pool, and FixMatch on the images that it selects as inliers."""

    settings: OpenMatchSettings
    variants: ClassVar[Mapping[str, Overrides]] = {"shared-statistics": {"openmatch.quiet_selection": False}}
    threshold = 0.0
    threshold_rule = one_vs_all.RULE

    @property
    def views(self) -> Mapping[str, View]:
        return {**DETECTOR_VIEWS, **super().views}

    @property
    def stages(self) -> list[Stage]:
        start, period = self.plan.span(self.settings.warmup_steps), self.plan.scan_period(self.settings.select_every)
        return [Stage(views=DETECTOR_VIEWS), Stage(start, review_every=period, scans=(WEAK,))]

    def make_heads(self) -> Heads:
        classifier = super().make_heads()
        classes, initializer = self.plan.num_classes, self.plan.head_initializer
        pairs = keras.layers.Dense(2 * classes, use_bias=False, kernel_initializer=initializer, name="detector")
        # With no bias, the head needs a direction that all features share. Pretrained ones are centred and lack it.
        lifted = keras.layers.Rescaling(1.0, offset=float(self.plan.pretrained))
        return lambda features, noise: classifier(features, noise) | {"pairs": pairs(lifted(features.pooled))}

    def decide(self, heads: Tensors) -> Tensors:
        return layers.OneVsAllDecision()(heads["logits"], heads["pairs"])

    def forward(self, passes: Passes, views: Tensors) -> Outputs:
        outputs = passes.joint({name: views[name] for name in DETECTOR_VIEWS})
        if "weak" in views:
            selected = {name: views[name] for name in ("weak", "strong")}
            outputs |= passes.joint(selected, tracked=not self.settings.quiet_selection)
        return outputs

    def initial_state(self) -> Arrays:
        return {"selected": np.ones(self.plan.pool_capacity, np.float32)}

    def review(self, review: Review) -> Arrays:
        inliers = review.scans["unlabeled"]["novelty"] < self.threshold
        if not inliers.any():  # An empty stream cannot be drawn from, so the last selection stays.
            return {}
        return {"selected": as_table(inliers, self.plan.pool_capacity)}

    def subsets(self, review: Review) -> Streams:
        return selected_pool(review)

    def _selection_terms(self, step: Step) -> LossTerms:
        """Return FixMatch's terms on the selected inliers."""
        pseudo_labels = probabilities(step.outputs["weak"]["logits"])
        accepted = confident(pseudo_labels, self.settings.confidence_threshold)
        terms = self.fixmatch_terms(step, pseudo_labels, accepted, self.settings.consistency_weight)
        return terms.joined(diagnostics={"accepted_as_inliers": selected_share(step)})

    def loss_terms(self, step: Step) -> LossTerms:
        settings, outputs = self.settings, step.outputs
        labels = self.labels(step)
        terms = self._selection_terms(step) if "weak" in outputs else LossTerms({})
        halves = {"supervised": Term("labeled", labels, 0.5), "supervised_2": Term("labeled_2", labels, 0.5)}
        odds = one_vs_all.log_odds(outputs, "labeled", "labeled_2")
        targets = ops.tile(labels, (2, 1))
        first = one_vs_all.log_odds(outputs, "pool")
        second = one_vs_all.log_odds(outputs, "pool_2")
        detector = {
            "one_vs_all": one_vs_all.positive_loss(odds, targets) + one_vs_all.hardest_negative_loss(odds, targets),
            "entropy": settings.entropy_weight * one_vs_all.entropy_loss(ops.concatenate([first, second])),
            "agreement": settings.agreement_weight * one_vs_all.agreement_loss(first, second),
        }
        return terms.joined(halves | detector)
