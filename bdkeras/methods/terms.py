"""Losses on a softmax head, in a form that a wrapping method can take apart."""

from dataclasses import dataclass, field

from bdkeras.methods.base import Objective, Outputs
from bdkeras.runtime import Tensor, Tensors, ops


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """One value for each image. The targets are class numbers, (N), or distributions, (N, K)."""
    targets = ops.one_hot(targets, logits.shape[-1]) if len(targets.shape) == 1 else targets
    return -ops.sum(targets * ops.log_softmax(logits), axis=-1)


def probabilities(logits: Tensor) -> Tensor:
    """For targets and masks, which carry no gradient."""
    return ops.softmax(ops.stop_gradient(logits))


def confident(guess: Tensor, threshold: Tensor) -> Tensor:
    return ops.cast(ops.max(guess, axis=-1) >= threshold, "float32")


def hardened(guess: Tensor) -> Tensor:
    return ops.one_hot(ops.argmax(guess, axis=-1), guess.shape[-1])


def normalized(values: Tensor) -> Tensor:
    return values / ops.sum(values, axis=-1, keepdims=True)


@dataclass(frozen=True)
class Term:
    """The mean over a view's images of `weights` times the cross-entropy, or the squared error of the probabilities."""

    view: str
    targets: Tensor
    weights: Tensor = 1.0
    squared: bool = False
    head: str = "logits"

    def loss(self, outputs: Outputs) -> Tensor:
        logits = outputs[self.view][self.head]
        if self.squared:
            return ops.mean(self.weights * ops.sum((ops.softmax(logits) - self.targets) ** 2, axis=-1))
        return ops.mean(self.weights * cross_entropy(logits, self.targets))


@dataclass(frozen=True)
class Lesson:
    """An objective whose losses are not yet worked out."""

    terms: dict[str, Term]
    diagnostics: Tensors = field(default_factory=dict)
    state: Tensors = field(default_factory=dict)

    def joined(
        self, terms: dict[str, Term] | None = None, diagnostics: Tensors | None = None, state: Tensors | None = None
    ) -> "Lesson":
        return Lesson(self.terms | (terms or {}), self.diagnostics | (diagnostics or {}), self.state | (state or {}))

    def objective(self, outputs: Outputs, **other_losses: Tensor) -> Objective:
        losses = {name: term.loss(outputs) for name, term in self.terms.items()}
        return Objective(losses | other_losses, self.diagnostics, self.state)
