"""FixMatch (Sohn et al., NeurIPS 2020): a confident answer on a weak view is the target for a strong one."""

from collections.abc import Mapping
from typing import Literal

from pydantic import NonNegativeFloat

from bdkeras.data.schedule import View
from bdkeras.methods.base import LABELED, STRONG, WEAK, Step
from bdkeras.methods.supervised import Supervised
from bdkeras.methods.terms import Lesson, Term, confident, hardened, probabilities
from bdkeras.runtime import ops
from bdkeras.section import Section, Share


class FixMatchSettings(Section):
    confidence_threshold: Share = 0.95
    consistency_weight: NonNegativeFloat = 1.0
    strong_views: Literal[1, 2] = 1


class FixMatch(Supervised):
    Settings = FixMatchSettings
    settings: FixMatchSettings

    @property
    def views(self) -> Mapping[str, View]:
        second = {"strong_2": STRONG} if self.settings.strong_views == 2 else {}
        return {"labeled": LABELED, "weak": WEAK, "strong": STRONG, **second}

    def lesson(self, step: Step) -> Lesson:
        guess, count = probabilities(step.outputs["weak"]["logits"]), self.settings.strong_views
        accepted = confident(guess, self.settings.confidence_threshold)
        weights = accepted * self.settings.consistency_weight / count
        terms = {f"consistency{end}": Term(f"strong{end}", hardened(guess), weights) for end in ("", "_2")[:count]}
        return Lesson(super().lesson(step).terms | terms, {"accepted": ops.mean(accepted)})
