"""L2AC (Wang et al., ICLR 2023): a small network on the logits, the attractor, takes on the bias of the training set.

The attractor learns by looking ahead: it should leave the linear head, after one more step, good on a balanced batch.

Where the sources are silent or differ:
- The order of updates is that of the authors' code. The trial step is Adam's under Adam, and else plain descent.
- No code was released for the ablations, or for MixMatch, where we shift the logits of both losses.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar, Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from bdkeras.data.batches import View
from bdkeras.methods.adam import adam_update, with_moments
from bdkeras.methods.base import Features, Heads, Outputs, Overrides, Passes, Step
from bdkeras.methods.bilevel import PERCEPTRON, hypergradients, new_perceptron, perceptron
from bdkeras.methods.stages import Arrays
from bdkeras.methods.terms import LossTerms, Term, cross_entropy
from bdkeras.methods.wrapper import Wrapper
from bdkeras.runtime import Tensor, Tensors, keras, ops
from bdkeras.settings.section import Section


class L2ACSettings(Section):
    """The settings under `l2ac`."""

    base: Literal["fixmatch", "mixmatch"] = "fixmatch"
    """The wrapped method, whose own settings apply too."""
    hidden_size: PositiveInt = 256
    """The width of the attractor's hidden layer."""
    learning_rate: PositiveFloat = 1e-4
    """The rate of the attractor's own Adam."""
    period: PositiveInt = 10
    """The number of steps between two updates of the attractor."""
    pool_matches_labels: bool = True
    """Take the pool's class shares to be the labels'. Otherwise pseudo-labels leave out the attractor's shift."""
    training: Literal["lookahead", "joint", "joint_balanced"] = "lookahead"
    """Train the attractor by looking ahead; with the network; or with the network and a balanced batch's loss."""
    balanced_weight: NonNegativeFloat = 1.0
    """The weight of the balanced batch's loss under `joint_balanced`."""


def unit_logits(logits: Tensor) -> Tensor:
    """Return the attractor's input: each row of logits at unit length, with no gradient."""
    logits = ops.stop_gradient(logits)
    length = ops.sqrt(ops.sum(logits * logits, axis=-1, keepdims=True))
    return logits / ops.maximum(length, 1e-12)


class L2AC(Wrapper):
    """Trains its base through an attractor that absorbs the class bias, and predicts without the attractor."""

    settings: L2ACSettings
    needs_of_base = "a base that makes pseudo-labels with one softmax head, and corrects nothing by class"
    defaults: ClassVar[Overrides] = {"train.unlabeled_batch": 64}
    # A frozen run has a thousandth of the published steps, in which the attractor would hardly move.
    pretrained_defaults: ClassVar[Overrides] = {"l2ac.period": 1, "l2ac.learning_rate": 0.003}
    variants: ClassVar[Mapping[str, Overrides]] = {
        "attractor-only": {"l2ac.training": "joint"},
        "no-bilevel": {"l2ac.training": "joint_balanced"},
    }

    @property
    def views(self) -> Mapping[str, View]:
        balanced = {} if self.settings.training == "joint" else {"balanced": View("balanced", "weak")}
        return {**self.base.views, **balanced}

    def make_heads(self) -> Heads:
        base = self.base.make_heads()
        if self.settings.training == "lookahead":
            return base
        hidden = keras.layers.Dense(self.settings.hidden_size, "relu", kernel_initializer="glorot_normal")
        output = keras.layers.Dense(self.plan.num_classes, kernel_initializer="glorot_normal")

        def heads(features: Features, noise: Tensor | None) -> Tensors:
            outputs = base(features, noise)
            return outputs | {"shift": output(hidden(unit_logits(outputs["logits"])))}

        return heads

    def forward(self, passes: Passes, views: Tensors) -> Outputs:
        outputs = self.base.forward(passes, {name: view for name, view in views.items() if name != "balanced"})
        if self.settings.training == "joint_balanced":
            outputs["balanced"] = passes.untracked(views["balanced"])
        elif self.settings.training == "lookahead":
            shape = (keras.tree.flatten(views["balanced"])[0].shape[0], outputs["weak"]["feature"].shape[1])
            feature = ops.cond(
                passes.number % self.settings.period == 0,
                lambda: passes.untracked(views["balanced"])["feature"],
                lambda: ops.zeros(shape),
            )
            outputs["balanced"] = {"feature": ops.stop_gradient(feature)}
        return outputs

    def initial_state(self) -> Arrays:
        """Return the attractor and its Adam moments, which are state so that the run's optimiser leaves them alone."""
        if self.settings.training != "lookahead":
            return self.base.initial_state()
        classes = self.plan.num_classes
        return self.base.initial_state() | with_moments(new_perceptron(classes, self.settings.hidden_size, classes))

    def shifted(self, outputs: Outputs, attractor: Tensors) -> Outputs:
        """Return the outputs with the attractor's shift added to the logits: z̃ = z + Δ."""
        result = {}
        for name, heads in outputs.items():
            if name != "balanced":
                shift = heads["shift"] if "shift" in heads else perceptron(attractor, unit_logits(heads["logits"]))
                result[name] = heads | {"logits": heads["logits"] + shift}
        return result

    def loss_terms(self, step: Step) -> LossTerms:
        settings = self.settings
        # The pseudo-labels come from the attractor as it was, and the losses from the updated one.
        outputs = self.shifted(step.outputs, step.state) if settings.pool_matches_labels else step.outputs
        terms = self.base.loss_terms(replace(step, outputs=outputs))
        attractor = self.updated_attractor(step, terms) if settings.training == "lookahead" else {}
        terms = terms.joined(state=attractor).evaluated(self.shifted(step.outputs, attractor))
        if settings.training == "joint_balanced":
            return terms.joined({"balanced": Term("balanced", self.labels(step, "balanced"), settings.balanced_weight)})
        return terms

    def attractor_gradients(self, step: Step, terms: LossTerms) -> Tensors:
        """Return ∂L_bal/∂ω, through one trial step of the linear head on the base's terms."""
        on_head = [term for term in terms.terms.values() if isinstance(term, Term) and term.head == "logits"]
        features = {term.view: ops.stop_gradient(step.outputs[term.view]["feature"]) for term in on_head}

        def training_loss(passes: Passes, attractor: Tensors) -> Tensor:
            outputs = {view: {"logits": passes.head("head", feature)} for view, feature in features.items()}
            shifted = self.shifted(outputs, attractor)
            return sum(term.loss(shifted) for term in on_head)

        def balanced_loss(passes: Passes) -> Tensor:
            logits = passes.head("head", step.outputs["balanced"]["feature"])
            return ops.mean(cross_entropy(logits, self.labels(step, "balanced")))

        return hypergradients(step, PERCEPTRON, training_loss, balanced_loss, "head")

    def updated_attractor(self, step: Step, terms: LossTerms) -> Tensors:
        """Return the attractor and its moments after this step, which changes them only once in a period."""
        period, gradients = self.settings.period, self.attractor_gradients(step, terms)
        updated = adam_update(step.state, gradients, step.number // period + 1, self.settings.learning_rate)
        return {name: ops.where(step.number % period == 0, value, step.state[name]) for name, value in updated.items()}
