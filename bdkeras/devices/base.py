"""What a backend supplies to the training step, and the choices that depend on the device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import keras
import numpy as np

from bdkeras.data.batches import Batch
from bdkeras.runtime import Tensor, Tensors
from bdkeras.settings.training import TrainSettings

GPU_STEPS_PER_EXECUTION = 16
# The compute capabilities from which a GPU has tensor cores for these formats.
FLOAT16_FROM, BFLOAT16_FROM = (7, 0), (8, 0)
OUT_OF_MEMORY = (
    "The device ran out of memory. See whether another program is using it. Otherwise lower train.unlabeled_batch "
    "(finetune.unlabeled_batch when fine-tuning) or data.image_size (student.image_size for a student), and pass "
    "--overwrite."
)
# A backend that has failed in this way cannot go on with the CPU either.
CANNOT_START = (
    "{backend} cannot start on this machine's GPUs: {cause}. See whether another program holds one. "
    "CUDA_VISIBLE_DEVICES chooses among them, and --device cpu does without."
)

# Takes the weights, and the function that averages over replicas, to the loss and anything else.
LossFunction = Callable[[list[Tensor], Callable[[Any], Any]], tuple[Tensor, Any]]
# Updates the variables from one replica's share of a batch, and returns the logs.
StepFunction = Callable[[Batch], Tensors]
# A model as a function of arrays.
Run = Callable[[np.ndarray], Any]


@dataclass(frozen=True)
class Gpu:
    """A GPU that the backend has found. `place` is what the backend itself calls it."""

    place: Any
    model: str
    capability: tuple[int, ...]


class Executor(Protocol):
    """Runs a training step on all replicas, several times in each call."""

    def begin(self) -> None:
        """Take up the variables' values, which may have been set from outside since the last call."""

    def place(self, batches: Batch) -> Any:
        """Copy batches, stacked along a new first axis, to the devices. Another thread may do so during a call."""

    def __call__(self, placed: Any, count: int) -> tuple[Sequence[str], np.ndarray]:
        """Take a step on each of the first `count` batches. Return the logs' names, and a row for each step."""


class Devices(ABC):
    """The devices that work together. The defaults here are those of a single device.

    Attributes:
        gpus: Those of this machine. It is empty on a CPU.
        replicas: How many devices share each batch, over all machines.
        bfloat16: Whether a backbone that trains from scratch computes in that format.
        float16: Whether a frozen backbone may encode in that format.
    """

    replicas = 1

    def __init__(self, settings: TrainSettings, gpus: Sequence[Gpu]) -> None:
        self.gpus = list(gpus)
        oldest = min((gpu.capability for gpu in gpus), default=())
        # On a CPU, XLA's convolutions are slower than oneDNN's, and a step is long beside the cost of calling it.
        self.xla = bool(gpus) if settings.xla is None else settings.xla
        self.steps_per_execution = settings.steps_per_execution or (GPU_STEPS_PER_EXECUTION if gpus else 1)
        self.bfloat16 = oldest >= BFLOAT16_FROM if settings.precision == "auto" else settings.precision == "bfloat16"
        self.float16 = oldest >= FLOAT16_FROM and settings.precision != "float32"

    @property
    @abstractmethod
    def description(self) -> str:
        """The devices in words, such as "2 GPUs (NVIDIA L4)"."""

    @abstractmethod
    def scope(self) -> AbstractContextManager[Any]:
        """Return the context in which to make variables."""

    @abstractmethod
    def failures_explained(self) -> AbstractContextManager[Any]:
        """Return a context that turns the backend's failures into an `Error` with their cause."""

    @abstractmethod
    def gradients(self, function: LossFunction, weights: list[Tensor]) -> tuple[list[Tensor], Any]:
        """Return the gradients of the function's loss, and its other result."""

    @abstractmethod
    def executor(self, train_step: StepFunction, variables: Sequence[keras.Variable]) -> Executor:
        """Return what runs a step on all replicas. `variables` are all that a step sets."""

    @abstractmethod
    def runner(self, model: keras.Model) -> Run:
        """Return the model as a function of arrays of any length, on the first device. Any thread may call it."""

    @abstractmethod
    def compiled_runner(self, model: keras.Model, length: int) -> Run:
        """Return the model as a function of `length` images, which this machine's GPUs share equally.

        It is traced in its first call, and keeps the weights that the model has now.
        """

    def brief_runner(self, model: keras.Model) -> Run:
        """Return the same as `runner`, for a small model that runs too few batches to repay tracing."""
        return self.runner(model)

    def fewest(self) -> "Devices":
        """Return the devices for a step so small that sharing it would cost more than it saves."""
        return self

    def mean(self, values: Any) -> Any:
        """Return the mean over the replicas. Each gets the same result, which keeps their variables equal."""
        return values

    def reduced(self, gradients: list[Tensor], others: Any) -> tuple[list[Tensor], Any]:
        """Return what to give the optimiser for it to apply the replicas' mean gradients, and the mean of `others`."""
        return self.mean((gradients, others))

    def gather(self, rows: Tensor) -> Tensor:
        """Return the rows of all replicas, in the order of the whole batch."""
        return rows

    def speed_up(self, network: keras.Model) -> None:  # noqa: B027
        """Give a network that is only for training any kernels that are faster on these devices."""

    def compiled_views(self, make_view: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """Compile the augmentation, where that pays."""
        return make_view


class Backend(Protocol):
    """What `on_tensorflow` and `on_jax` each provide."""

    NAME: str

    def find_gpus(self) -> list[Gpu]:
        """Return the GPUs to train on."""

    def why_no_gpu(self) -> str:
        """Return the backend's own reason for having found none."""

    def failure_of(self, gpus: Sequence[Gpu]) -> str | None:
        """Run a small convolution on each GPU. Return the backend's reason if that fails."""

    def devices_on(self, settings: TrainSettings, gpus: Sequence[Gpu]) -> Devices:
        """Return the devices that `bdkeras fit` works on: these GPUs, or the CPU if there are none."""

    def devices_of(self, model: keras.Model) -> Devices:
        """Return the devices on which Keras's own `fit` runs a model. Keras compiles the step, so these do not."""

    def gradients_of(self, function: Callable[[list[Tensor]], Tensor], values: list[Tensor]) -> list[Tensor]:
        """Return the gradients of a scalar function within one replica's step. Calls can be nested."""

    def sync_variables(self, model: keras.Model) -> None:
        """Bring a model's variables up to date in the middle of Keras's `fit`, so that they can be read and set."""

    def retrace_train_step(self, model: keras.Model) -> None:
        """Make Keras's `fit` trace the model's `train_step` again."""
