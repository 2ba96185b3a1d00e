"""Working on JAX, on one device. Nothing here imports TensorFlow."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import jax
import keras
import numpy as np

from bdkeras.data.batches import Batch
from bdkeras.devices.base import CANNOT_START, OUT_OF_MEMORY, Devices, Executor, Gpu, LossFunction, Run, StepFunction
from bdkeras.runtime import Tensor, cause_of
from bdkeras.settings.training import TrainSettings
from bdscreen.common.errors import Error, first_line
from bdscreen.model.sessions import NoGpuError

NAME = "JAX"


def find_gpus() -> list[Gpu]:
    """Return JAX's first device, if that is a GPU."""
    try:
        device = jax.devices()[0]
    except RuntimeError as error:
        raise NoGpuError(CANNOT_START.format(backend=NAME, cause=cause_of(error))) from error
    if device.platform != "gpu":
        return []
    capability = str(getattr(device, "compute_capability", "")).split(".")
    return [Gpu(device, device.device_kind, tuple(int(part) for part in capability if part.isdecimal()))]


def why_no_gpu() -> str:
    """Return JAX's reason for having no GPU."""
    try:
        jax.devices("gpu")
    except RuntimeError as error:
        return first_line(error)
    return "its default device is not a GPU"


def failure_of(gpus: Sequence[Gpu]) -> str | None:
    """Run a small convolution on each GPU, which loads cuDNN. Return JAX's reason if that fails."""
    try:
        for gpu in gpus:
            images, kernel = jax.device_put((np.ones((1, 8, 8, 8), "f"), np.ones((8, 8, 3, 3), "f")), gpu.place)
            jax.lax.conv(images, kernel, (1, 1), "SAME").block_until_ready()
    except RuntimeError as error:
        return first_line(error)
    return None


def devices_on(settings: TrainSettings, gpus: Sequence[Gpu]) -> Devices:
    """Return the first of these GPUs, or else the CPU."""
    return JaxDevice(settings, gpus[:1], gpus[0].place if gpus else jax.devices("cpu")[0])


def devices_of(model: keras.Model) -> Devices:
    """Return the device on which Keras's own `fit` runs a model. Keras shards a batch itself, unseen by the step."""
    return JaxDevice(TrainSettings(), find_gpus(), None)


def gradients_of(function: Callable[[list[Tensor]], Tensor], values: list[Tensor]) -> list[Tensor]:
    """Return the gradients of a scalar function."""
    return jax.grad(function)(values)


def sync_variables(model: keras.Model) -> None:
    """Give the model's variables the values that Keras's `fit` passes from step to step."""
    model.jax_state_sync()


def retrace_train_step(model: keras.Model) -> None:
    """Make Keras's `fit` trace the model's `train_step` again."""
    jax.clear_caches()  # JAX would otherwise find the old trace of the same method.
    model.make_train_function(force=True)


class JaxDevice(Devices):
    """One device, on which the whole step is compiled. A `place` of None leaves the choice to the caller's JAX."""

    def __init__(self, settings: TrainSettings, gpus: Sequence[Gpu], place: Any) -> None:
        super().__init__(settings, gpus)
        self._place = place

    @property
    def description(self) -> str:
        return f"1 GPU ({self.gpus[0].model}) with JAX" if self.gpus else "the CPU with JAX"

    def scope(self) -> AbstractContextManager[Any]:
        return jax.default_device(self._place) if self._place else nullcontext()

    @contextmanager
    def failures_explained(self) -> Iterator[None]:
        try:
            yield
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" in str(error):
                raise Error(OUT_OF_MEMORY) from error
            raise Error(f"JAX failed on {self.description}: {first_line(error)}.") from error

    def gradients(self, function: LossFunction, weights: list[Tensor]) -> tuple[list[Tensor], Any]:
        return jax.grad(lambda values: function(values, jax.lax.stop_gradient), has_aux=True)(weights)

    def executor(self, train_step: StepFunction, variables: Sequence[keras.Variable]) -> Executor:
        return _JaxExecutor(train_step, variables, self._place)

    def runner(self, model: keras.Model) -> Run:
        function = jax.jit(lambda *arguments: model.stateless_call(*arguments)[0])

        def run(inputs: np.ndarray) -> Any:
            # Each batch size is compiled anew, so only powers of two are used.
            length = 1 << (len(inputs) - 1).bit_length()
            padded = np.resize(np.asarray(inputs, model.input.dtype), (length, *inputs.shape[1:]))
            with self.scope():
                outputs = function(*_weights_of(model), padded)
            return jax.tree.map(lambda values: np.asarray(values)[: len(inputs)], outputs)

        return run

    def compiled_runner(self, model: keras.Model, length: int) -> Run:
        weights = jax.device_put(_weights_of(model), self._place)

        @jax.jit
        def function(trainable: list[Tensor], others: list[Tensor], images: Tensor) -> Tensor:
            return model.stateless_call(trainable, others, images.astype(model.input.dtype))[0]

        return lambda images: np.asarray(function(*weights, images))


def _weights_of(model: keras.Model) -> list[list[Tensor]]:
    groups = (model.trainable_variables, model.non_trainable_variables)
    return [[variable.value for variable in group] for group in groups]


class _JaxExecutor:
    def __init__(self, train_step: StepFunction, variables: Sequence[keras.Variable], place: Any) -> None:
        self._variables = variables
        self._place = place

        @jax.jit
        def step(values: list[Tensor], batches: Batch, index: Tensor) -> tuple[list[Tensor], dict[Any, Tensor]]:
            """Each stage logs other names. As a key, they stay with the trace that they belong to."""
            with keras.StatelessScope(list(zip(variables, values, strict=True))) as scope:
                logs = train_step(jax.tree.map(lambda stacked: stacked[index], batches))
            row = jax.numpy.stack(list(logs.values()))
            return [scope.get_current_value(variable) for variable in variables], {tuple(logs): row}

        self._step = step

    def begin(self) -> None:
        """Do nothing, as each call reads the variables."""

    def place(self, batches: Batch) -> Batch:
        return jax.device_put(batches, self._place)

    def __call__(self, placed: Batch, count: int) -> tuple[Sequence[str], np.ndarray]:
        """JAX queues the steps without waiting for them, so only the logs at the end hold Python up."""
        # JAX would compile once for values that have no device yet, and again for those that a step returns.
        values = jax.device_put([variable.value for variable in self._variables], self._place)
        rows = []
        for index in range(count):
            values, logs = self._step(values, placed, index)
            ((names, row),) = logs.items()
            rows.append(row)
        for variable, value in zip(self._variables, values, strict=True):
            variable.assign(value)
        return names, np.stack(jax.device_get(rows))
