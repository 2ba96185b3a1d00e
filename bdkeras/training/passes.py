"""Running the network within a step."""

import copy
from collections.abc import Callable, Collection, Sequence
from typing import Any

import keras
from keras import ops

from bdkeras.data.batches import Batch
from bdkeras.devices.backends import backend
from bdkeras.methods.base import Outputs
from bdkeras.runtime import Tensor, Tensors
from bdkeras.training.optimizers import Optimizer, stepped

Averages = Callable[[], tuple[list[Tensor], list[Tensor]]]

SEED_STATE = "seed_generator_state"
# A uniform float32 holds this many different values.
DISTINCT_DRAWS = 2**24
# A seed generator counts its draws. Each pass of a step starts this far on from the one before.
DRAWS_PER_PASS = 2**16


def reseeded(variables: Sequence[keras.Variable], values: Sequence[Tensor], draw: Tensor, turn: int) -> list[Tensor]:
    """Return `values` with each seed generator's state moved on by a uniform `draw` and a `turn` number.

    Dropout and its like then follow from the batch alone. So they differ for each step, replica and pass, and a
    resumed run repeats them with nothing more in its checkpoint.
    """

    def moved(state: Tensor) -> Tensor:
        offset = ops.stack([draw * DISTINCT_DRAWS, ops.full_like(draw, turn * DRAWS_PER_PASS)])
        return state + ops.cast(offset, state.dtype)

    pairs = zip(variables, values, strict=True)
    return [moved(value) if variable.name == SEED_STATE else value for variable, value in pairs]


def batch_length(inputs: Tensor) -> int:
    """Return the number of examples in a tensor, or in a dict or tuple of tensors."""
    return keras.tree.flatten(inputs)[0].shape[0]


class NetworkPasses:
    """Runs the passes of one step, as `methods.step.Passes` describes them, and changes no variable.

    Args:
        network: The training model.
        averages: Reads its averaged weights.
        weights: The values of its trainable variables.
        moving: The values of its other variables, such as batch-norm statistics.
        batch: This replica's share of the batch.
        apart: Views to take out of a joint pass, which spares them its backward pass.
        optimizer: The one whose step `stepped` tries.

    Attributes:
        moving_statistics: What the tracked passes so far would make of `moving`.
        layer_losses: The regularisers' losses in the last joint pass.
    """

    def __init__(
        self,
        network: keras.Model,
        averages: Averages,
        weights: list[Tensor],
        moving: list[Tensor],
        batch: Batch,
        apart: Collection[str] = (),
        optimizer: Optimizer | None = None,
    ) -> None:
        self._network = network
        self._averages = averages
        self._weights = weights
        self._noise = batch["noise"]
        self._apart = apart
        self._optimizer = optimizer
        self._passes_taken = 0
        self.number = batch["shared"]["step"]
        self.draws = batch["each"] | batch["shared"]
        self.moving_statistics = moving
        self.layer_losses: list[Tensor] = []

    def joint(self, views: Tensors, *, tracked: bool = True) -> Outputs:
        """Run all the views as one batch, and return each view's outputs."""
        by_view, together = {}, {}
        for name, view in views.items():
            if name in self._apart:
                by_view[name] = keras.tree.map_structure(ops.stop_gradient, self._train(view, self._noise[name])[0])
            else:
                together[name] = view

        inputs = keras.tree.map_structure(lambda *parts: ops.concatenate(parts), *together.values())
        noise = ops.concatenate([self._noise.get(name, _no_noise(view)) for name, view in together.items()])
        outputs, moving, self.layer_losses = self._train(inputs, noise)
        if tracked:
            self.moving_statistics = moving

        start = 0
        for name, view in together.items():
            stop = start + batch_length(view)
            by_view[name] = {head: values[start:stop] for head, values in outputs.items()}
            start = stop
        return by_view

    def untracked(self, inputs: Tensor) -> Tensors:
        """Run a training pass that leaves the moving statistics as they were."""
        return self._train(inputs, _no_noise(inputs))[0]

    def inference(self, inputs: Tensor) -> Tensors:
        """Run a pass that normalises by the moving statistics."""
        return self._infer(inputs, self._weights, self.moving_statistics)

    def averaged(self, inputs: Tensor) -> Tensors:
        """Run an inference pass with the averaged weights, and so with no gradient."""
        return self._infer(inputs, *self._averages())

    def head(self, layer: str, *inputs: Tensor, **options: Any) -> Tensor:
        """Call one of the network's layers alone."""
        head = self._network.get_layer(layer)
        places = _places(head.non_trainable_variables, self._network.non_trainable_variables)
        moving = [self.moving_statistics[place] for place in places]
        outputs, moving = head.stateless_call(self._weights_of(layer), moving, *inputs, **options)
        self.moving_statistics = _replaced(self.moving_statistics, places, moving)
        return outputs

    def weights(self, layer: str | None = None) -> list[Tensor]:
        """Return the trainable weights of a layer, or of the network, with no gradient."""
        return [ops.stop_gradient(weight) for weight in self._weights_of(layer)]

    def with_weights(self, weights: Sequence[Tensor], layer: str | None = None) -> "NetworkPasses":
        """Return a copy in which a layer, or the network, has these weights."""
        passes = copy.copy(self)
        passes._weights = _replaced(self._weights, self._places_of(layer), weights)
        return passes

    def stepped(self, gradients: Sequence[Tensor], layer: str | None = None) -> list[Tensor]:
        """Return where the optimiser would take the weights of a layer, or of the network."""
        variables = self._network.trainable_variables
        pairs = zip(self._places_of(layer), gradients, strict=True)
        return [stepped(self._optimizer, variables[place], gradient) for place, gradient in pairs]

    def gradients(self, function: Callable[[list[Tensor]], Tensor], values: Sequence[Tensor]) -> list[Tensor]:
        """Return the gradients of a scalar function."""
        return backend().gradients_of(function, list(values))

    def _places_of(self, layer: str | None) -> list[int]:
        owner = self._network.get_layer(layer) if layer else self._network
        return _places(owner.trainable_variables, self._network.trainable_variables)

    def _weights_of(self, layer: str | None) -> list[Tensor]:
        return [self._weights[place] for place in self._places_of(layer)]

    def _infer(self, inputs: Tensor, weights: list[Tensor], moving: list[Tensor]) -> Tensors:
        given = {"input": inputs, "noise": _no_noise(inputs)}
        return self._network.stateless_call(weights, moving, given, training=False)[0]

    def _train(self, inputs: Tensor, noise: Tensor) -> tuple[Tensors, list[Tensor], list[Tensor]]:
        """Return the outputs, the new moving statistics and the layers' losses."""
        self._passes_taken += 1
        draw = next(iter(self._noise.values()))[0]
        variables = self._network.non_trainable_variables
        moving = reseeded(variables, self.moving_statistics, draw, self._passes_taken)
        given = {"input": inputs, "noise": noise}
        return self._network.stateless_call(self._weights, moving, given, training=True, return_losses=True)


def _places(some: Sequence[keras.Variable], among: Sequence[keras.Variable]) -> list[int]:
    place_of = {id(variable): place for place, variable in enumerate(among)}
    return [place_of[id(variable)] for variable in some]


def _replaced(values: Sequence[Tensor], places: Sequence[int], new_values: Sequence[Tensor]) -> list[Tensor]:
    new = dict(zip(places, new_values, strict=True))
    return [new.get(place, value) for place, value in enumerate(values)]


def _no_noise(inputs: Tensor) -> Tensor:
    """Return the noise under which the heads drop nothing."""
    return ops.ones((batch_length(inputs),))
