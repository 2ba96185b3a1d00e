"""State that outlasts a step: tables with a row for each image, and the mean of recent batches.

State is float32 throughout, because TensorFlow keeps int32 variables off the GPU, where XLA needs them.
"""

import numpy as np

from bdkeras.methods.base import Step
from bdkeras.methods.stages import Review, Streams
from bdkeras.methods.terms import normalized
from bdkeras.runtime import Tensor, Tensors, ops


def scatter_rows(table: Tensor, indices: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """Return the table with `values` in the rows `indices`, wherever the boolean `mask` is true.

    Of several values for one row, the last wins. A plain scatter leaves that choice to the device.
    """
    competing = ops.equal(indices[:, None], indices[None, :]) & mask[None, :]
    last = ops.max(ops.where(competing, ops.arange(indices.shape[0], dtype="int32"), -1), axis=1)
    found = ops.reshape(last >= 0, (-1,) + (1,) * (len(values.shape) - 1))
    new_rows = ops.take(values, ops.maximum(last, 0), axis=0)
    old_rows = ops.take(table, indices, axis=0)
    return ops.scatter_update(table, indices[:, None], ops.where(found, new_rows, old_rows))


def scatter_to_table(step: Step, name: str, values: Tensor, mask: Tensor = 1.0, stream: str = "unlabeled") -> Tensor:
    """Return the per-image table `name` of the state, with `values` in the rows of every replica's images."""
    indices = step.streams[stream]["index"]
    indices, values, mask = step.gather((indices, values, mask * ops.ones(indices.shape)))
    return scatter_rows(step.state[name], indices, values, mask > 0)


def add_to_table(step: Step, name: str, values: Tensor, stream: str = "unlabeled") -> Tensor:
    """Return the per-image table `name`, with `values`, (N, K), added. An image that is drawn twice adds both rows."""
    indices, values = step.gather((step.streams[stream]["index"], values))
    same_image = ops.cast(ops.equal(indices[:, None], indices[None, :]), "float32")
    sums = ops.take(step.state[name], indices, axis=0) + ops.matmul(same_image, values)
    return scatter_rows(step.state[name], indices, sums, indices >= 0)


def gather_from_table(step: Step, name: str, stream: str = "unlabeled") -> Tensor:
    """Return the rows of the per-image table `name` that belong to this replica's images."""
    return ops.take(step.state[name], step.streams[stream]["index"], axis=0)


def as_table(rows: np.ndarray, capacity: int) -> np.ndarray:
    """Return a row for each scanned image as a per-image table, which may have room for more."""
    return np.concatenate([rows, np.zeros((capacity - len(rows), *rows.shape[1:]), rows.dtype)])


def with_batch_mean(step: Step, name: str, values: Tensor) -> Tensor:
    """Return the window of batch means `name`, oldest first, moved on by the mean of these values."""
    return ops.concatenate([step.state[name][1:], step.mean(ops.mean(values, axis=0, keepdims=True))])


def aligned_to_equal_shares(step: Step, probabilities: Tensor, window: int) -> tuple[Tensor, Tensors]:
    """Return probabilities divided by their mean over the last `window` batches, and the next `mean_guesses`."""
    history = with_batch_mean(step, "mean_guesses", probabilities)
    return normalized(probabilities / (ops.mean(history[-window:], axis=0) + 1e-6)), {"mean_guesses": history}


def selected_pool(review: Review) -> Streams:
    """Return the stream `unlabeled`, cut down to the images that a review has marked in the table `selected`."""
    pool = review.streams["unlabeled"]
    return {"unlabeled": pool.part(review.state["selected"][: len(pool.rows)] > 0)}


def selected_share(step: Step) -> Tensor:
    """Return the share of the pool that is selected. Until the first selection, the table's spare rows are too."""
    return ops.minimum(ops.sum(step.state["selected"]) / step.pool_size, 1.0)
