"""FixMatch (Sohn et al., NeurIPS 2020): a confident answer on a weak view is the target for a strong one."""

from collections.abc import Mapping
from typing import Literal

from pydantic import NonNegativeFloat

from bdkeras.data.batches import View
from bdkeras.methods.base import LABELED, STRONG, WEAK, Step
from bdkeras.methods.pseudo_labeling import PseudoLabeling
from bdkeras.methods.supervised import Supervised
from bdkeras.methods.terms import LossTerms, Term, confident, one_hot_argmax
from bdkeras.runtime import Tensor, ops
from bdkeras.settings.section import Section, Share


class FixMatchSettings(Section):
    """The settings under `fixmatch`."""

    confidence_threshold: Share = 0.95
    """The top probability from which a pseudo-label counts."""
    consistency_weight: NonNegativeFloat = 1.0
    """The weight of the loss on pseudo-labels."""
    strong_views: Literal[1, 2] = 1
    """The number of strong views of a pool image, whose losses are averaged."""


class WeakToStrong(Supervised):
    """Supplies FixMatch's views and loss terms to methods with their own rule of which pseudo-labels count."""

    @property
    def views(self) -> Mapping[str, View]:
        return {"labeled": LABELED, "weak": WEAK, "strong": STRONG}

    def fixmatch_terms(
        self, step: Step, pseudo_labels: Tensor, accepted: Tensor, weight: float, strong_views: int = 1
    ) -> LossTerms:
        """Return the supervised term, and each strong view's term on the one-hot pseudo-labels that are `accepted`."""
        weights = accepted * weight / strong_views
        terms = {
            f"consistency{suffix}": Term(f"strong{suffix}", one_hot_argmax(pseudo_labels), weights)
            for suffix in ("", "_2")[:strong_views]
        }
        return Supervised.loss_terms(self, step).joined(terms, {"accepted": ops.mean(accepted)})


class FixMatch(WeakToStrong, PseudoLabeling):
    """Trains strong views on the pseudo-labels that reach a fixed threshold."""

    settings: FixMatchSettings

    @property
    def views(self) -> Mapping[str, View]:
        second = {"strong_2": STRONG} if self.settings.strong_views == 2 else {}
        return {**super().views, **second}

    def loss_terms(self, step: Step) -> LossTerms:
        settings = self.settings
        pseudo_labels, state = self.pseudo_labels_in_use(step)
        accepted = confident(pseudo_labels, settings.confidence_threshold)
        terms = self.fixmatch_terms(step, pseudo_labels, accepted, settings.consistency_weight, settings.strong_views)
        return terms.joined(state=state)
