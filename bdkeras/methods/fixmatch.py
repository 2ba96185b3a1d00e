"""FixMatch (Sohn et al., NeurIPS 2020): a confident answer on a weak view is the target for a strong one."""

from collections.abc import Mapping
from typing import ClassVar

from pydantic import NonNegativeFloat

from bdkeras.data.schedule import View
from bdkeras.methods.base import SEMI_SUPERVISED_VIEWS, Objective, Step
from bdkeras.methods.supervised import Supervised, cross_entropy
from bdkeras.runtime import Tensor, ops
from bdkeras.section import Section, Share


class FixMatchSettings(Section):
    confidence_threshold: Share = 0.95
    consistency_weight: NonNegativeFloat = 1.0


def consistency_loss(weak: Tensor, strong: Tensor, confidence_threshold: float) -> tuple[Tensor, Tensor]:
    """The loss from two views' logits, divided by the whole batch, and the share of images that count."""
    accepted = ops.cast(ops.max(ops.softmax(ops.stop_gradient(weak)), axis=-1) >= confidence_threshold, "float32")
    return ops.mean(accepted * cross_entropy(strong, ops.argmax(weak, axis=-1))), ops.mean(accepted)


class FixMatch(Supervised):
    Settings = FixMatchSettings
    views: ClassVar[Mapping[str, View]] = SEMI_SUPERVISED_VIEWS
    settings: FixMatchSettings

    def objective(self, step: Step) -> Objective:
        weak, strong = step.outputs["weak"]["logits"], step.outputs["strong"]["logits"]
        consistency, accepted = consistency_loss(weak, strong, self.settings.confidence_threshold)
        losses = super().objective(step).losses | {"consistency": self.settings.consistency_weight * consistency}
        return Objective(losses, {"accepted": accepted})
