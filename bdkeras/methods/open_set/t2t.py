"""T2T (Huang et al., ICCV 2021): a head that matches images with classes selects the inliers, and all learn turns.

Where the sources are silent or differ:
- The published lengths become shares of the run. In place of a second optimiser, the run's own restarts once.
- A selection applies at once, where the original first finishes its pass over the old one.
- With two classes, the matching loss has no random wrong class.
"""

from collections.abc import Mapping
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from bdkeras.augment.geometry import quarter_turns
from bdkeras.data.batches import Draw, Draws, Sampling, View
from bdkeras.methods.base import Features, Heads, Outputs, Overrides, Passes, Step
from bdkeras.methods.memory import as_table, selected_pool, selected_share
from bdkeras.methods.open_set.otsu import chance_known, novelty_at, otsu
from bdkeras.methods.stages import Arrays, Review, Scan, Stage, Streams
from bdkeras.methods.standard.fixmatch import WeakToStrong
from bdkeras.methods.terms import (
    LossTerms,
    Term,
    binary_cross_entropy,
    confident,
    kl_divergence,
    one_hot_argmax,
    probabilities,
)
from bdkeras.runtime import Tensor, Tensors, keras, layers, ops
from bdkeras.settings.schema import Settings as RunSettings
from bdkeras.settings.section import Section, Share
from bdscreen.common.errors import UsageError

RunShare = Annotated[float, Field(gt=0, lt=1)]
SELECTION_SCAN = Scan("unlabeled", "plain", live=True)


class T2TSettings(Section):
    """The settings under `t2t`."""

    confidence_threshold: Share = 0.8
    """The top probability from which a selected image's pseudo-label counts."""
    temperature: PositiveFloat = 0.4
    """The temperature that sharpens a pseudo-label."""
    rotation_weight: NonNegativeFloat = 1.0
    """The weight of the task of telling four quarter-turns apart."""
    warmup_share: RunShare = 0.2
    """The first share of the run, in which the pool serves only that task."""
    ramp_share: RunShare = 0.16
    """The share of the run over which the pool's other losses then rise from 0."""
    select_share: RunShare = 0.08
    """The share of the run between two selections of inliers."""
    later_rate: PositiveFloat = 1.0
    """The share of the learning rate with which the optimiser restarts after the warm-up."""


