"""What a method is given within a step: the network, the batch and its own state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from bdkeras.methods.terms import Outputs
from bdkeras.runtime import Tensor, Tensors, ops


class Passes(Protocol):
    """The ways to run the network within a step. `number` and `draws` are those of `Step`.

    A `layer` is a head's name, or None for the whole network.
    """

    number: Tensor
    draws: Tensors

    def joint(self, views: Tensors, *, tracked: bool = True) -> Outputs:
        """Run the views as one batch. They share batch statistics and, if `tracked`, update the moving ones."""

    def untracked(self, inputs: Tensor) -> Tensors:
        """Run the network in training mode, and leave its moving statistics as they were."""

    def inference(self, inputs: Tensor) -> Tensors:
        """Run the network in inference mode, which normalises by the moving statistics."""

    def averaged(self, inputs: Tensor) -> Tensors:
        """Run the averaged weights in inference mode. The result has no gradient."""

    def head(self, layer: str, *inputs: Tensor, **options: Any) -> Tensor:
        """Call one head apart from the backbone, on any inputs. Its moving statistics are updated."""

    def weights(self, layer: str | None = None) -> list[Tensor]:
        """Return the trainable weights, with no gradient."""

    def with_weights(self, weights: Sequence[Tensor], layer: str | None = None) -> "Passes":
        """Return the passes of a copy of the network that has these weights. What they track is thrown away."""

    def stepped(self, gradients: Sequence[Tensor], layer: str | None = None) -> list[Tensor]:
        """Return where the optimiser would take the weights, as a differentiable function of their gradients."""

    def gradients(self, function: Callable[[list[Tensor]], Tensor], values: Sequence[Tensor]) -> list[Tensor]:
        """Return the gradients of a scalar function at some values. Calls can be nested, for second derivatives."""


def _on_one_replica(values: Any, /, *, gradient: bool = False) -> Any:
    return values


@dataclass(frozen=True)
class Step:
    """All that the losses of one step depend on, as one replica sees it.

    Attributes:
        number: The step's number, from 0.
        outputs: What `Method.forward` returned.
        streams: Each stream's columns, such as `label` and `index`.
        state: What the last step left.
        draws: The random numbers that `Method.draws` asks for.
        mean: Takes means over this replica's images to means over the whole batch, with no gradient.
        gather: Takes this replica's rows to the whole batch's. With `gradient=True` the rows carry one, and every
            replica must make the same loss of them.
        pool_size: The number of images in the whole pool.
        passes: The network, for what `Method.forward` could not run beforehand.
        views: The augmented batches that `Method.forward` was given.
        pseudo_labels: Those that a wrapping method has put in the place of its base's own, if any.
    """

    number: Tensor
    outputs: Outputs
    streams: dict[str, Tensors]
    state: Tensors = field(default_factory=dict)
    draws: Tensors = field(default_factory=dict)
    mean: Callable[[Any], Any] = _on_one_replica
    gather: Callable[..., Any] = _on_one_replica
    pool_size: Tensor = None
    passes: Passes = None  # type: ignore[assignment]  # Most losses can be worked out without a network.
    views: Tensors = field(default_factory=dict)
    pseudo_labels: Tensor | None = None

    def mean_where(self, mask: Tensor, values: Tensor) -> Tensor:
        """Return a loss that is the mean of `values`, (N), over the whole batch's images in `mask`; or 0 for none."""
        return ops.divide_no_nan(ops.mean(mask * values), self.mean(ops.mean(mask)))
