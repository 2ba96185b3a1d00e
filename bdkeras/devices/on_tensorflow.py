"""Working on TensorFlow: one device, several, or several machines."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bdkeras.devices.base import OUT_OF_MEMORY, Devices, Executor, Gpu, LossFunction, Run, StepFunction
from bdkeras.devices.cluster import current_cluster
from bdkeras.devices.tf_parts.batch_norm import fuse_batch_norms
from bdkeras.devices.tf_parts.executors import OnOneDevice, OnReplicas, copied_to
from bdkeras.devices.tf_parts.gpus import failure_of as failure_of
from bdkeras.devices.tf_parts.gpus import find_gpus as find_gpus
from bdkeras.devices.tf_parts.gpus import local_places
from bdkeras.devices.tf_parts.gpus import why_no_gpu as why_no_gpu
from bdkeras.devices.tf_parts.pieces import exchanged
from bdkeras.runtime import Tensor, cause_of
from bdkeras.settings.training import TrainSettings
from bdscreen.common.console import counted
from bdscreen.common.errors import Error, UsageError

NAME = "TensorFlow"
VALUES_WORTH_COMPILING = 2**16
PARTS_ON_A_CPU = 8
# Leaves room below for the collective keys of a caller's own strategy, which start from 1.
COLLECTIVE_KEYS_APART = 100_000


def devices_on(settings: TrainSettings, gpus: Sequence[Gpu]) -> Devices:
    """Return these GPUs, or else the CPU; and the same on each machine that TF_CONFIG names."""
    if strategy := current_cluster().strategy:
        if not gpus and tf.config.get_visible_devices("GPU"):
            raise UsageError("Several workers use every GPU that they see. To hide them, set CUDA_VISIBLE_DEVICES=-1.")
        return TensorFlowDevices(settings, gpus, strategy.extended.worker_devices, strategy)
    places = tuple(gpu.place for gpu in gpus) or tuple(local_places("CPU"))
    return TensorFlowDevices(settings, gpus, places, _mirrored_strategy(places) if len(places) > 1 else None)


@cache
def _mirrored_strategy(places: tuple[str, ...]) -> tf.distribute.Strategy:
    """Return this process's one strategy for these devices.

    Every strategy numbers its collective operations from the same start, and TensorFlow fails when a number comes
    again with another shape (tensorflow/tensorflow#62790). Its own tests move the start in this way.
    """

    class Strategy(tf.distribute.MirroredStrategy):
        _collective_key_base = COLLECTIVE_KEYS_APART * _mirrored_strategy.cache_info().misses

    return Strategy(list(places))


def devices_of(model: keras.Model) -> Devices:
    """Return the devices of the strategy under which a model was made."""
    return KerasDevices(model.distribute_strategy)


def gradients_of(function: Callable[[list[Tensor]], Tensor], values: list[Tensor]) -> list[Tensor]:
    """Return the gradients of a scalar function."""
    values = [tf.identity(value) for value in values]  # The function may also use the same tensors as constants.
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(values)
        result = function(values)
    return [tf.convert_to_tensor(part) for part in tape.gradient(result, values, unconnected_gradients="zero")]


def sync_variables(model: keras.Model) -> None:
    """Do nothing: on TensorFlow a step updates the variables themselves."""


def retrace_train_step(model: keras.Model) -> None:
    """Make Keras's `fit` trace the model's `train_step` again."""
    model.make_train_function(force=True)


class TensorFlowDevices(Devices):
    """One device, or those of a `tf.distribute` strategy.

    Args:
        settings: Of these, the speed settings are read.
        gpus: The GPUs among the devices.
        places: The names of this machine's devices.
        strategy: None for a single device.
    """

    def __init__(
        self,
        settings: TrainSettings,
        gpus: Sequence[Gpu],
        places: Sequence[str],
        strategy: tf.distribute.Strategy | None,
    ) -> None:
        super().__init__(settings, gpus)
        self.replicas = strategy.num_replicas_in_sync if strategy else 1
        self._settings = settings
        self._places = places
        self._strategy = strategy

    @property
    def description(self) -> str:
        devices = "the CPU"
        if self.gpus:
            devices = f"{counted(self.replicas, 'GPU')} ({', '.join(dict.fromkeys(gpu.model for gpu in self.gpus))})"
        workers = current_cluster().size
        return f"{devices} of {workers} workers" if workers > 1 else devices

    def scope(self) -> AbstractContextManager[Any]:
        return tf.device(self._places[0])

    @contextmanager
    def failures_explained(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.ResourceExhaustedError as error:
            raise Error(OUT_OF_MEMORY) from error
        except tf.errors.OpError as error:
            advice = " If it comes from XLA, add --set train.xla=false." if self.xla else ""
            raise Error(f"TensorFlow failed on {self.description}: {cause_of(error)}.{advice}") from error

    def fewest(self) -> Devices:
        """Return the first device. Workers stay together, as that is what keeps their weights equal."""
        if current_cluster().size > 1:
            return self
        return TensorFlowDevices(self._settings, self.gpus[:1], self._places[:1], None)

    def mean(self, values: Any) -> Any:
        """Return the mean over the replicas. All the values travel as one message."""
        if self.replicas == 1 or not tf.nest.flatten(values):
            return values
        parts = [tf.convert_to_tensor(part) for part in tf.nest.flatten(values)]
        message = tf.concat([tf.reshape(tf.cast(part, tf.float32), [-1]) for part in parts], axis=0)
        means = tf.split(exchanged(_mean, message, message.shape), [part.shape.num_elements() for part in parts])
        shaped = [tf.cast(tf.reshape(mean, part.shape), part.dtype) for mean, part in zip(means, parts, strict=True)]
        return tf.nest.pack_sequence_as(values, shaped)

    def gather(self, rows: Tensor) -> Tensor:
        if self.replicas == 1:
            return rows
        # TensorFlow keeps int32 in the host's memory, where the GPUs' collectives do not reach.
        sent = tf.cast(rows, tf.int64) if rows.dtype == tf.int32 else rows
        # Side by side along the second axis, which undoes the dealing of the batch.
        hands = exchanged(_side_by_side, sent[:, None], (rows.shape[0], self.replicas, *rows.shape[1:]))
        return tf.cast(tf.reshape(hands, (rows.shape[0] * self.replicas, *rows.shape[1:])), rows.dtype)

    def speed_up(self, network: keras.Model) -> None:
        if not self.xla and not self.gpus:
            fuse_batch_norms(network)

    def compiled_views(self, make_view: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """Compile the augmentation. It is mostly element-wise, so XLA helps on a CPU too, if the batch is large."""
        if self.xla:  # It is compiled with the step. The mark makes `Pieces` keep a view, and not make it twice.
            return lambda *arguments: tf.stop_gradient(make_view(*arguments))
        if self._settings.xla is False:
            return make_view
        compiled = tf.function(make_view, jit_compile=True, autograph=False)

        def choose(kind: str, inputs: Tensor, draws: Tensor) -> Tensor:
            if inputs.dtype != tf.uint8 or inputs.shape.num_elements() < VALUES_WORTH_COMPILING:
                return make_view(kind, inputs, draws)
            # XLA leaves CPU cores idle, and small parts stay in the cache.
            count = math.gcd(inputs.shape[0], PARTS_ON_A_CPU)
            parts = zip(tf.split(inputs, count), tf.split(draws, count), strict=True)
            return tf.concat([compiled(kind, *part) for part in parts], axis=0)

        return choose

    def gradients(self, function: LossFunction, weights: list[Tensor]) -> tuple[list[Tensor], Any]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(weights)

            def mean(values: Any) -> Any:
                with tape.stop_recording():
                    return self.mean(tf.nest.map_structure(tf.stop_gradient, values))

            loss, rest = function(weights, mean)
        gradients = tape.gradient(loss, weights, unconnected_gradients="zero")
        return [tf.convert_to_tensor(gradient) for gradient in gradients], rest  # An embedding's is sparse.

    def executor(self, train_step: StepFunction, variables: Sequence[keras.Variable]) -> Executor:
        if self._strategy:
            return OnReplicas(train_step, self._strategy, self.xla)
        return OnOneDevice(train_step, self._places[0], self.xla)

    def runner(self, model: keras.Model) -> Run:
        signature = [tf.TensorSpec(model.input.shape, model.input.dtype)]
        return self._on_arrays(tf.function(model, signature, autograph=False), model.input.dtype)

    def brief_runner(self, model: keras.Model) -> Run:
        return self._on_arrays(model, model.input.dtype)

    def _on_arrays(self, function: Callable[[np.ndarray], Any], dtype: str) -> Run:
        def run(inputs: np.ndarray) -> Any:
            with self.scope():
                return tf.nest.map_structure(np.asarray, function(np.asarray(inputs, dtype)))

        return run

    def compiled_runner(self, model: keras.Model, length: int) -> Run:
        groups = (model.trainable_variables, model.non_trainable_variables)
        values = [[variable.value for variable in group] for group in groups]
        weights = [copied_to(place, values) for place in self._places]

        @tf.function(jit_compile=self.xla, autograph=False)
        def on_one(trainable: list[Tensor], others: list[Tensor], images: Tensor) -> Tensor:
            return model.stateless_call(trainable, others, tf.cast(images, model.input.dtype))[0]

        @tf.function(autograph=False)
        def on_all(parts: list[Tensor]) -> list[Tensor]:
            outputs = []
            for place, own_weights, part in zip(self._places, weights, parts, strict=True):
                with tf.device(place):
                    outputs.append(on_one(*own_weights, part))
            return outputs

        def run(images: np.ndarray) -> np.ndarray:
            parts = images.reshape(len(self._places), length // len(self._places), *images.shape[1:])
            return np.concatenate(on_all(list(map(copied_to, self._places, parts))))

        return run


class KerasDevices(TensorFlowDevices):
    """The replicas on which Keras's own `fit` runs a model, whose variables are mirrored."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        super().__init__(TrainSettings(xla=False), (), (), strategy)

    def scope(self) -> AbstractContextManager[Any]:
        assert self._strategy
        return self._strategy.scope()

    def reduced(self, gradients: list[Tensor], others: Any) -> tuple[list[Tensor], Any]:
        """Leave the gradients to the optimiser, which sums them over the replicas itself."""
        return [gradient / self.replicas for gradient in gradients], self.mean(others)


def _mean(values: Tensor) -> Tensor:
    return tf.distribute.get_replica_context().all_reduce("MEAN", values)


def _side_by_side(values: Tensor) -> Tensor:
    return tf.distribute.get_replica_context().all_gather(values, axis=1)
