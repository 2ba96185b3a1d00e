"""What a method returns from a step, and the pieces that losses on a softmax head are made of."""

from dataclasses import dataclass, field

from bdkeras.runtime import Tensor, Tensors, ops

# By view: the head outputs, and the pooled `feature` that the heads read.
Outputs = dict[str, Tensors]


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Return each image's cross-entropy, (N). The targets are class numbers, (N), or distributions, (N, K)."""
    if len(targets.shape) == 1:
        targets = ops.one_hot(targets, logits.shape[-1])
    return -ops.sum(targets * ops.log_softmax(logits), axis=-1)


def kl_divergence(logits: Tensor, target_logits: Tensor) -> Tensor:
    """Return each image's KL(target ‖ prediction), (N). No gradient reaches the target."""
    log_targets = ops.log_softmax(ops.stop_gradient(target_logits))
    return ops.sum(ops.exp(log_targets) * (log_targets - ops.log_softmax(logits)), axis=-1)


def binary_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the cross-entropy between each target and the sigmoid of its logit."""
    return ops.softplus(logits) - targets * logits


def probabilities(logits: Tensor) -> Tensor:
    """Return the softmax with no gradient, as targets and masks need it."""
    return ops.softmax(ops.stop_gradient(logits))


def confident(pseudo_labels: Tensor, threshold: Tensor) -> Tensor:
    """Return a mask, (N), that is 1 where the top probability reaches the threshold and 0 elsewhere."""
    return ops.cast(ops.max(pseudo_labels, axis=-1) >= threshold, "float32")


def one_hot_argmax(soft_labels: Tensor) -> Tensor:
    """Return each row's most probable class as a one-hot row."""
    return ops.one_hot(ops.argmax(soft_labels, axis=-1), soft_labels.shape[-1])


def normalized(values: Tensor) -> Tensor:
    """Scale each row to add up to 1."""
    return values / ops.sum(values, axis=-1, keepdims=True)


@dataclass(frozen=True)
class Term:
    """One loss: the mean over a view's images of `weights` times the cross-entropy between a head and `targets`.

    With `squared`, the squared error of the head's probabilities takes the place of the cross-entropy.
    """

    view: str
    targets: Tensor
    weights: Tensor = 1.0
    squared: bool = False
    head: str = "logits"

    def loss(self, outputs: Outputs) -> Tensor:
        """Return the term's value on these outputs."""
        logits = outputs[self.view][self.head]
        if self.squared:
            return ops.mean(self.weights * ops.sum((ops.softmax(logits) - self.targets) ** 2, axis=-1))
        return ops.mean(self.weights * cross_entropy(logits, self.targets))


@dataclass(frozen=True)
class LossTerms:
    """The result of one step, as means over a replica's images.

    Attributes:
        terms: The losses, which are summed and minimised. Each is a number, or a `Term`, which a wrapping method can
            evaluate on other logits.
        diagnostics: Figures that are only logged.
        state: The entries that changed. They must be the same on every replica, so they come from `Step.mean` or
            `Step.gather`.
    """

    terms: dict[str, Term | Tensor]
    diagnostics: Tensors = field(default_factory=dict)
    state: Tensors = field(default_factory=dict)

    def joined(
        self,
        terms: dict[str, Term | Tensor] | None = None,
        diagnostics: Tensors | None = None,
        state: Tensors | None = None,
    ) -> "LossTerms":
        """Return a copy with these entries added. Each replaces any of the same name."""
        return LossTerms(self.terms | (terms or {}), self.diagnostics | (diagnostics or {}), self.state | (state or {}))

    def evaluated(self, outputs: Outputs) -> "LossTerms":
        """Return a copy in which each `Term` has become its value on these outputs."""
        return self.joined({name: term.loss(outputs) for name, term in self.terms.items() if isinstance(term, Term)})
