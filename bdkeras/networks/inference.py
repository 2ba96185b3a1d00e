"""Running a Keras classifier over arrays."""

import math
import threading
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from bdkeras.devices.base import Devices, Run

CPU_VALUES_AT_ONCE = 8 * 224 * 224 * 3
GPU_VALUES_AT_ONCE = 64 * 224 * 224 * 3
# A network for small images has many more channels than they have.
MOST_ROWS_ON_A_GPU = 1024


@dataclass(frozen=True)
class Runner:
    """A model as a function of arrays, with the batch size that suits its device."""

    model: keras.Model
    run: Run
    at_once: int

    def __call__(self, inputs: np.ndarray) -> Any:
        """Return the model's outputs for a batch."""
        return self.run(inputs)


def runner(model: keras.Model, devices: Devices, brief: bool = False) -> Runner:
    """Return the model as a function of arrays, on the first device. A `brief` one is for a few cheap batches."""
    run = devices.brief_runner(model) if brief else devices.runner(model)
    one_at_a_time = threading.Lock()

    def run_on_gpu(inputs: np.ndarray) -> Any:
        # Each decoding thread would otherwise hold a batch's activations in the GPU's memory.
        with one_at_a_time:
            return run(inputs)

    return Runner(model, run_on_gpu if devices.gpus else run, rows_at_once(model, bool(devices.gpus)))


def rows_at_once(model: keras.Model, on_gpu: bool) -> int:
    """Return a batch size for one device: small on a CPU, to save memory, and on a GPU enough to fill it."""
    size = math.prod(model.input.shape[1:])
    return max(1, min(MOST_ROWS_ON_A_GPU, GPU_VALUES_AT_ONCE // size) if on_gpu else CPU_VALUES_AT_ONCE // size)


def run_rows(run: Runner, inputs: np.ndarray, rows: np.ndarray | None = None) -> Any:
    """Run an array's rows in batches, by default all, and return the model's output, or outputs, for them."""
    rows = np.arange(len(inputs)) if rows is None else rows
    parts = [run(inputs[rows[start : start + run.at_once]]) for start in range(0, len(rows), run.at_once)]
    return keras.tree.map_structure(lambda *outputs: np.concatenate(outputs), *parts)
