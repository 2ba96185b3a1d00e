"""ReMixMatch (Berthelot et al., ICLR 2020): MixMatch with distribution alignment, strong views and rotations."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from bdkeras.augment.geometry import quarter_turns
from bdkeras.data.batches import Draws, View
from bdkeras.methods.base import STRONG, WEAK, Heads, Outputs, Passes, Step
from bdkeras.methods.stages import Arrays
from bdkeras.methods.standard.mixmatch import MixMatch, MixMatchSettings
from bdkeras.methods.terms import LossTerms, Term, normalized, probabilities
from bdkeras.runtime import Tensor, Tensors, keras, ops
from bdkeras.settings.schema import Settings as RunSettings
from bdscreen.common.errors import UsageError

MEAN_DECAY = 0.999
EPSILON = 1e-6


class ReMixMatchSettings(MixMatchSettings):
    """The settings under `remixmatch`."""

    mixup_alpha: PositiveFloat = 0.75
    """α of the Beta distribution that gives the mixing share. A higher one mixes more evenly."""
    consistency_weight: NonNegativeFloat = 1.5
    """λ_u: the weight of the loss on the mixed pool images."""
    ramp_share: Annotated[float, Field(gt=0, le=1)] = 1 / 64
    """The share of the run over which the weights on pseudo-labels rise from 0."""
    unmixed_weight: NonNegativeFloat = 0.5
    """λ_1: the weight of the loss on a strong view that is not mixed."""
    rotation_weight: NonNegativeFloat = 0.5
    """The weight of the task of telling four quarter-turns apart."""
    labeled_view: Literal["weak", "strong"] = "weak"
    """The augmentation of the labelled images."""
    alignment_window: PositiveInt | None = None
    """The number of batches in the mean prediction that is aligned to the labels, or null for a moving average."""


class ReMixMatch(MixMatch):
    """Trains as MixMatch does, on strong views whose pseudo-labels are aligned to the labels' class shares."""

    settings: ReMixMatchSettings
    mixed_views = ("labeled", "strong", "strong_2", "weak")
    unmixed_views = ("weak", "strong")

    @classmethod
    def check(cls, settings: RunSettings) -> None:
        if settings.section(ReMixMatchSettings).rotation_weight and "any-rotation" in settings.augment.presets:
            raise UsageError(
                "The rotation task cannot be learned under the any-rotation preset. Set remixmatch.rotation_weight=0."
            )

    @property
    def views(self) -> Mapping[str, View]:
        labeled = View("labeled", self.settings.labeled_view)
        return {"labeled": labeled, "weak": WEAK, "strong": STRONG, "strong_2": STRONG}

    @property
    def draws(self) -> Draws:
        return replace(super().draws, each={**super().draws.each, "turn": "unlabeled"})

    def make_heads(self) -> Heads:
        classifier = super().make_heads()
        rotation = keras.layers.Dense(4, name="rotation_head")
        return lambda features, noise: classifier(features, noise) | {"rotation": rotation(features.pooled)}

    def forward(self, passes: Passes, views: Tensors) -> Outputs:
        outputs = super().forward(passes, views)
        if self.settings.rotation_weight:
            count = views["strong"].shape[0]
            chosen = _turns(passes.draws) * count + ops.arange(count, dtype="int32")
            outputs["turned"] = passes.untracked(ops.take(quarter_turns(views["strong"]), chosen, axis=0))
        return outputs

    def initial_state(self) -> Arrays:
        window = self.plan.span(self.settings.alignment_window or 1)
        return {"mean_guesses": np.zeros((window, self.plan.num_classes), np.float32)}

    def weak_probabilities(self, step: Step) -> Tensor:
        return probabilities(step.outputs["weak"]["logits"])

    def pseudo_labels(self, step: Step) -> tuple[Tensor, Tensors]:
        weak = self.weak_probabilities(step)
        history = step.state["mean_guesses"]
        batch_mean = step.mean(ops.mean(weak, axis=0, keepdims=True))
        if self.settings.alignment_window:
            history = ops.concatenate([history[1:], batch_mean])
        else:
            decay = ops.where(step.number == 0, 0.0, self.plan.decay(MEAN_DECAY))
            history = decay * history + (1 - decay) * batch_mean
        recent = normalized(ops.sum(history, axis=0))
        aligned = normalized(weak * (self.plan.class_shares + EPSILON) / (recent + EPSILON))
        return self.sharpened(aligned), {"mean_guesses": history}

    def loss_terms(self, step: Step) -> LossTerms:
        settings = self.settings
        pseudo_labels, state = self.pseudo_labels_in_use(step)
        labeled, pool = self.mixed_targets(step, pseudo_labels)
        ramp = self.ramp(step)
        terms = {
            "supervised": Term("mixed_labeled", labeled),
            "consistency": Term("mixed_pool", pool, ramp * settings.consistency_weight),
            "unmixed": Term("strong", pseudo_labels, ramp * settings.unmixed_weight),
        }
        if settings.rotation_weight:
            terms["rotation"] = Term("turned", _turns(step.draws), settings.rotation_weight, head="rotation")
        return LossTerms(terms, state=state)


def _turns(draws: Tensors) -> Tensor:
    return ops.cast(draws["turn"] * 4, "int32")
