"""The one signature that both export formats have."""

from collections.abc import Callable

import keras
import tensorflow as tf

from bdkeras.runtime import Tensor, Tensors

OUTPUT_ORDER = ("scores", "novelty", "embedding", "attention")


def input_spec(classifier: keras.Model) -> tf.TensorSpec:
    return tf.TensorSpec(classifier.input.shape, tf.uint8, name="image")


def output_names(classifier: keras.Model) -> list[str]:
    return [name for name in OUTPUT_ORDER if name in classifier.output]


def serving_function(classifier: keras.Model) -> Callable[[Tensor], Tensors]:
    def serve(image: Tensor) -> Tensors:
        return dict(classifier(image, training=False))

    return serve
