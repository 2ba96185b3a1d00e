"""DS3L (Guo et al., ICML 2020): a small network weights each pool image by how much it helps with the labels.

Where the sources are silent or differ:
- As in the authors' code, the pool's loss is divided by the sum of the weights, and the labelled loss by the size of
  the whole batch. The paper may do neither.
- That code's trial step has new views, and passes the gradient through the weighting network's input. Ours has the
  step's own views, stops the gradient there, and takes exact second derivatives.
"""

from collections.abc import Mapping
from typing import ClassVar, Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from bdkeras.data.batches import View
from bdkeras.methods.adam import adam_update, with_moments
from bdkeras.methods.base import LABELED, WEAK, Outputs, Overrides, Passes, Step
from bdkeras.methods.bilevel import PERCEPTRON, hypergradients, new_perceptron, perceptron
from bdkeras.methods.open_set.otsu import chance_known, novelty_at, otsu
from bdkeras.methods.stages import Arrays, Review
from bdkeras.methods.supervised import Supervised
from bdkeras.methods.terms import LossTerms, Term, cross_entropy, probabilities
from bdkeras.runtime import Tensor, Tensors, layers, ops
from bdkeras.settings.section import Section


class DS3LSettings(Section):
    """The settings under `ds3l`."""

    consistency_weight: NonNegativeFloat = 10.0
    """The weight that the loss on two views' disagreement reaches at the end of the run."""
    second_view: Literal["weak", "strong"] = "weak"
    """The augmentation of the view that should agree with a weak one."""
    hidden_size: PositiveInt = 100
    """The width of the weighting network's hidden layer."""
    learning_rate: PositiveFloat = 6e-5
    """The rate of the weighting network's own Adam."""
    trial_rate: PositiveFloat = 1e-3
    """η: the rate of the trial step by which the weights are judged."""


class DS3L(Supervised):
    """Trains two views of a pool image to agree, with weights that a trial step's loss on the labels teaches."""

    settings: DS3LSettings
    defaults: ClassVar[Overrides] = {"train.unlabeled_batch": 64}
    # Two weak views of fixed features are the same, and the run has a thousandth of the published steps.
    pretrained_defaults: ClassVar[Overrides] = {
        **Supervised.pretrained_defaults,
        "ds3l.second_view": "strong",
        "ds3l.learning_rate": 0.003,
    }
    threshold = None
    threshold_rule = "novel if the weighting network's output is below Otsu's threshold on the pool"

    @property
    def views(self) -> Mapping[str, View]:
        second = View("unlabeled", self.settings.second_view)
        return {"labeled": LABELED, "weak": WEAK, "labeled_2": LABELED, "second": second, "judging": LABELED}

    def decide(self, heads: Tensors) -> Tensors:
        return layers.WeightingDecision(self.settings.hidden_size)(heads["logits"])

    def learned_threshold(self, review: Review) -> float:
        return novelty_at(otsu(chance_known(review.scans["unlabeled"]["novelty"])))

    def initial_state(self) -> Arrays:
        return with_moments(new_perceptron(self.plan.num_classes, self.settings.hidden_size, 1))

    def forward(self, passes: Passes, views: Tensors) -> Outputs:
        outputs = passes.joint({name: views[name] for name in ("labeled", "weak")})
        return outputs | passes.joint({name: views[name] for name in ("labeled_2", "second")})

    def loss_terms(self, step: Step) -> LossTerms:
        settings, labels = self.settings, self.labels(step)
        targets = probabilities(step.outputs["weak"]["logits"])
        all_targets = step.gather(targets)
        labeled_share = labels.shape[0] / (labels.shape[0] + targets.shape[0])
        progress = ops.minimum(1.0, ops.cast(step.number, "float32") / self.plan.steps)
        ramp = settings.consistency_weight * ops.exp(-5 * (1 - progress) ** 2) / self.plan.num_classes

        def terms(weighting: Tensors) -> LossTerms:
            own, of_all = (ops.sigmoid(perceptron(weighting, rows)[:, 0]) for rows in (targets, all_targets))
            consistency = Term("second", targets, ramp * ops.divide_no_nan(own, ops.mean(of_all)), squared=True)
            supervised = Term("labeled", labels, labeled_share)
            return LossTerms({"supervised": supervised, "consistency": consistency}, {"image_weight": ops.mean(own)})

        def training_loss(passes: Passes, weighting: Tensors) -> Tensor:
            return sum(terms(weighting).evaluated(self.forward(passes, step.views)).terms.values())

        def labeled_loss(passes: Passes) -> Tensor:
            return ops.mean(cross_entropy(passes.untracked(step.views["judging"])["logits"], labels))

        gradients = hypergradients(step, PERCEPTRON, training_loss, labeled_loss, rate=settings.trial_rate)
        # Early in the ramp the gradients are far below Adam's ε, which would then keep the weights from moving.
        gradients = {name: values / settings.trial_rate for name, values in gradients.items()}
        state = adam_update(step.state, gradients, step.number + 1, settings.learning_rate)
        return terms(state).joined(state=state)
