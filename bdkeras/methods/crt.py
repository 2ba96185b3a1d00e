"""cRT (Kang et al., ICLR 2020): after any training, a new linear head learns from class-balanced batches."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from bdkeras.config import Settings as RunSettings
from bdkeras.data.schedule import View
from bdkeras.methods.base import Heads, Objective, Outputs, Passes, Plan, Step
from bdkeras.methods.guessing import Wrapper
from bdkeras.methods.stages import Arrays, Review, Stage, Streams
from bdkeras.methods.terms import Lesson, Term
from bdkeras.runtime import Tensors, layers
from bdkeras.section import Section
from bdscreen.errors import UsageError


class CRTSettings(Section):
    base: Literal["fixmatch", "remixmatch", "mixmatch", "darp", "supervised"] = "fixmatch"
    head_share: Annotated[float, Field(gt=0, lt=1)] = 0.2


class CRT(Wrapper):
    Settings = CRTSettings
    settings: CRTSettings
    needs_of_base: ClassVar[str] = "replaces one softmax head that the labels' imbalance has biased"

    @classmethod
    def check(cls, settings: RunSettings) -> None:
        if settings.steps == 1:
            raise UsageError("crt has two stages, so it needs at least 2 steps.")

    @classmethod
    def plan_of_base(cls, settings: CRTSettings, plan: Plan) -> Plan:
        return replace(plan, steps=max(1, int(plan.steps * (1 - settings.head_share))))

    @property
    def views(self) -> Mapping[str, View]:
        return {**self.base.views, "balanced": View("balanced", "weak")}

    @property
    def stages(self) -> list[Stage]:
        end = self.base.plan.steps
        first = [replace(stage, views=stage.views or self.base.views) for stage in self.base.stages]
        return [*first, Stage(end, ("balanced",), restart="averaged_weights")]

    def training_steps(self, layer: str) -> range:
        end = self.base.plan.steps
        return range(end, self.plan.steps) if layer == "balanced_head" else range(end)

    def make_heads(self) -> Heads:
        base, balanced = self.base.make_heads(), self.linear_head("balanced_head")
        return lambda features, noise: base(features, noise) | {"balanced": balanced(features.pooled)}

    def decide(self, heads: Tensors) -> Tensors:
        return layers.SoftmaxDecision()(heads["balanced"])

    def review(self, review: Review) -> Arrays:
        return self.base.review(review)

    def subsets(self, review: Review) -> Streams:
        return self.base.subsets(review)

    def forward(self, passes: Passes, views: Tensors) -> Outputs:
        if "balanced" not in views:
            return self.base.forward(passes, views)
        # A balanced batch's own statistics would give other features than the head will meet in use.
        return {"balanced": passes.inference(views["balanced"])}

    def objective(self, step: Step) -> Objective:
        if "balanced" not in step.outputs:
            return self.base.objective(step)
        term = Term("balanced", self.labels(step, "balanced"), head="balanced")
        return Lesson({"balanced_supervised": term}).objective(step.outputs)
