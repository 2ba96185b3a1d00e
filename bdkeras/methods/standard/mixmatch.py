"""MixMatch (Berthelot et al., NeurIPS 2019): sharpened pseudo-labels, and mixup of labelled and pool images."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from bdkeras.data.batches import Draws, View
from bdkeras.methods.base import LABELED, WEAK, Outputs, Overrides, Passes, Step
from bdkeras.methods.pseudo_labeling import PseudoLabeling
from bdkeras.methods.terms import LossTerms, Term, normalized, probabilities
from bdkeras.runtime import Tensor, Tensors, ops
from bdkeras.settings.section import Section


class MixMatchSettings(Section):
    """The settings under `mixmatch`."""

    mixup_alpha: PositiveFloat = 0.5
    """α of the Beta distribution that gives the mixing share. A higher one mixes more evenly."""
    consistency_weight: NonNegativeFloat = 100.0
    """λ_u: the weight of the loss on the mixed pool images."""
    ramp_share: Annotated[float, Field(gt=0, le=1)] = 0.4
    """The share of the run over which that weight rises from 0."""


class MixMatch(PseudoLabeling):
    """Mixes labelled and pool images in pairs, and trains on their targets mixed in the same way."""

    settings: MixMatchSettings
    defaults: ClassVar[Overrides] = {"train.unlabeled_batch": 64}
    needs_pixels = True
    mixed_views: ClassVar[tuple[str, ...]] = ("labeled", "weak", "weak_2")
    unmixed_views: ClassVar[tuple[str, ...]] = ("weak", "weak_2")

    @property
    def views(self) -> Mapping[str, View]:
        return {"labeled": LABELED, "weak": WEAK, "weak_2": WEAK}

    @property
    def draws(self) -> Draws:
        def own_share(generator: np.random.Generator) -> dict[str, float]:
            share = generator.beta(self.settings.mixup_alpha, self.settings.mixup_alpha)
            return {"own_share": max(share, 1 - share)}

        orders = {f"order_{name}": self.views[name].stream for name in self.mixed_views}
        return Draws(orders, own_share)

    def mixed(self, parts: list[Tensor], draws: Tensors) -> list[Tensor]:
        """Mix images or their targets, a part for each of `mixed_views`. Partners come from the same replica."""
        rows, share = ops.concatenate(parts), draws["own_share"]
        partners = ops.argsort(ops.concatenate([draws[f"order_{name}"] for name in self.mixed_views]))
        rows = share * rows + (1 - share) * ops.take(rows, partners, axis=0)
        ends = np.cumsum([part.shape[0] for part in parts]).tolist()
        return [rows[start:end] for start, end in pairwise([0, *ends])]

    def forward(self, passes: Passes, views: Tensors) -> Outputs:
        labeled, *pool = self.mixed([views[name] for name in self.mixed_views], passes.draws)
        outputs = passes.joint({"mixed_labeled": labeled})
        parts = [passes.untracked(part) for part in pool]
        outputs["mixed_pool"] = {head: ops.concatenate([part[head] for part in parts]) for head in parts[0]}
        return outputs | {name: passes.untracked(views[name]) for name in self.unmixed_views}

    def mixed_targets(self, step: Step, pseudo_labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the targets of the mixed labelled images, and those of the mixed pool images."""
        pool_views = len(self.mixed_views) - 1
        labeled, *pool = self.mixed([self.labels(step)] + [pseudo_labels] * pool_views, step.draws)
        return labeled, ops.concatenate(pool)

    def ramp(self, step: Step) -> Tensor:
        """Return the factor on the pool's losses, which rises from 0 to 1."""
        return ops.minimum(1.0, ops.cast(step.number, "float32") / (self.settings.ramp_share * self.plan.steps))

    def weak_probabilities(self, step: Step) -> Tensor:
        return sum(probabilities(step.outputs[view]["logits"]) for view in ("weak", "weak_2")) / 2

    def sharpened(self, soft_labels: Tensor) -> Tensor:
        return normalized(soft_labels**2)

    def loss_terms(self, step: Step) -> LossTerms:
        pseudo_labels, state = self.pseudo_labels_in_use(step)
        labeled, pool = self.mixed_targets(step, pseudo_labels)
        weight = self.settings.consistency_weight * self.ramp(step) / self.plan.num_classes
        terms = {
            "supervised": Term("mixed_labeled", labeled),
            "consistency": Term("mixed_pool", pool, weight, squared=True),
        }
        return LossTerms(terms, state=state)
