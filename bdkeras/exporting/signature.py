"""The one signature that both export formats have, and checking that an export keeps to it."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bdkeras.runtime import Tensor, Tensors
from bdscreen.common.errors import Error
from bdscreen.images.reading import Pixels

OUTPUT_ORDER = ("scores", "novelty", "embedding", "attention", "anomaly_map")
TOLERANCE = 1e-4


def input_spec(classifier: keras.Model) -> tf.TensorSpec:
    """Return the one input: uint8 images, named "image"."""
    return tf.TensorSpec(classifier.input.shape, tf.uint8, name="image")


def output_names(classifier: keras.Model) -> list[str]:
    """Return the names of the classifier's outputs, in the order that a model file has them."""
    return [name for name in OUTPUT_ORDER if name in classifier.output]


def serving_function(classifier: keras.Model) -> Callable[[Tensor], Tensors]:
    """Return the classifier as a function to trace, in inference mode."""

    def serve(image: Tensor) -> Tensors:
        return dict(classifier(image, training=False))

    return serve


def verify(classifier: keras.Model, run_export: Callable[[Pixels], Mapping[str, Any]], images: Pixels) -> float:
    """Run one image and then all of them. Returns the largest difference, relative where an output exceeds 1.

    A converter can write a wrong or unloadable file without raising.
    """

    # A GPU's reduced-precision arithmetic would fail a correct export.
    def run_on_cpu() -> dict[int, Mapping[str, Any]]:
        with tf.device("CPU"):
            return {count: run_export(images[:count]) for count in (1, len(images))}

    with ThreadPoolExecutor(1) as other_core, tf.device("CPU"):
        running = other_core.submit(run_on_cpu)
        expected = {name: np.asarray(values) for name, values in classifier(images, training=False).items()}
        results = running.result()
    largest = 0.0
    for count, outputs in results.items():
        for name, values in expected.items():
            if name not in outputs or outputs[name].shape != values[:count].shape:
                raise Error(f"its output '{name}' is missing or has the wrong shape")
            difference = float(np.abs(outputs[name] - values[:count]).max() / max(1.0, np.abs(values).max()))
            if not difference <= TOLERANCE:  # NaN fails too.
                raise Error(f"its output '{name}' differs from the Keras model's by {difference:.2g}")
            largest = max(largest, difference)
    return largest
