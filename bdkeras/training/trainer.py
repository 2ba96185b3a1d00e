"""The training step with the optimiser of `bdkeras fit`, and the variables that a checkpoint holds."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence

import keras
import numpy as np

from bdkeras.data.batches import Batch
from bdkeras.methods.stages import Arrays
from bdkeras.networks.building import copy_heads
from bdkeras.runtime import Tensors
from bdkeras.training.optimizers import CosineRate, make_optimizer, slots_of
from bdkeras.training.step import TrainingStep

# Keras numbers unnamed layers, as in conv2d_17, with a counter that runs on through the whole process.
LAYER_COUNTER = re.compile(r"_(\d+)(?=/)")


class Trainer:
    """Pairs a training step with the optimiser that its settings ask for, and restarts, saves and restores both."""

    def __init__(self, step: TrainingStep) -> None:
        self.step = step
        self.network = step.network
        self._first_weights = self.network.get_weights()
        self.rate = CosineRate(step.settings.learning_rate)
        self.optimizer = make_optimizer(step.settings, self.rate)
        self.optimizer.build(self.network.trainable_variables)

    def train_step(self, batch: Batch) -> Tensors:
        """Take one step on this replica's share of a batch, and return the logs."""
        return self.step(batch, self.optimizer)

    def continue_from(self, other: "Trainer") -> None:
        """Start from the heads and the state that another trainer of this method has reached."""
        copy_heads(other.network, self.network)
        self.step.assign_state(other.step.state_arrays())
        self.start_here()

    def start_here(self) -> None:
        """Make the network's weights as they are now the start of the run, and of their averages."""
        self._first_weights = self.network.get_weights()
        self.restart_weights(from_average=False)

    def restart_weights(self, from_average: bool) -> None:
        """Set both the live and the averaged weights to the averaged ones, or else to those that the run began with."""
        average = self.step.average
        average.restart_from(average.arrays() if from_average else self._first_weights)

    def restart_optimizer(self, steps: int) -> None:
        """Clear the optimiser's moments, and begin a new schedule of this many steps."""
        self.rate.spread_over(steps if self.step.settings.schedule == "cosine" else math.inf)
        for variable in self.optimizer.variables:
            variable.assign(np.zeros(variable.shape, variable.dtype))

    def named_variables(self) -> dict[str, keras.Variable]:
        """Return all that a later step depends on.

        Keep the order: version 0.1.0's checkpoints have no names, and are read by it.
        """
        names = weight_names(self.network.weights)
        return {
            **{f"weight/{name}": weight for name, weight in zip(names, self.network.weights, strict=True)},
            **{f"average/{name}": average for name, average in zip(names, self.step.average.variables, strict=True)},
            **{f"state/{name}": variable for name, variable in self.step.method_state.items()},
            "schedule/pace": self.rate.pace,
            **self._optimizer_variables(dict(zip(map(id, self.network.weights), names, strict=True))),
        }

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shapes of `named_variables`."""
        return {name: tuple(variable.shape) for name, variable in self.named_variables().items()}

    def snapshot(self) -> Arrays:
        """Return the values of `named_variables`."""
        return {name: np.asarray(variable.numpy()) for name, variable in self.named_variables().items()}

    def restore(self, snapshot: Arrays) -> None:
        """Give every variable its value from a snapshot."""
        for name, variable in self.named_variables().items():
            variable.assign(snapshot[name])

    def _optimizer_variables(self, name_of_weight: dict[int, str]) -> dict[str, keras.Variable]:
        name_of_slot = {
            id(slot): f"{kind}/{name_of_weight[id(weight)]}"
            for kind, slots in slots_of(self.optimizer).items()
            for slot, weight in zip(slots, self.network.trainable_variables, strict=True)
        }
        return {
            name_of_slot.get(id(variable), f"optimizer/{variable.name}"): variable
            for variable in self.optimizer.variables
        }


def weight_names(weights: Sequence[keras.Variable]) -> list[str]:
    """Return a name for each weight that is the same in any process, such as `conv2d/kernel:2`.

    Keras's counters are taken out of the paths. Weights whose paths are then alike are numbered in the order in which
    their layers were made.
    """
    alike = defaultdict(list)
    for position, weight in enumerate(weights):
        counters = [int(number) for number in LAYER_COUNTER.findall(weight.path)]
        alike[LAYER_COUNTER.sub("", weight.path)].append((counters, position))
    names = {
        position: f"{path}:{rank}" for path, group in alike.items() for rank, (_, position) in enumerate(sorted(group))
    }
    return [names[position] for position in range(len(weights))]
