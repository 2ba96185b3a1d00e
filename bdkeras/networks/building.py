"""A backbone and a method's heads, joined once for training and once for use."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import keras
import numpy as np

from bdkeras.methods.base import Features, Method
from bdkeras.networks.trunks import Trunk
from bdkeras.runtime import Tensor

# Methods and saved models know the backbone's layer by this name.
BACKBONE = "backbone"


@dataclass(frozen=True)
class Network:
    """Three models that share their weights.

    Attributes:
        training: From a view as `input` and per-image `noise` to the head outputs, which the losses read.
        classifier: From what the store holds to the exported outputs.
        scanner: From the same to all that a method's reviews may read.
    """

    training: keras.Model
    classifier: keras.Model
    scanner: keras.Model

    def classifier_with(self, weights: Sequence[np.ndarray], state: Mapping[str, np.ndarray]) -> keras.Model:
        """Set the weights, given in the order of the training model's, and return the classifier.

        The decision's own weights are the method's `state` of the same names.
        """
        self.training.set_weights(weights)
        trained = set(map(id, self.training.weights))
        for weight in (*self.classifier.weights, *self.scanner.weights):
            if id(weight) not in trained and weight.name in state:
                weight.assign(state[weight.name])
        return self.classifier


def build_network(trunk: Trunk, method: Method, bfloat16: bool = False) -> Network:
    """Build a new backbone and the method's heads. Their starting weights follow from Python's random state."""
    backbone = _in_bfloat16(trunk, method) if bfloat16 else trunk.build(method.plan)
    shape = backbone.input.shape[1:]
    view = keras.Input(shape, name="input")
    stored = keras.Input(shape, dtype=trunk.stored_dtype, name="image")
    return with_heads(backbone, method, view, stored)


def with_heads(backbone: keras.Layer, method: Method, view: Tensor, stored: Tensor) -> Network:
    """Put a method's heads on a backbone.

    Args:
        backbone: A layer named "backbone" that returns the fields of `Features` as a dict.
        method: Makes the heads, and the decision that follows them.
        view: The symbolic input of the training model.
        stored: The symbolic input of the other two.
    """
    heads = method.make_heads()
    noise = keras.Input((), name="noise")
    features = _features(backbone, view)
    # Keras refuses an input that leads nowhere, and not every method uses the noise.
    outputs = heads(features, noise) | {"feature": features.pooled, "noise": keras.layers.Identity()(noise)}
    training = keras.Model({"input": view, "noise": noise}, outputs)

    features = _features(backbone, stored)
    outputs = heads(features, None)
    classifier = keras.Model(stored, method.decide(outputs) | {"embedding": features.pooled}, name="classifier")
    scanned = outputs | {"feature": features.pooled} | method.decide_in_scans(outputs)
    return Network(training, classifier, keras.Model(stored, scanned))


def _features(backbone: keras.Layer, inputs: Tensor) -> Features:
    outputs = backbone(inputs)
    return Features(outputs.get("grid"), outputs["pooled"], outputs.get("mask"))


def _in_bfloat16(trunk: Trunk, method: Method) -> keras.Model:
    """Build a backbone that computes in bfloat16, which unlike float16 needs no loss scaling.

    Its weights and outputs, the heads and the losses stay float32.
    """
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        backbone = trunk.build(method.plan)
    finally:
        keras.config.set_dtype_policy(policy)
    outputs = {name: keras.ops.cast(values, "float32") for name, values in backbone.output.items()}
    return keras.Model(backbone.input, outputs, name=BACKBONE)


@contextmanager
def computing_in(policy: str, layers: Iterable[keras.Layer]) -> Iterator[None]:
    """Give layers another dtype policy for a while. Their weights stay as they are."""
    before = {layer: layer.dtype_policy for layer in layers}
    try:
        for layer in before:
            layer.dtype_policy = policy
        yield
    finally:
        for layer, own in before.items():
            layer.dtype_policy = own


def copy_heads(source: keras.Model, target: keras.Model) -> None:
    """Copy the heads' weights between two models of one method, whatever their backbones."""
    for original, copy in zip(_head_weights(source), _head_weights(target), strict=True):
        copy.assign(original.numpy())


def _head_weights(model: keras.Model) -> list[keras.Variable]:
    return [weight for layer in model.layers if layer.name != BACKBONE for weight in layer.weights]


def behind_encoder(encoder: keras.Model, heads: keras.Model) -> keras.Model:
    """Return the whole classifier of a pretrained backbone: from uint8 images, through its tokens, to the outputs."""
    image = keras.Input(encoder.input.shape[1:], dtype="uint8", name="image")
    return keras.Model(image, heads(encoder(image)), name="classifier")