class T2T(WeakToStrong):
    """Trains a matching head and a rotation task, and after a first stage strong views of the matched pool images."""

    settings: T2TSettings
    defaults: ClassVar[Overrides] = {"train.unlabeled_batch": 320}
    # A matching head that is still untrained at the first selection may settle on the outliers, and a frozen run's
    # usual steps and rate leave it so.
    pretrained_defaults: ClassVar[Overrides] = {
        **WeakToStrong.pretrained_defaults,
        "train.optimizer": "adam",
        "train.learning_rate": 0.01,
        "t2t.warmup_share": 0.6,
        "t2t.later_rate": 0.1,
        "t2t.rotation_weight": 0,
    }
    threshold = None
    threshold_rule = "novel if the image's match with its closest class is below Otsu's threshold on the pool"

    @classmethod
    def check(cls, settings: RunSettings) -> None:
        if settings.section(T2TSettings).rotation_weight:
            advice = f"Set {settings.method}.rotation_weight=0."
            if settings.pretrained:
                raise UsageError(f"The rotation task is for training from scratch. {advice}")
            if "any-rotation" in settings.augment.presets:
                raise UsageError(f"The rotation task cannot be learned under the any-rotation preset. {advice}")

    @classmethod
    def frozen_steps(cls, settings: T2TSettings, usual: int) -> int:
        """Give the matching head, which starts at random, time to learn."""
        return 2 * usual

    @property
    def streams(self) -> Mapping[str, Sampling]:
        return {**super().streams, "whole_pool": Sampling("pool")}

    @property
    def views(self) -> Mapping[str, View]:
        return {**super().views, "pool": View("whole_pool", "weak")}

    @property
    def draws(self) -> Draws:
        by_class = (self.plan.num_classes,)
        return Draws({"wrong_class": Draw("labeled", by_class), "other_class": Draw("whole_pool", by_class)})

    def steps_in(self, share: float) -> int:
        """Return a share of the run as a number of steps, at least 1."""
        return max(1, round(share * self.plan.steps))

    @property
    def stages(self) -> list[Stage]:
        settings = self.settings
        start, period = self.steps_in(settings.warmup_share), self.steps_in(settings.select_share)
        second = Stage(start, None, period, (SELECTION_SCAN,), restart="optimizer", rate=settings.later_rate)
        return [Stage(views=("labeled", "pool")), second]

    def make_heads(self) -> Heads:
        classifier, matching = super().make_heads(), layers.MatchingHead(name="matching")
        rotation = keras.layers.Dense(4, name="rotation_head")

        def heads(features: Features, noise: Tensor | None) -> Tensors:
            outputs = classifier(features, noise)
            outputs["known"] = matching(features.pooled, outputs["logits"])
            return outputs | {"rotation": rotation(features.pooled)} if self.settings.rotation_weight else outputs

        return heads

    def decide(self, heads: Tensors) -> Tensors:
        return layers.DetectorDecision()(heads["logits"], heads["known"])

    def initial_state(self) -> Arrays:
        return {"selected": np.ones(self.plan.pool_capacity, np.float32)}

    def review(self, review: Review) -> Arrays:
        matches = chance_known(review.scans["unlabeled"]["novelty"])
        inliers = matches > otsu(matches)
        # An empty stream cannot be drawn from, so the last selection would stay.
        return {"selected": as_table(inliers, self.plan.pool_capacity)} if inliers.any() else {}

    def subsets(self, review: Review) -> Streams:
        return selected_pool(review)

    def learned_threshold(self, review: Review) -> float:
        return novelty_at(otsu(chance_known(review.scans["unlabeled"]["novelty"])))

    def forward(self, passes: Passes, views: Tensors) -> Outputs:
        outputs = passes.joint({name: view for name, view in views.items() if name != "pool"})
        return outputs | passes.joint(
            {"pool": quarter_turns(views["pool"]) if self.settings.rotation_weight else views["pool"]}
        )

    def matches(self, step: Step, features: Tensor, classes: list[Tensor]) -> Tensor:
        """Return the logits, (sets, N), that N images match each of several sets of one-hot classes, in one batch."""
        pairs = ops.tile(features, (len(classes), 1)), ops.concatenate(classes)
        return ops.reshape(step.passes.head("matching", *pairs, learning=True), (len(classes), -1))

    def matching_loss(self, step: Step) -> Tensor:
        """Return L_mx, which matches a labelled image with its class, and not with the likeliest or a random other."""
        labels, heads = self.labels(step), step.outputs["labeled"]
        hardest = one_hot_argmax(probabilities(heads["logits"]) - 2 * labels)
        random = one_hot_argmax(step.draws["wrong_class"] - labels - hardest)
        classes = [labels, hardest, random][: self.plan.num_classes]
        targets = np.eye(len(classes), 1, dtype=np.float32)
        return ops.mean(binary_cross_entropy(self.matches(step, heads["feature"], classes), targets))

    def matching_entropy(self, step: Step) -> Tensor:
        """Return L_mu, the entropy of each pool image's match with its closest class and with a random other."""
        draws = step.draws["other_class"]
        logits, features = (step.outputs["pool"][name][: draws.shape[0]] for name in ("logits", "feature"))
        closest = one_hot_argmax(logits)
        matches = self.matches(step, features, [closest, one_hot_argmax(draws - closest)])
        return ops.mean(binary_cross_entropy(matches, ops.sigmoid(matches)))

    def consistency(self, step: Step, view: str, logits: Tensor) -> Tensor:
        """Return the mean divergence of some logits from a view's sharpened answers, where those are confident."""
        targets = step.outputs[view]["logits"]
        accepted = confident(probabilities(targets), self.settings.confidence_threshold)
        return step.mean_where(accepted, kl_divergence(logits, targets / self.settings.temperature))

    def classifier_terms(self, step: Step, ramp: Tensor) -> LossTerms:
        """Return the second stage's losses on the classifier."""
        consistency = self.consistency(step, "weak", step.outputs["strong"]["logits"])
        return LossTerms({"supervised": Term("labeled", self.labels(step)), "consistency": ramp * consistency})

    def loss_terms(self, step: Step) -> LossTerms:
        settings = self.settings
        terms = super().loss_terms(step).joined({"matching": self.matching_loss(step)})
        if settings.rotation_weight:
            turns = np.repeat(np.arange(4), step.outputs["pool"]["rotation"].shape[0] // 4)
            terms = terms.joined({"rotation": Term("pool", turns, settings.rotation_weight, head="rotation")})
        if "weak" not in step.outputs:
            return terms
        steps_done = ops.cast(step.number - self.steps_in(settings.warmup_share), "float32")
        ramp = ops.minimum(1.0, steps_done / self.steps_in(settings.ramp_share))
        classifier = self.classifier_terms(step, ramp)
        return terms.joined(
            classifier.terms | {"matching_entropy": ramp * self.matching_entropy(step)},
            classifier.diagnostics | {"accepted_as_inliers": selected_share(step)},
        )
