"""cRT (Kang et al., ICLR 2020): after any training, a new linear head learns from class-balanced batches.

Where the sources are silent or differ:
- We re-sample for every base, as the original does. DARP's version, which may be behind the published "DARP + cRT"
  rows, re-weights under mixup, keeps batch norm moving and tests the live head.
- Here the head's stage starts from the averaged weights, with a new optimiser and frozen batch norm, and the averaged
  head is exported. The papers' recipes give that stage 4% of the run.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from bdkeras.data.batches import View
from bdkeras.methods.base import SPANS_TO_FORGET, Outputs, Passes, Plan, Step
from bdkeras.methods.stages import Arrays, Review, Stage, Streams
from bdkeras.methods.supervised import Supervised
from bdkeras.methods.terms import LossTerms, Term
from bdkeras.methods.wrapper import WithBalancedHead
from bdkeras.runtime import Tensors
from bdkeras.settings.schema import Settings as RunSettings
from bdkeras.settings.section import Section
from bdscreen.common.errors import UsageError

Base = Literal["fixmatch", "remixmatch", "mixmatch", "flexmatch", "freematch", "darp", "daso", "supervised"]


class CRTSettings(Section):
    """The settings under `crt`."""

    base: Base = "fixmatch"
    """The wrapped method, whose own settings apply too."""
    head_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The last share of the run, in which only the new head trains."""


class CRT(WithBalancedHead):
    """Trains its base, then freezes it and trains a new head on class-balanced batches."""

    settings: CRTSettings
    needs_of_base = "a softmax base with no detector, extra head or generations of its own"
    head_views: ClassVar[tuple[str, ...]] = ("balanced",)

    def __init__(self, settings: CRTSettings, plan: Plan, base: Supervised) -> None:
        # The weight average has only the last stage in which to forget the untrained head.
        share = min(plan.horizon_share, settings.head_share / SPANS_TO_FORGET)
        super().__init__(settings, replace(plan, horizon_share=share), base)

    @classmethod
    def check(cls, settings: RunSettings) -> None:
        if settings.steps == 1:
            raise UsageError(f"{settings.method} has two stages, so it needs at least 2 steps.")

    @classmethod
    def plan_of_base(cls, settings: CRTSettings, plan: Plan) -> Plan:
        return replace(plan, steps=max(1, int(plan.steps * (1 - settings.head_share))))

    @property
    def views(self) -> Mapping[str, View]:
        return {**self.base.views, "balanced": View("balanced", "weak")}

    @property
    def stages(self) -> list[Stage]:
        end = self.base.plan.steps
        begun = [stage for stage in self.base.stages if stage.start < end]
        # To a stage, no views means all, which here would take in the balanced one.
        of_base = [replace(stage, views=stage.views or self.base.views) for stage in begun]
        return [*of_base, Stage(end, views=self.head_views, restart="averaged_weights")]

    def training_steps(self, layer: str) -> range:
        end = self.base.plan.steps
        return range(end, self.plan.steps) if layer == "balanced_head" else range(end)

    def decide_in_scans(self, heads: Tensors) -> Tensors:
        return self.base.decide(heads)

    def review(self, review: Review) -> Arrays:
        return self.base.review(review)

    def subsets(self, review: Review) -> Streams:
        return self.base.subsets(review)

    def forward(self, passes: Passes, views: Tensors) -> Outputs:
        if "balanced" not in views:
            return self.base.forward(passes, views)
        # A balanced batch's own statistics would give other features than the head will meet in use.
        return {"balanced": passes.inference(views["balanced"])}

    def loss_terms(self, step: Step) -> LossTerms:
        if "balanced" not in step.outputs:
            return self.base.loss_terms(step)
        term = Term("balanced", self.labels(step, "balanced"), head="balanced")
        return LossTerms({"balanced_supervised": term})
