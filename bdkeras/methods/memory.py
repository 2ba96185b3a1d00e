"""State that outlasts a step: tables with a row for each image, and the mean of recent batches.

State is float32 throughout, because TensorFlow keeps int32 variables off the GPU, where XLA needs them.
"""

from bdkeras.methods.base import Step
from bdkeras.runtime import Tensor, ops


def written(table: Tensor, places: Tensor, values: Tensor, wanted: Tensor) -> Tensor:
    """The table with the `wanted` values in their places. Of several for one place, the last wins on any device."""
    competing = ops.equal(places[:, None], places[None, :]) & wanted[None, :]
    last = ops.max(ops.where(competing, ops.arange(places.shape[0], dtype="int32"), -1), axis=1)
    found = ops.reshape(last >= 0, (-1,) + (1,) * (len(values.shape) - 1))
    rows = ops.where(found, ops.take(values, ops.maximum(last, 0), axis=0), ops.take(table, places, axis=0))
    return ops.scatter_update(table, places[:, None], rows)


def noted(step: Step, name: str, values: Tensor, mask: Tensor = 1.0) -> Tensor:
    """A per-image table of the state, after the unlabelled images of all replicas have left their values in it."""
    places = step.streams["unlabeled"]["index"]
    places, values, mask = step.gather((places, values, mask * ops.ones(places.shape)))
    return written(step.state[name], places, values, mask > 0)


def recalled(step: Step, name: str) -> Tensor:
    """The rows of a per-image table that belong to this replica's unlabelled images."""
    return ops.take(step.state[name], step.streams["unlabeled"]["index"], axis=0)


def with_batch_mean(step: Step, name: str, guesses: Tensor) -> Tensor:
    """A window of batch means, oldest first, moved on by this batch's."""
    return ops.concatenate([step.state[name][1:], step.mean(ops.mean(guesses, axis=0, keepdims=True))])
