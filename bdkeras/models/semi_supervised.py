"""The Keras model that trains any backbone by one of the methods."""

import math
import operator
import random
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any, ClassVar, NoReturn, Self

import keras
import numpy as np
from keras import ops

from bdkeras.augment.views import PixelViews
from bdkeras.data.batches import Batch, BatchDrawer
from bdkeras.devices.backends import backend
from bdkeras.models import options
from bdkeras.models.backbone import (
    BackboneFeatures,
    declared_inputs,
    has_free_image_size,
    one_tensor,
    symbolic_inputs,
)
from bdkeras.models.feed import HOW_TO_PAIR, Feed, Pair, read_pair
from bdkeras.models.metrics import RunningMeans, evaluation_labels, score_loss
from bdkeras.models.pairing import repeated
from bdkeras.models.stages import BeforeEachStep
from bdkeras.models.views import CallersViews, ViewFunction, are_images, are_pixel_values
from bdkeras.networks.building import with_heads
from bdkeras.networks.trunks import Views
from bdkeras.runtime import Tensor, Tensors, backend_name, keras_defaults, seeded
from bdkeras.settings.recipes import flattened
from bdkeras.training.averaging import state_variable
from bdkeras.training.step import TrainingStep
from bdkeras.training.timeline import Stages
from bdscreen.common.errors import UsageError

UNSUPPORTED_IN_FIT = ("y", "batch_size", "validation_split", "class_weight", "sample_weight")


