"""Loading TensorFlow and Keras late and quietly."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from bdscreen.errors import Error

Tensor = Any
Tensors = dict[str, Tensor]


@cache
def load_keras() -> None:
    """Import TensorFlow and Keras. Setting TF_CPP_MIN_LOG_LEVEL brings their own messages back."""
    quiet = "TF_CPP_MIN_LOG_LEVEL" not in os.environ
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    # Faster convolutions on a CPU; TensorFlow leaves it off on some processors.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if (backend := os.environ["KERAS_BACKEND"]) != "tensorflow":
        raise Error(f"KERAS_BACKEND is '{backend}', but bdkeras needs 'tensorflow'. Unset it.")
    if not quiet:
        import_module("keras")
        return
    with _native_messages_held_back():
        import_module("keras")
        import_module("tensorflow").config.list_physical_devices()
    for name in ("tensorflow", "tf2onnx", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)


@contextmanager
def _native_messages_held_back() -> Iterator[None]:
    """TensorFlow's C++ writes to descriptor 2 before it reads its log level. A failure shows what was held."""
    sys.stderr.flush()
    screen = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(screen, held.read())
            raise
        finally:
            os.dup2(screen, 2)
            os.close(screen)


class _Deferred:
    """A module that is imported on first use."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        load_keras()
        return getattr(import_module(self._name), attribute)


# These let a method keep its settings beside its maths, and still have them checked before TensorFlow loads.
keras: Any = _Deferred("keras")
ops: Any = _Deferred("keras.ops")
layers: Any = _Deferred("bdkeras.layers")
