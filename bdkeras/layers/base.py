"""The base of the layers that have arguments to save."""

import inspect
from typing import Any

import keras

# For a weight that is set from arrays, and never trained.
FITTED = {"initializer": "zeros", "trainable": False}


class Layer(keras.layers.Layer):
    """A layer that keeps its constructor's arguments under their own names, and returns them from `get_config`.

    Keras's automatic config would refuse to save a layer that was given a NumPy number.
    """

    def get_config(self) -> dict[str, Any]:
        parameters = inspect.signature(self.__init__).parameters.values()  # type: ignore[misc]
        names = [parameter.name for parameter in parameters if parameter.kind == parameter.POSITIONAL_OR_KEYWORD]
        return super().get_config() | {name: getattr(self, name) for name in names}
