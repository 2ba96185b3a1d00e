"""A frozen ONNX graph as a Keras layer."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from bdkeras.layers.base import Layer
from bdkeras.runtime import Tensor
from bdscreen.model.sessions import open_session

ASSET = "network.onnx"


def onnx_runner(serialized: bytes) -> Callable[[np.ndarray], np.ndarray]:
    """Return a model with one input and one output as a function of arrays, which runs on all the CPU's cores."""
    session = open_session(serialized, on_all_cores=True)
    name = session.get_inputs()[0].name
    return lambda inputs: session.run(None, {name: inputs})[0]


@keras.saving.register_keras_serializable("bdkeras")
class OnnxNetwork(Layer):
    """Runs an ONNX graph on RGB values 0 to 255, which it takes as uint8. It has no gradient.

    The caller sets `serialized` to the graph's bytes. A .keras file holds them as an asset.

    Args:
        token_shape: The shape of the graph's float32 output for one image.
    """

    def __init__(self, token_shape: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.token_shape = tuple(token_shape)
        self.serialized = b""
        self.supports_jit = False
        self._runner: Callable[[np.ndarray], np.ndarray] | None = None

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        """Return the batch size and `token_shape`."""
        return (input_shape[0], *self.token_shape)

    def call(self, images: Tensor) -> Tensor:
        """Call back from the backend's graph into onnxruntime."""
        pixels = ops.cast(images, "uint8")
        shape = self.compute_output_shape(images.shape)
        if keras.backend.backend() == "jax":
            import jax

            return jax.pure_callback(self._run, jax.ShapeDtypeStruct(shape, np.float32), pixels)
        import tensorflow as tf

        return tf.ensure_shape(tf.numpy_function(self._run, [pixels], tf.float32, stateful=False), shape)

    def _run(self, pixels: Any) -> np.ndarray:
        if self._runner is None:
            self._runner = onnx_runner(self.serialized)
        return self._runner(np.asarray(pixels))

    def save_assets(self, folder: str) -> None:
        """Write the graph into the .keras file."""
        Path(folder, ASSET).write_bytes(self.serialized)

    def load_assets(self, folder: str) -> None:
        """Read the graph from the .keras file."""
        self.serialized = Path(folder, ASSET).read_bytes()
        self._runner = None
