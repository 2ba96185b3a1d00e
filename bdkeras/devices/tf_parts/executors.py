"""Running the training step of `bdkeras fit` on one device, or on the replicas of a strategy."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager.context import context as eager_context

from bdkeras.data.batches import Batch
from bdkeras.devices.base import StepFunction
from bdkeras.devices.cluster import lost_worker
from bdkeras.devices.tf_parts.pieces import Pieces
from bdkeras.runtime import Tensor

# Takes stacked batches, and the index of one of them, to a row of logs.
IndexedStep = Callable[[Any, Tensor], Tensor]


class OnOneDevice:
    """An `Executor` for a single device, on which XLA can compile the step whole.

    Attributes:
        traces: For each layout of a batch, the names of the logs and the function that takes several steps.
    """

    def __init__(self, train_step: StepFunction, place: str, xla: bool) -> None:
        self.traces: dict[str, tuple[list[str], Any]] = {}
        self._train_step = train_step
        self._place = place
        self._xla = xla

    def begin(self) -> None:
        """Do nothing, as the step works on the variables themselves."""

    def place(self, batches: Batch) -> Any:
        """Copy stacked batches to the device."""
        return copied_to(self._place, batches)

    def __call__(self, placed: Any, count: int) -> tuple[Sequence[str], np.ndarray]:
        """Take a step on each of the first `count` batches. Return the logs' names, and a row for each step."""
        layout = str(tf.nest.map_structure(lambda values: (values.shape, values.dtype), placed))
        if layout not in self.traces:
            names: list[str] = []
            step = self._prepared(partial(self._indexed_step, names), placed)
            self.traces[layout] = names, tf.function(partial(_several_steps, step), autograph=False)
        names, steps = self.traces[layout]
        with tf.device(self._place), lost_worker(), _sums_in_a_fixed_order():
            return names, steps(placed, tf.constant(count)).numpy()

    def _indexed_step(self, names: list[str], batches: Batch, index: Tensor) -> Tensor:
        # XLA would compile a slice for each index. Outside XLA, a GPU cannot gather uint8.
        pick = tf.gather if self._xla else operator.getitem
        logs = self._train_step(tf.nest.map_structure(lambda values: pick(values, index), batches))
        names[:] = logs
        return tf.stack(list(logs.values()))

    def _prepared(self, step: IndexedStep, placed: Any) -> IndexedStep:
        return tf.function(step, jit_compile=True, autograph=False) if self._xla else step


class OnReplicas(OnOneDevice):
    """An `Executor` for the replicas of a strategy.

    The step's own variables are the first replica's, and the others get copies. Mirrored variables would not do: Keras
    updates those through the strategy, one at a time and outside XLA.

    Attributes:
        copies: For each variable, by its `ref()`, the one of each replica on this machine.
    """

    def __init__(self, train_step: StepFunction, strategy: tf.distribute.Strategy, xla: bool) -> None:
        self._places = strategy.extended.worker_devices
        super().__init__(train_step, self._places[0], xla)
        self.copies: dict[Any, list[tf.Variable]] = {}
        self._strategy = strategy
        numbers = strategy.experimental_distribute_values_from_function(lambda one: one.replica_id_in_sync_group)
        self._numbers = strategy.experimental_local_results(numbers)

    def begin(self) -> None:
        """Give the copies the values of the first replica's variables."""
        for first, *others in self.copies.values():
            for other in others:
                with tf.device(other.device):
                    other.assign(first)

    def place(self, batches: Batch) -> list[Batch]:
        """Copy each replica's share of stacked batches to its device."""
        return [
            copied_to(place, _share(batches, number, self._strategy.num_replicas_in_sync))
            for place, number in zip(self._places, self._numbers, strict=True)
        ]

    def _prepared(self, step: IndexedStep, placed: list[Batch]) -> IndexedStep:
        pieces = Pieces(step, (placed[0], tf.constant(0)), self._xla)
        for variable in pieces.variables:
            if variable.ref() not in self.copies:
                self.copies[variable.ref()] = [variable, *(_twin(variable, place) for place in self._places[1:])]
        strategy = self._strategy

        def on_all_replicas(shares: list[Batch], index: Tensor) -> Tensor:
            def on_one(local: int) -> Tensor:
                variables = [self.copies[variable.ref()][local] for variable in pieces.variables]
                return pieces((shares[local], index), variables)

            local = strategy.experimental_distribute_values_from_function(
                lambda one: self._numbers.index(one.replica_id_in_sync_group)
            )
            return strategy.experimental_local_results(strategy.run(on_one, (local,)))[0]

        return on_all_replicas


def _share(batches: Batch, number: int, replicas: int) -> Batch:
    """Deal a replica its examples like cards, so that "the first n of the batch" is the same on any number of them."""
    dealt = {name: part for name, part in batches.items() if name != "shared"}
    return tf.nest.map_structure(lambda values: values[:, number::replicas], dealt) | {"shared": batches["shared"]}


def copied_to(place: str, arrays: Any) -> Any:
    """Return nested arrays or variables as tensors on a device."""
    is_cpu = tf.DeviceSpec.from_string(place).device_type == "CPU"

    def copied(values: Any) -> Tensor:
        # An array's tensor is made in the host's memory, and an operation to move it costs more than making it.
        return tf.convert_to_tensor(values) if is_cpu and isinstance(values, np.ndarray) else tf.identity(values)

    with tf.device(place):
        return tf.nest.map_structure(copied, arrays)


def _twin(variable: tf.Variable, place: str) -> tf.Variable:
    with tf.device(place):
        return tf.Variable(variable.numpy(), trainable=False)


def _several_steps(step: IndexedStep, placed: Any, count: Tensor) -> Tensor:
    if tf.nest.flatten(placed)[0].shape[0] == 1:
        return step(placed, tf.constant(0))[None]
    _, rows = tf.while_loop(
        lambda index, rows: index < count,
        lambda index, rows: (index + 1, rows.write(index, step(placed, index))),
        (0, tf.TensorArray(tf.float32, count)),
        parallel_iterations=1,
    )
    return rows.stack()


@contextmanager
def _sums_in_a_fixed_order() -> Iterator[None]:
    """Run functions without Grappler's memory optimiser, so that the same seed gives the same bits.

    That optimiser turns a sum of large tensors, such as the gradients at a residual branch, into additions made in
    the order in which the terms arrive. TensorFlow has no public switch for it.
    """
    options = eager_context().function_call_options
    before, changed = (tf.compat.v1.ConfigProto.FromString(options.config_proto_serialized) for _ in range(2))
    rewrites = changed.graph_options.rewrite_options
    rewrites.memory_optimization = rewrites.NO_MEM_OPT
    options.config_proto_serialized = changed
    try:
        yield
    finally:
        options.config_proto_serialized = before
