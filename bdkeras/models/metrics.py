"""What `fit` and `evaluate` report."""

import keras
import numpy as np
from keras import ops

from bdkeras.runtime import Tensor, Tensors
from bdscreen.common.errors import UsageError

MOST_LOGGED_VALUES = 64


class RunningMeans(keras.metrics.Metric):
    """Averages each of a method's logged values over an epoch.

    Their names are known only once the step is traced, when it is too late to make variables. So each gets a place
    in two vectors that are made beforehand.
    """

    def __init__(self) -> None:
        super().__init__(name="running_means", dtype="float32")
        self.totals = self.add_variable((MOST_LOGGED_VALUES,), "zeros", name="totals")
        self.counts = self.add_variable((MOST_LOGGED_VALUES,), "zeros", name="counts")
        self._places: dict[str, int] = {}

    def update_state(self, logs: Tensors) -> None:
        """Add one step's values."""
        places = np.array([[self._places.setdefault(name, len(self._places))] for name in logs])
        if len(self._places) > MOST_LOGGED_VALUES:
            raise UsageError(f"A method may log at most {MOST_LOGGED_VALUES} values, and this one logs more.")
        values = ops.stack([ops.cast(value, "float32") for value in logs.values()])
        self.totals.assign_add(ops.scatter(places, values, self.totals.shape))
        self.counts.assign_add(ops.scatter(places, ops.ones_like(values), self.counts.shape))

    def means(self, logs: Tensors) -> Tensors:
        """Return the epoch's mean so far of each of these values."""
        means = ops.divide_no_nan(self.totals, self.counts)
        return {name: means[self._places[name]] for name in logs}

    def result(self) -> Tensors:
        """Return nothing, so that `evaluate`, which reports every metric's result, leaves the training logs out."""
        return {}


def evaluation_labels(labels: Tensor | None, num_classes: int) -> tuple[Tensor, Tensor]:
    """Return the labels as a vector of integers, and a float that is 1 for a known class and 0 for a novel example."""
    if labels is None:
        raise UsageError("evaluate and validation_data need labels: give (x, y), or batches of it.")
    if tuple(labels.shape[1:]) not in ((), (1,)):
        raise UsageError(f"Labels should be class numbers, and not one-hot; these have the shape {labels.shape}.")
    labels = ops.cast(ops.reshape(labels, (-1,)), "int32")
    return labels, ops.cast((labels >= 0) & (labels < num_classes), "float32")


def score_loss(labels: Tensor, scores: Tensor, sample_weight: Tensor | None) -> Tensor:
    """Return the binary cross-entropy of the scores, with a target of 0 in every class for a novel example."""
    classes = scores.shape[-1]
    labels, _ = evaluation_labels(labels, classes)
    targets = ops.cast(ops.equal(labels[:, None], ops.arange(classes, dtype="int32")), "float32")
    # The clip also hides the logits that Keras attaches to a softmax, which it would take for a sigmoid's.
    return keras.losses.BinaryCrossentropy(dtype="float32")(targets, ops.clip(scores, 0, 1), sample_weight)
