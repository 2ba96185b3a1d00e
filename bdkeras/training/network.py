"""A backbone and a method's heads, joined once for training and once for use."""

from collections.abc import Sequence
from dataclasses import dataclass

import keras
import numpy as np

from bdkeras.backbones import find_backbone
from bdkeras.backbones.base import Features
from bdkeras.config import Settings
from bdkeras.methods.base import Method


@dataclass(frozen=True)
class Network:
    """Two models that share their weights.

    `training` takes a view as `input` and per-image `noise` to the head outputs. `classifier` takes a uint8
    `image` to the exported outputs.
    """

    training: keras.Model
    classifier: keras.Model

    def classifier_with(self, weights: Sequence[np.ndarray]) -> keras.Model:
        self.training.set_weights(weights)
        return self.classifier


def build_network(settings: Settings, method: Method) -> Network:
    keras.utils.set_random_seed(settings.seed)
    record, size = find_backbone(settings.backbone), settings.image_size
    backbone = record.build(size, method.plan.decay(record.batch_norm_momentum))
    heads = method.make_heads()

    view, noise = keras.Input((size, size, 3), name="input"), keras.Input((), name="noise")
    # Keras refuses an input that leads nowhere, and not every method uses the noise.
    outputs = heads(Features(**backbone(view)), noise) | {"noise": keras.layers.Identity()(noise)}
    training = keras.Model({"input": view, "noise": noise}, outputs)

    image = keras.Input((size, size, 3), dtype="uint8", name="image")
    features = Features(**backbone(image))
    decision = method.decide(heads(features, None)) | {"embedding": features.pooled}
    return Network(training, keras.Model(image, decision, name="classifier"))
