"""The optional keras-cv package, and its backbones as networks that train from scratch."""

import contextlib
import io
import json
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bdkeras.runtime import Tensor, keras, load_keras
from bdscreen.common.errors import Error, UsageError, first_line, suggestion

PREFIX = "keras-cv:"
INSTALL = 'Install it with `pip install ".[keras-cv]"` in a clone of bdkeras.'


def require_keras_cv() -> None:
    """Raise an error if keras-cv is not installed, without importing it."""
    if find_spec("keras_cv") is None:
        raise UsageError(f"This needs keras-cv. {INSTALL}")


def load_keras_cv() -> Any:
    """Import keras-cv quietly, and return it."""
    require_keras_cv()
    load_keras()
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            return import_module("keras_cv")
    except Exception as error:  # It is discontinued, and fails in various ways with a newer Keras.
        raise Error(f"keras-cv cannot be imported ({first_line(error)}). {INSTALL}") from error


def keras_cv_backbone(images: Tensor, momentum: float, *, name: str) -> Tensor:
    """Apply a new keras-cv backbone to normalised images, and return its feature map.

    `name` is a class, or a JSON file with a `class_name` and its `config`, as in a keras-cv preset.
    """
    models = load_keras_cv().models
    config = {}
    if name.endswith(".json"):
        try:
            stored = json.loads(Path(name).read_bytes())
            name, config = str(stored["class_name"]), dict(stored["config"])
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{name} should be JSON with the keys `class_name` and `config`.") from error
    if not name.endswith("Backbone") or not hasattr(models, name):
        known = [name for name in dir(models) if name.endswith("Backbone")]
        raise UsageError(f"keras-cv has no backbone '{name}'; {suggestion(name, known)}")
    try:
        network = getattr(models, name)(**config | {"include_rescaling": False, "input_shape": images.shape[1:]})
    except (TypeError, ValueError) as error:
        raise UsageError(f"keras-cv's {name} cannot be built: {first_line(error)}.") from error
    except OSError as error:
        raise Error(
            f"keras-cv could not download the layout of {name} from Kaggle. With no network, copy that preset's "
            f"config.json here and pass --backbone {PREFIX}config.json."
        ) from error
    for layer in network.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = momentum
        elif isinstance(layer, keras.layers.Dropout):
            # Only EfficientNet V1 and Lite have such layers. Turning them on would change their runs' results.
            layer.rate = 0.0
    # As plain layers, it saves with these changes.
    return keras.Model(network.input, network.output)(images)
