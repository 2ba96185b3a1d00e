"""The one training step, which serves every method, `bdkeras fit` and the public Keras models."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from bdkeras.data.batches import Batch
from bdkeras.devices.base import Devices
from bdkeras.methods.base import Method, Step
from bdkeras.methods.stages import Arrays
from bdkeras.networks.building import BACKBONE
from bdkeras.runtime import Tensor, Tensors
from bdkeras.settings.training import TrainSettings
from bdkeras.training.averaging import WeightAverage, is_moving_statistic, state_variable, values_of
from bdkeras.training.optimizers import Optimizer
from bdkeras.training.passes import NetworkPasses

# With weight_decay null: a head's positives are 1/K of the data, so its penalty shrinks with them.
DECAY_FOR_ONE_CLASS = 3.0

# Takes the kind of view, a batch of inputs and their uniform draws to the augmented batch.
MakeView = Callable[[str, Tensor, Tensor], Tensor]
# By the id of a weight: whether it is frozen in this step, and its value before the step.
Held = dict[int, tuple[Tensor, Tensor]]


class TrainingStep:
    """Updates a network by a method's losses, along with the method's state and the averaged weights.

    Args:
        network: From a view and per-image noise to the head outputs, as in `networks.building.Network.training`.
        method: Supplies the views, the passes and the losses.
        make_view: Augments a batch.
        settings: Of these, the step reads the weight decay, the averaging and `joint_weak_pass`.
        devices: Supplies the gradients, and the means over replicas.
        backbone_rate: The share of the learning rate that a pretrained backbone gets; None for any other backbone.
    """

    def __init__(
        self,
        network: keras.Model,
        method: Method,
        make_view: MakeView,
        settings: TrainSettings,
        devices: Devices,
        backbone_rate: float | None = None,
    ) -> None:
        self.network = network
        self.method = method
        self.settings = settings
        self.devices = devices
        self.backbone_rate = backbone_rate
        self.method_state = {name: state_variable(value, name) for name, value in method.initial_state().items()}
        self.average = WeightAverage(network)
        self._make_view = devices.compiled_views(make_view)

    def __call__(self, batch: Batch, optimizer: Optimizer) -> Tensors:
        """Take one step on this replica's share of a batch. Return the whole batch's losses and diagnostics."""
        weights = self.network.trainable_variables
        loss_of = partial(self._loss, batch, self._views(batch), optimizer)
        gradients, (logs, next_state, moving_values) = self.devices.gradients(loss_of, values_of(weights))
        gradients = self._with_weight_decay(gradients, weights, optimizer)
        moving = zip(self.network.non_trainable_variables, moving_values, strict=True)
        statistics = [(variable, value) for variable, value in moving if is_moving_statistic(variable)]
        # This is the replicas' last exchange, and no variable may be set before it.
        gradients, (logs, means) = self.devices.reduced(gradients, (logs, [value for _, value in statistics]))

        learning_rate = ops.convert_to_tensor(optimizer.learning_rate)
        held = self._held_weights(batch["shared"]["step"])
        optimizer.apply(gradients, weights)
        for (variable, _), mean in zip(statistics, means, strict=True):
            variable.assign(mean)
        for name, value in next_state.items():
            self.method_state[name].assign(value)
        self._update_averages(learning_rate, held)
        return logs | {"learning_rate": learning_rate}

    def state_arrays(self) -> Arrays:
        """Return the method's state."""
        return {name: np.asarray(variable.numpy()) for name, variable in self.method_state.items()}

    def assign_state(self, changes: Arrays) -> None:
        """Set some entries of the method's state."""
        for name, value in changes.items():
            self.method_state[name].assign(np.asarray(value, np.float32))

    def _views(self, batch: Batch) -> Tensors:
        """Return the augmented views. A batch has draws only for the views of the current stage."""
        return {
            name: self._make_view(view.kind, batch["streams"][view.stream]["input"], batch["draws"][name])
            for name, view in self.method.views.items()
            if name in batch["draws"]
        }

    def _loss(
        self, batch: Batch, views: Tensors, optimizer: Optimizer, weights: list[Tensor], mean: Callable[[Any], Any]
    ) -> tuple[Tensor, tuple[Tensors, Tensors, list[Tensor]]]:
        """Return the loss to minimise; and the logs, the method's next state and the network's next statistics."""
        apart = () if self.settings.joint_weak_pass else self.method.target_views
        moving = values_of(self.network.non_trainable_variables)
        passes = NetworkPasses(self.network, self.average.tensors, weights, moving, batch, apart, optimizer)
        step = Step(
            number=batch["shared"]["step"],
            outputs=self.method.forward(passes, views),
            streams=batch["streams"],
            state={name: ops.convert_to_tensor(variable) for name, variable in self.method_state.items()},
            draws=passes.draws,
            mean=mean,
            passes=passes,
            gather=partial(self._gather, batch["places"]),
            pool_size=batch["shared"]["pool_size"],
            views=views,
        )
        result = self.method.loss_terms(step).evaluated(step.outputs)
        losses: Tensors = dict(result.terms)
        if passes.layer_losses:
            losses["regularization"] = sum(ops.cast(ops.sum(loss), "float32") for loss in passes.layer_losses)
        logs = {"loss": sum(losses.values()), **losses, **result.diagnostics}
        return optimizer.scale_loss(logs["loss"]), (logs, result.state, passes.moving_statistics)

    def _gather(self, places: Tensor, values: Any, /, *, gradient: bool = False) -> Any:
        """Return the whole batch's rows. A replica's own carry the gradient, scaled for the mean over replicas."""
        replicas = self.devices.replicas

        def gathered(rows: Tensor) -> Tensor:
            whole = self.devices.gather(ops.stop_gradient(rows))
            if not gradient:
                return whole
            own = replicas * ops.one_hot(ops.cast(places[0], "int32"), replicas)
            zeros_with_gradient = ops.einsum("n...,r->nr...", rows - ops.stop_gradient(rows), own)
            return whole + ops.reshape(zeros_with_gradient, whole.shape)

        return keras.tree.map_structure(gathered, values)

    def _held_weights(self, number: Tensor) -> Held:
        """Note the weights that the method freezes for a part of the run, so that their update can be undone."""
        planned = self.method.plan.steps
        # A Keras user may train for longer than planned, and the last stage then goes on.
        number = ops.minimum(number, planned - 1)
        held: Held = {}
        for layer in self.network.layers:
            steps = self.method.training_steps(layer.name)
            if steps != range(planned):
                frozen = (number < steps.start) | (number >= steps.stop)
                held |= {id(weight): (frozen, ops.copy(weight)) for weight in layer.weights}
        return held

    def _with_weight_decay(
        self, gradients: list[Tensor], weights: list[keras.Variable], optimizer: Optimizer
    ) -> list[Tensor]:
        """Return the gradients with coupled (L2) decay on the kernels. Keras's own weight decay is decoupled."""
        decay = self.settings.weight_decay
        if decay is None:
            decay = DECAY_FOR_ONE_CLASS / self.method.plan.num_classes
        pretrained = self.network.get_layer(BACKBONE).trainable_variables if self.backbone_rate else []
        pretrained_ids = {id(weight) for weight in pretrained}
        adjusted = []
        for gradient, weight in zip(gradients, weights, strict=True):
            if id(weight) in pretrained_ids:  # Decay would pull these away from what they have learned.
                gradient = gradient * self.backbone_rate
            elif len(weight.shape) > 1:
                gradient = gradient + optimizer.scale_loss(decay * weight)
            adjusted.append(gradient)
        return adjusted

    def _update_averages(self, learning_rate: Tensor, held: Held) -> None:
        """Move the averages towards the weights; then apply the decoupled decay, and restore the frozen weights.

        The decoupled decay comes after the average, as in DARP's recipe.
        """
        decay = self.method.plan.decay(self.settings.ema_decay)
        shrink = self.settings.decoupled_decay
        for average, weight in zip(self.average.variables, self.network.weights, strict=True):
            if not weight.trainable and not is_moving_statistic(weight):
                continue
            value = ops.convert_to_tensor(weight)
            shrunk = value * (1 - shrink * learning_rate)
            if id(weight) in held:
                frozen, before = held[id(weight)]
                value = ops.where(frozen, before, value)
                shrunk = ops.where(frozen, before, shrunk)
            if weight.trainable or self.settings.ema_batch_norm:
                average.assign(average + (1 - decay) * (value - average))
            else:
                average.assign(value)
            if shrink or id(weight) in held:
                weight.assign(shrunk)
