"""MTCF (Yu et al., ECCV 2020): a detector learns from its own past scores, and MixMatch trains on what it selects.

Where the sources are silent or differ:
- The stages' lengths and the MixMatch are this project's, not the authors'. A short run has shorter epochs.
- An image that an epoch did not draw keeps its last score, where the original records 0.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from bdkeras.data.batches import Sampling, View
from bdkeras.methods.base import Heads, Outputs, Passes, Step
from bdkeras.methods.memory import as_table, gather_from_table, scatter_to_table, selected_pool, selected_share
from bdkeras.methods.open_set.otsu import novelty_at, otsu
from bdkeras.methods.stages import Arrays, Review, Stage, Streams
from bdkeras.methods.standard.mixmatch import MixMatch, MixMatchSettings
from bdkeras.methods.terms import LossTerms, binary_cross_entropy
from bdkeras.runtime import Tensors, keras, layers, ops
from bdkeras.settings.schema import Settings as RunSettings
from bdscreen.common.errors import UsageError


class MTCFSettings(MixMatchSettings):
    """The settings under `mtcf`."""

    detector_share: Annotated[float, Field(gt=0, lt=1)] = 25 / 256
    """The first share of the run, in which only the detector trains."""
    window: PositiveInt = 5
    """W: the number of epochs whose scores are averaged into an image's target."""
    epoch_steps: PositiveInt = 1024
    """The number of steps between two updates of the targets and of the selection."""


class MTCF(MixMatch):
    """Trains a known-or-novel head on all images, and after a first stage MixMatch on those that it takes as known."""

    settings: MTCFSettings
    threshold = None
    threshold_rule = "novel if the detector's score is below Otsu's threshold of its targets on the pool"

    @classmethod
    def check(cls, settings: RunSettings) -> None:
        window = settings.section(MTCFSettings).window
        if settings.steps and settings.steps <= window:
            raise UsageError(f"{settings.method} trains only its detector for at least {window} steps. Give it more.")

    @property
    def streams(self) -> Mapping[str, Sampling]:
        return {**super().streams, "everything": Sampling("all", indexed=True)}

    @property
    def views(self) -> Mapping[str, View]:
        return {**super().views, "detector": View("everything", "weak")}

    @property
    def _epoch(self) -> int:
        """The steps in an epoch, of which the first stage must have a whole window."""
        settings = self.settings
        return max(1, min(settings.epoch_steps, int(self.plan.steps * settings.detector_share) // settings.window))

    @property
    def _mixing_start(self) -> int:
        epochs = int(self.plan.steps * self.settings.detector_share) // self._epoch
        return self._epoch * max(self.settings.window, epochs)

    @property
    def stages(self) -> list[Stage]:
        alone = Stage(views=("detector",), review_every=self._epoch)
        return [alone, Stage(self._mixing_start, review_every=self._epoch)]

    def make_heads(self) -> Heads:
        classifier, detector = super().make_heads(), keras.layers.Dense(1, name="detector")
        return lambda features, noise: classifier(features, noise) | {"known": detector(features.pooled)}

    def decide(self, heads: Tensors) -> Tensors:
        return layers.DetectorDecision()(heads["logits"], heads["known"])

    def initial_state(self) -> Arrays:
        table = np.zeros(self.plan.pool_capacity, np.float32)
        records = np.zeros((len(table), self.settings.window), np.float32)
        return {"latest_score": table, "records": records, "target": table, "selected": table + 1}

    def review(self, review: Review) -> Arrays:
        """End an epoch: record each image's latest score and, once the window is full, set targets and selection."""
        records = np.column_stack([review.state["records"][:, 1:], review.state["latest_score"]])
        if review.number < self.settings.window * self._epoch:
            return {"records": records}
        targets = records.mean(axis=1)
        is_labeled = review.streams["everything"].columns["is_labeled"] > 0
        selected = is_labeled | (targets[: len(is_labeled)] >= self._cut(targets, review))
        in_pool = selected[: len(review.streams["unlabeled"].rows)]
        return {"records": records, "target": targets, "selected": as_table(in_pool, len(targets))}

    def _cut(self, targets: np.ndarray, review: Review) -> float:
        """Return Otsu's threshold of the unlabelled images' targets, or 0 if there are none."""
        unlabeled = np.flatnonzero(review.streams["everything"].columns["is_labeled"] == 0)
        return otsu(targets[unlabeled]) if len(unlabeled) else 0.0

    def subsets(self, review: Review) -> Streams:
        return selected_pool(review)

    def learned_threshold(self, review: Review) -> float:
        return novelty_at(self._cut(review.state["target"], review))

    def forward(self, passes: Passes, views: Tensors) -> Outputs:
        if "weak" not in views:
            return passes.joint(views)
        return super().forward(passes, views) | {"detector": passes.untracked(views["detector"])}

    def loss_terms(self, step: Step) -> LossTerms:
        logits = step.outputs["detector"]["known"][:, 0]
        targets = ops.maximum(gather_from_table(step, "target", "everything"), step.streams["everything"]["is_labeled"])
        terms = LossTerms({})
        if "weak" in step.outputs:
            terms = super().loss_terms(replace(step, number=step.number - self._mixing_start))
            terms = terms.joined(diagnostics={"accepted_as_inliers": selected_share(step)})
        scores = scatter_to_table(step, "latest_score", ops.sigmoid(logits), stream="everything")
        return terms.joined(
            {"detector": ops.mean(binary_cross_entropy(logits, targets))}, state={"latest_score": scores}
        )
