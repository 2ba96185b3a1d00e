"""SSB (Fan et al., ICCV 2023): FixMatch on the whole pool, and late in the run a one-vs-all detector beside it.

Where the sources are silent or differ:
- The port behind the published tables is not public. Here the detector's pool batch is twice the labelled batch, and
  FixMatch keeps the run's unlabelled batch.
- The detector's stage lasts at least four spans of the weight average: 20% of a short run, and 60% of a frozen one.
- The pseudo-negative loss is summed over classes, as in the authors' code. The paper may average it.
- Two weak views of frozen features are the same, so the agreement loss does nothing there.
"""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import Field, NonNegativeFloat, PositiveInt

from bdkeras.data.batches import View
from bdkeras.methods.base import SPANS_TO_FORGET, Heads, Outputs, Overrides, Passes, Step
from bdkeras.methods.open_set import one_vs_all
from bdkeras.methods.stages import Stage
from bdkeras.methods.standard.fixmatch import WeakToStrong
from bdkeras.methods.terms import LossTerms, Term, confident, probabilities
from bdkeras.runtime import Tensors, keras, layers, ops
from bdkeras.settings.section import Section, Share

KINDS = {"": "weak", "_flip": "flip", "_strong": "strong", "_strong_2": "strong"}
LABELED_VIEWS = {f"labeled{suffix}": View("labeled", kind) for suffix, kind in KINDS.items()}
POOL_VIEWS = {f"pool{suffix}": View("second_pool", kind) for suffix, kind in KINDS.items()}
AVERAGE_SPAN = 1000


class SSBSettings(Section):
    """The settings under `ssb`."""

    confidence_threshold: Share = 0.95
    """τ: the top probability from which a pseudo-label counts."""
    consistency_weight: NonNegativeFloat = 1.0
    """The weight of the loss on pseudo-labels."""
    negative_threshold: Share = 0.01
    """θ: the one-vs-all score up to which a pool image is a pseudo-negative of a class."""
    entropy_weight: NonNegativeFloat = 0.1
    """λ_em: the weight of the detector's entropy on the pool."""
    agreement_weight: NonNegativeFloat = 0.5
    """λ_socr: the weight of the detector's disagreement between two views of a pool image."""
    hidden_size: PositiveInt = 1024
    """The width of the hidden layers of both heads."""
    detector_share: Annotated[float, Field(gt=0, le=1)] = 37 / 512
    """The least share of the run, at its end, in which the detector trains."""


class SSB(WeakToStrong):
    """Trains FixMatch with a three-layer head, and in a last stage a one-vs-all detector of the same shape."""

    settings: SSBSettings
    # Its three-layer heads overshoot at the rate that suits a linear one.
    pretrained_defaults: ClassVar[Overrides] = {**WeakToStrong.pretrained_defaults, "train.learning_rate": 0.005}
    threshold = 0.0
    threshold_rule = one_vs_all.RULE

    @property
    def views(self) -> Mapping[str, View]:
        return {**super().views, **LABELED_VIEWS, **POOL_VIEWS}

    @property
    def stages(self) -> list[Stage]:
        return [Stage(views=super().views), Stage(self.training_steps("detector").start)]

    def training_steps(self, layer: str) -> range:
        steps = self.plan.steps
        if layer != "detector":
            return range(steps)
        # The weight average needs this long to forget the untrained detector.
        least = SPANS_TO_FORGET * self.plan.span(AVERAGE_SPAN)
        length = max(round(steps * self.settings.detector_share), least)
        return range(max(0, steps - length), steps)

    def _three_layer_head(self, units: int, name: str) -> Any:
        width = self.settings.hidden_size
        hidden = [keras.layers.Dense(width, "relu", kernel_initializer="glorot_normal") for _ in range(2)]
        last = keras.layers.Dense(units, kernel_initializer=self.plan.head_initializer)
        return keras.Sequential([*hidden, last], name=name)

    def make_heads(self) -> Heads:
        classifier = self._three_layer_head(self.plan.num_classes, "head")
        detector = self._three_layer_head(2 * self.plan.num_classes, "detector")
        return lambda features, noise: {"logits": classifier(features.pooled), "pairs": detector(features.pooled)}

    def decide(self, heads: Tensors) -> Tensors:
        return layers.OneVsAllDecision()(heads["logits"], heads["pairs"])

    def forward(self, passes: Passes, views: Tensors) -> Outputs:
        if "pool" not in views:
            return passes.joint(views)
        outputs = passes.joint({name: views[name] for name in LABELED_VIEWS | POOL_VIEWS})
        return outputs | passes.joint({name: views[name] for name in ("weak", "strong")})

    def loss_terms(self, step: Step) -> LossTerms:
        settings, outputs = self.settings, step.outputs
        labels = self.labels(step)
        pseudo_labels = probabilities(outputs["weak"]["logits"])
        accepted = confident(pseudo_labels, settings.confidence_threshold)
        terms = self.fixmatch_terms(step, pseudo_labels, accepted, settings.consistency_weight)
        if "pool" not in outputs:  # The detector's stage has not begun.
            return terms
        halves = {"supervised": Term("labeled", labels, 0.5), "supervised_flip": Term("labeled_flip", labels, 0.5)}
        weak_labeled = one_vs_all.log_odds(outputs, "labeled", "labeled_flip")
        all_labeled = one_vs_all.log_odds(outputs, *LABELED_VIEWS)
        weak, flip, strong = (one_vs_all.log_odds(outputs, view) for view in ("pool", "pool_flip", "pool_strong"))
        pseudo_negatives = ops.cast(ops.sigmoid(weak) <= settings.negative_threshold, "float32")
        detector = {
            "positive": one_vs_all.positive_loss(weak_labeled, ops.tile(labels, (2, 1))),
            "negative": ops.mean((1 - ops.tile(labels, (4, 1))) * ops.softplus(all_labeled)),
            "pseudo_negative": ops.mean(ops.sum(pseudo_negatives * ops.softplus(strong), axis=-1)),
            "entropy": settings.entropy_weight * one_vs_all.entropy_loss(ops.concatenate([weak, flip])),
            "agreement": settings.agreement_weight * one_vs_all.agreement_loss(weak, flip),
        }
        return terms.joined(halves | detector, {"accepted_negatives": ops.mean(pseudo_negatives)})