@keras.saving.register_keras_serializable("bdkeras")
class SemiSupervised(keras.Model):
    """Trains a backbone on a few labelled examples and an unlabelled pool, and predicts with its averaged weights.

    `predict` returns a dict: `scores` (N, K), `novelty` (N), `embedding` (N, e) and, for BDMatch on a feature map,
    `attention` (N, h, w). An example is novel if its novelty is above `threshold`.

    Args:
        backbone: A Keras model or layer that gives a feature map, a sequence of tokens or a vector.
        class_counts: How many labelled examples each class has.
        steps: The planned number of training steps. Warm-ups, stages and the weight average are fitted to it.
        method: As `--method` takes it, such as "fixmatch", "abc:remixmatch" or "bdmatch:no-attention". A subclass that
            is named after a method has that one as its default.
        augment: Presets for the built-in views of images: "no-flip", "any-rotation" or "keep-color".
        weak_view: A Keras layer or a function that changes a batch a little. The default with `strong_view` is none.
        strong_view: The same for a strong change. With either of the two, the built-in views are not used.
        settings: Other settings, as `--set` takes them: {"bdmatch.confidence_threshold": 0.95}.
        pool_size: The number of pool examples, for a method that keeps a record of each.
        seed: Decides the heads' starting weights and the augmentation. The default follows Keras's own seed.
    """

    method_name: ClassVar[str | None] = None

    def __init__(
        self,
        backbone: keras.Layer,
        class_counts: Sequence[int],
        steps: int,
        *,
        method: str | None = None,
        augment: str | Iterable[str] = (),
        weak_view: ViewFunction | None = None,
        strong_view: ViewFunction | None = None,
        settings: Mapping[str, Any] | None = None,
        pool_size: int | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        # The backbone may compute in any precision. The heads, the losses and the outputs are float32.
        super().__init__(**kwargs | {"dtype": "float32", "autocast": False})
        backend_name()  # Refuses a backend that has no training step.
        if not isinstance(backbone, keras.Layer):
            raise UsageError(f"The backbone should be a Keras model or layer, and is a {type(backbone).__name__}.")
        self.backbone = backbone
        self.class_counts = options.checked_counts(class_counts)
        self.steps = steps
        self.method = method or self.method_name or "bdmatch"
        self.augment = [augment] if isinstance(augment, str) else list(augment)
        self.weak_view = weak_view
        self.strong_view = strong_view
        self.settings = dict(flattened(settings or {}))
        self.pool_size = None if pool_size is None else operator.index(pool_size)
        self.seed = random.randrange(2**31) if seed is None else operator.index(seed)

        self._settings = options.model_settings(self.method, steps, self.seed, self.augment, self.settings)
        if self.method_name not in (None, self._settings.method):
            raise UsageError(f"{type(self).__name__} cannot train by '{self.method}'. SemiSupervised takes any method.")
        self._method = options.model_method(self._settings, self.class_counts, self.pool_size)
        self._stages = Stages(self._method)
        self._stage = self._stages.stage_at(0)
        self._traced_for: str | None = None
        self._devices = backend().devices_of(self)
        self._running_means = RunningMeans()
        self._step_count = keras.Variable(0, dtype="int", trainable=False, name="step")
        self._trained_on_pixels = state_variable(np.zeros((), np.float32), "trained_on_pixels")
        self.supports_jit = self._settings.train.xla is not False

        inputs = declared_inputs(backbone)
        if inputs is not None and not has_free_image_size(inputs):
            self.build(keras.tree.map_structure(lambda tensor: tensor.shape, inputs))

    @property
    def threshold(self) -> float:
        """The novelty above which the method's own rule calls an example novel."""
        assert self._method.threshold is not None  # A method that learns its threshold was refused.
        return self._method.threshold

    @property
    def steps_taken(self) -> int:
        """The training steps so far, over all calls of `fit`. It is saved with the weights."""
        return int(self._step_count.numpy())

    def build(self, input_shape: Any) -> None:
        """Make the heads and the averaged weights. `fit` does this if the backbone does not fix its input's shape."""
        with self._devices.scope():
            inputs = symbolic_inputs(self.backbone, input_shape)
            one_tensor(self.backbone(inputs))  # Builds the backbone if need be, and checks its output.
            self._views = self._make_views(inputs)
            with keras_defaults(), seeded(self.seed):
                stored = symbolic_inputs(self.backbone, input_shape)
                self._networks = with_heads(BackboneFeatures(self.backbone), self._method, inputs, stored)
                network = self._networks.training
                self._step = TrainingStep(network, self._method, self._views, self._settings.train, self._devices)
        options.require_suitable_inputs(self._settings, inputs, has_rotation_task="rotation" in network.output)
        options.require_room_for_pool(self._settings, self._step.method_state)
        # Keras saves what it finds in attributes.
        self.network = network
        self.averages = self._step.average.variables
        self.method_state = self._step.method_state

    def call(self, inputs: Any) -> Tensors:
        """Classify a batch with the averaged weights."""
        if self._devices.replicas > 1 and are_images(inputs):
            # A short last batch can leave a replica with no image, on which TensorFlow's convolutions fail.
            outputs = self._classify(ops.pad(inputs, [(0, 1), (0, 0), (0, 0), (0, 0)]))
            return {name: values[:-1] for name, values in outputs.items()}
        return self._classify(inputs)

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: None = None,
        metrics: Sequence[Any] | None = None,
        weighted_metrics: Sequence[Any] | None = None,
        auto_scale_loss: bool = True,
        **kwargs: Any,
    ) -> None:
        """Set the optimiser. The method brings its own losses.

        `metrics` are for `evaluate` and `validation_data`, where they compare the class numbers of the known examples
        with `scores`. "accuracy" is always among them. The other arguments are those of `keras.Model.compile`.
        """
        if loss is not None:
            raise UsageError(f"{type(self).__name__} has its own losses. Leave loss= out of compile.")
        wanted = [*(metrics or ()), *(weighted_metrics or ())]
        if not any(getattr(metric, "name", metric) == "accuracy" for metric in wanted):
            wanted.insert(0, "accuracy")
        with self._devices.scope():
            optimizer = keras.optimizers.get(optimizer)
            uses_float16 = any(layer.compute_dtype == "float16" for layer in self.backbone._flatten_layers())
            if auto_scale_loss and uses_float16 and not isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
                optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
            super().compile(optimizer, weighted_metrics=wanted, **kwargs)
            # Keras builds metrics on a batch of (x, y), which the training data is not.
            self.compute_metrics(None, ops.zeros((1,)), {"scores": ops.zeros((1, len(self.class_counts)))})
            self.reset_metrics()

    def fit(
        self,
        x: Any,
        y: None = None,
        *,
        epochs: int = 1,
        steps_per_epoch: int | None = None,
        callbacks: Any = None,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Train on `paired(labeled, pool)`, one pair of batches in each step.

        Without `steps_per_epoch`, an epoch is one pass over `x` if that has a length, and otherwise `steps / epochs`.
        The other arguments are those of `keras.Model.fit`, less those that are about arrays or weights of examples.
        """
        self._assert_compile_called("fit")
        for name in UNSUPPORTED_IN_FIT:
            if (value := (kwargs | {"y": y}).get(name)) is not None and not (np.isscalar(value) and value == 0):
                raise UsageError(f"{type(self).__name__}.fit does not take {name}. {HOW_TO_PAIR}")
        pairs = (read_pair(pair, len(self.class_counts), self.pool_size) for pair in repeated(x, "The training data"))
        first = next(pairs)
        self._prepare_to_train(first)

        drawer = BatchDrawer(
            views=self._method.views,
            draws_per_image=self._views.draws_per_image,
            seed=self.seed,
            method_draws=self._method.draws,
            pool_size=self.pool_size or 0,
        )
        feed = Feed(first, pairs, self._method.streams, drawer, self._devices.replicas)
        if self._traced_for not in (None, feed.layout):  # Keras would leave the sizes open, and the step needs them.
            backend().retrace_train_step(self)
        self._traced_for = feed.layout
        if len(self._stages.stages) > 1:
            callbacks = [*keras.tree.flatten(callbacks or []), BeforeEachStep(self._enter_stage_of)]
        try:
            return super().fit(
                feed.batches(self.steps_taken),
                epochs=epochs,
                steps_per_epoch=steps_per_epoch or _length_of(x) or math.ceil(self.steps / max(1, epochs)),
                callbacks=callbacks,
                **kwargs | {"shuffle": False},
            )
        except Exception:
            if feed.failure:
                raise feed.failure from None
            raise

    def train_step(self, *arguments: Any) -> Any:
        """Take one step. TensorFlow passes `(data)`; JAX passes `(state, data)`, and gets the next state back too."""
        *state, (shares,) = arguments
        batch = keras.tree.map_structure(lambda values: values[0], shares)
        if not state:
            return self._take_step(batch)
        groups = (
            self.trainable_variables,
            self.non_trainable_variables,
            self.optimizer.variables,
            self.metrics_variables,
        )
        variables = [variable for group in groups for variable in group]
        with keras.StatelessScope(list(zip(variables, keras.tree.flatten(state), strict=True))) as scope:
            logs = self._take_step(batch)
        return logs, tuple([scope.get_current_value(variable) for variable in group] for group in groups)

    def train_on_batch(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise a UsageError: a step needs the random draws that `fit` adds to a batch."""
        raise UsageError("train_on_batch is not offered. For a single step, call fit([((x, y), unlabelled_x)]).")

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """Return the loss and the accuracy of the averaged weights. A label that is no class, such as -1, is novel."""
        self._require_built()
        return super().evaluate(*args, **kwargs)

    def predict(self, *args: Any, **kwargs: Any) -> dict[str, np.ndarray]:
        """Return the outputs of the averaged weights, by name."""
        self._require_built()
        return super().predict(*args, **kwargs)

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        """Return the loss that `evaluate` reports. Training minimises the method's own losses."""
        return score_loss(y, y_pred["scores"], sample_weight)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Tensors:
        """Update the compiled metrics with the examples of known classes."""
        labels, is_known = evaluation_labels(y, len(self.class_counts))
        weights = is_known if sample_weight is None else is_known * ops.cast(ops.ravel(sample_weight), "float32")
        return super().compute_metrics(x, labels * ops.cast(is_known, "int32"), y_pred["scores"], weights)

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments."""
        return {
            "name": self.name,
            "trainable": self.trainable,
            "backbone": keras.saving.serialize_keras_object(self.backbone),
            "class_counts": list(self.class_counts),
            "steps": self._settings.steps,
            "method": self.method,
            "augment": list(self.augment),
            "weak_view": keras.saving.serialize_keras_object(self.weak_view),
            "strong_view": keras.saving.serialize_keras_object(self.strong_view),
            "settings": dict(self.settings),
            "pool_size": self.pool_size,
            "seed": self.seed,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Make a model from what `get_config` returned."""
        names = ("backbone", "weak_view", "strong_view")
        return cls(**config | {name: keras.saving.deserialize_keras_object(config[name]) for name in names})

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Compile a loaded model as the saved one was, so that the optimiser's state can be loaded too."""
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built:
            self._build_optimizer()

    def _classify(self, inputs: Any) -> Tensors:
        variables = [*self.network.trainable_variables, *self.network.non_trainable_variables]
        trainable, others = self._step.average.tensors()
        with keras.StatelessScope(list(zip(variables, [*trainable, *others], strict=True))):
            return dict(self._networks.classifier(inputs, training=False))

    def _take_step(self, batch: Batch) -> Tensors:
        in_use = self._stages.views_of(self._stage)
        batch["draws"] = {name: draws for name, draws in batch["draws"].items() if name in in_use}
        # The feed runs ahead of the training, and does not know of weights that a callback restores.
        batch["shared"]["step"] = ops.cast(self._step_count, "int32")
        logs = self._step(batch, self.optimizer)
        self._step_count.assign_add(1)
        learning_rate = logs.pop("learning_rate")
        self._running_means.update_state(logs)
        return self._running_means.means(logs) | {"learning_rate": learning_rate}

    def _prepare_to_train(self, first: Pair) -> None:
        inputs = first.labeled["input"]
        if not self.built:
            self.build(keras.tree.map_structure(lambda array: (None, *array.shape[1:]), inputs))
        off_scale = [x for x in (inputs, first.pool["input"]) if are_images(x) and not are_pixel_values(x)]
        if off_scale and isinstance(self._views, PixelViews):
            raise UsageError(
                f"The built-in views need pixel values from 0 to 255, and these reach from {off_scale[0].min():.3g} to "
                f"{off_scale[0].max():.3g}. Rescale inside the backbone, as with keras.layers.Rescaling(1 / 255)."
            )
        self._trained_on_pixels.assign(float(not off_scale))
        self._build_optimizer()
        if self.steps_taken == 0:  # Weights may have been loaded into the backbone since the averages were made.
            self._step.average.restart_from(self.network.get_weights())
        self._step.average.catch_up_with_frozen_weights()
        # Training never calls the model itself, and Keras's `export` refuses one that has not been called.
        self(keras.tree.map_structure(lambda array: array[:1], inputs))

    def _build_optimizer(self) -> None:
        if not self.optimizer.built:
            with self._devices.scope():
                self.optimizer.build(self.trainable_variables)

    def _maybe_symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing, since all is built. Under a strategy, Keras would use up training batches to find that out."""

    def _enter_stage_of(self, step: int) -> None:
        """Make the restart that is due before a step, and trace the step again if its stage has other views."""
        stage = self._stages.stage_at(step)
        if stage.restart == "averaged_weights" and step - stage.start < self.steps_per_execution:
            backend().sync_variables(self)
            self._step.average.restart_from(self._step.average.arrays())
        if stage is not self._stage:
            self._stage = stage
            backend().retrace_train_step(self)

    def _make_views(self, inputs: Any) -> Views:
        has_own = self.weak_view is not None or self.strong_view is not None
        if are_images(inputs) and not has_own:
            return PixelViews(self._settings.augment)
        if self.augment or any(key.startswith("augment.") for key in self.settings):
            raise UsageError("augment is for the built-in views of images, which this model does not use.")
        if self.strong_view is None and any(view.kind == "strong" for view in self._method.views.values()):
            raise UsageError(
                f"{self._settings.method} needs strong_view=. The built-in views are used only if neither view is "
                "given, and the inputs are images of shape (N, height, width, 1 or 3)."
            )
        return CallersViews(self.weak_view, self.strong_view, inputs)

    def _require_built(self) -> None:
        if not self.built:
            raise UsageError("The model has no heads yet. Call fit, or build(input_shape) and then load_weights.")


def _length_of(data: Any) -> int | None:
    """Return the number of batches in the data, or None if that is endless or unknown."""
    if hasattr(data, "cardinality"):
        return max(0, int(data.cardinality())) or None
    return len(data) if isinstance(data, Sized) else None
