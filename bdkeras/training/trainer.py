"""The training step."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from bdkeras.config import TrainSettings
from bdkeras.data.schedule import Batch
from bdkeras.methods.base import Method, Outputs, Step
from bdkeras.runtime import Tensor, Tensors
from bdkeras.training.network import copy_heads
from bdkeras.training.optimizers import make_optimizer

# With weight_decay null: a head's positives are 1/K of the data, so its penalty shrinks with them.
DECAY_FOR_ONE_CLASS = 3.0

MakeView = Callable[[str, Tensor, Tensor], Tensor]


class NetworkPasses:
    """Runs the network without touching its variables, and keeps the batch-norm statistics that would result."""

    def __init__(self, network: keras.Model, noise: Tensors, number: Tensor, draws: Tensors) -> None:
        self._network, self._noise, self.number, self.draws = network, noise, number, draws
        self._weights = [variable.value for variable in network.trainable_variables]
        self.moving_statistics = [variable.value for variable in network.non_trainable_variables]

    def joint(self, views: Tensors) -> Outputs:
        noise = ops.concatenate([self._noise.get(name, ops.ones(view.shape[:1])) for name, view in views.items()])
        outputs, self.moving_statistics = self._run(ops.concatenate(list(views.values())), noise)
        by_view, start = {}, 0
        for name, view in views.items():
            by_view[name] = {head: values[start : start + view.shape[0]] for head, values in outputs.items()}
            start += view.shape[0]
        return by_view

    def quiet(self, inputs: Tensor) -> Tensors:
        return self._run(inputs, ops.ones(inputs.shape[:1]))[0]

    def _run(self, inputs: Tensor, noise: Tensor) -> tuple[Tensors, list[Tensor]]:
        feed = {"input": inputs, "noise": noise}
        return self._network.stateless_call(self._weights, self.moving_statistics, feed, training=True)


def mean_over_replicas(values: Any) -> Any:
    """Every replica gets the same result, which is what keeps their copies of each variable equal."""
    context = tf.distribute.get_replica_context()
    if context.num_replicas_in_sync == 1 or not tf.nest.flatten(values):
        return values
    return context.all_reduce("MEAN", values)


class Trainer(keras.Model):
    """Trains `network` by `method`, and keeps an exponential moving average (EMA) of its weights."""

    def __init__(
        self,
        network: keras.Model,
        method: Method,
        make_view: MakeView,
        settings: TrainSettings,
        backbone_rate: float | None = None,
    ) -> None:
        """A pretrained backbone has a `backbone_rate`: the share of the learning rate that its weights get."""
        super().__init__()
        self.backbone_rate = backbone_rate
        self.network, self.method, self.make_view, self.settings = network, method, make_view, settings
        self.method_state = {name: self._variable_like(value) for name, value in method.initial_state().items()}
        # Keras's own use_ema leaves the batch-norm statistics out.
        self.averages = [self._variable_like(weight) for weight in network.get_weights()]
        self.compile(make_optimizer(settings, method.plan.steps), jit_compile=False)
        self.optimizer.build(network.trainable_variables)
        self.built = True

    def _variable_like(self, value: np.ndarray) -> keras.Variable:
        return keras.Variable(value, dtype=value.dtype.name, trainable=False)

    def train_step(self, batch: Batch) -> Tensors:
        """One update from this replica's share of a batch. Returns losses and diagnostics of the whole batch."""
        method, weights = self.method, self.network.trainable_variables
        views = {
            name: self.make_view(view.kind, batch["streams"][view.stream]["input"], batch["draws"][name])
            for name, view in method.views.items()
        }
        number, draws = batch["shared"]["step"], batch["each"] | batch["shared"]
        passes = NetworkPasses(self.network, batch["noise"], number, draws)
        state = {name: ops.convert_to_tensor(variable) for name, variable in self.method_state.items()}
        with tf.GradientTape() as tape:

            def mean(values: Any) -> Any:
                with tape.stop_recording():
                    return mean_over_replicas(keras.tree.map_structure(ops.stop_gradient, values))

            outputs = method.forward(passes, views)
            objective = method.objective(Step(number, outputs, batch["streams"], state, draws, mean, self._lookahead))
            loss = sum(objective.losses.values())
        gradients = tape.gradient(loss, [weight.value for weight in weights], unconnected_gradients="zero")

        logs = {"loss": loss, **objective.losses, **objective.diagnostics}
        logs = mean_over_replicas(logs) | {"learning_rate": ops.convert_to_tensor(self.optimizer.learning_rate)}
        held = self._held_weights(number)
        self.optimizer.apply(self._with_weight_decay(gradients, weights), weights)
        pairs = zip(self.network.non_trainable_variables, passes.moving_statistics, strict=True)
        moving = [(variable, value) for variable, value in pairs if variable.name.startswith("moving_")]
        for (variable, _), value in zip(moving, mean_over_replicas([value for _, value in moving]), strict=True):
            variable.assign(value)
        for name, value in objective.state.items():
            self.method_state[name].assign(value)
        self._update_averages(logs["learning_rate"], held)
        return logs

    def _lookahead(self, layer: str, gradients: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
        pairs = zip(self.network.get_layer(layer).trainable_variables, gradients, strict=True)
        return keras.tree.map_structure(ops.stop_gradient, [self.optimizer.lookahead(*pair) for pair in pairs])

    def _held_weights(self, number: Tensor) -> dict[int, tuple[Tensor, Tensor]]:
        """For each weight that the method freezes for part of the run: whether that is now, and its value."""
        held: dict[int, tuple[Tensor, Tensor]] = {}
        for layer in self.network.layers:
            if (steps := self.method.training_steps(layer.name)) != range(self.method.plan.steps):
                frozen = (number < steps.start) | (number >= steps.stop)
                held |= {id(weight): (frozen, ops.copy(weight)) for weight in layer.weights}
        return held

    def _with_weight_decay(self, gradients: list[Tensor], weights: list[keras.Variable]) -> list[Tensor]:
        """Coupled decay, of kernels only; Keras's own is decoupled. The optimiser sums over replicas."""
        replicas = tf.distribute.get_replica_context().num_replicas_in_sync
        decay = self.settings.weight_decay
        if decay is None:
            decay = DECAY_FOR_ONE_CLASS / self.method.plan.num_classes
        pretrained = self.network.get_layer("backbone").trainable_variables if self.backbone_rate else []
        slow = {id(weight) for weight in pretrained}
        adjusted = []
        for gradient, weight in zip(gradients, weights, strict=True):
            if id(weight) in slow:  # Decay would pull these away from what they have learned.
                gradient = gradient * self.backbone_rate
            elif len(weight.shape) > 1:
                gradient = gradient + decay * weight
            adjusted.append(gradient / replicas)
        return adjusted

    def _update_averages(self, rate: Tensor, held: dict[int, tuple[Tensor, Tensor]]) -> None:
        """Also ends the step for the live weights: the decoupled decay follows the average, as in DARP's recipe."""
        decay, shrink = self.method.plan.decay(self.settings.ema_decay), self.settings.decoupled_decay
        for average, weight in zip(self.averages, self.network.weights, strict=True):
            if weight.trainable or weight.name.startswith("moving_"):
                value = ops.convert_to_tensor(weight)
                kept = value * (1 - shrink * rate)
                if id(weight) in held:
                    value, kept = (ops.where(*held[id(weight)], new) for new in (value, kept))
                averaged = weight.trainable or self.settings.ema_batch_norm
                average.assign(average + (1 - decay) * (value - average) if averaged else value)
                if shrink or id(weight) in held:
                    weight.assign(kept)

    def continue_from(self, other: "Trainer") -> None:
        """Start from the heads and state that another trainer of this method has reached."""
        copy_heads(other.network, self.network)
        for name, variable in self.method_state.items():
            variable.assign(other.method_state[name].numpy())
        for average, weight in zip(self.averages, self.network.get_weights(), strict=True):
            average.assign(weight)

    def _everything(self) -> list[keras.Variable]:
        return [*self.network.weights, *self.averages, *self.method_state.values(), *self.optimizer.variables]

    def snapshot(self) -> list[np.ndarray]:
        """All that a later step depends on."""
        return [variable.numpy() for variable in self._everything()]

    def restore(self, snapshot: Sequence[np.ndarray]) -> None:
        for variable, value in zip(self._everything(), snapshot, strict=True):
            variable.assign(value)

    def averaged_weights(self) -> list[np.ndarray]:
        return [average.numpy() for average in self.averages]
