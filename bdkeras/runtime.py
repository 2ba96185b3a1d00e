"""Loading Keras and its backend late and quietly, and keeping bdkeras's use of them apart from its caller's."""

import atexit
import gc
import logging
import os
import random
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from bdscreen.common.errors import Error, first_line

Tensor = Any
Tensors = dict[str, Tensor]

BACKENDS = ("tensorflow", "jax")
PREAMBLE = re.compile(
    r"Graph execution error|Detected at node|Node: |<stack traces|\d+ root error|Exception encountered|in user code"
    r"|\s+(?!\s|\(\d+\) )"  # An indented line is part of a stack trace, unless it numbers one of several errors.
)
DECORATION = re.compile(r"^\s*\(\d+\) |\{\{.*?\}\}|\[Op:.*?\]( name: ?)?|\x1b\[\d+m")
# Keras and TensorFlow import these if they are installed, for features that no command uses.
OPTIONAL = ("jax", "matplotlib", "pandas")

_owns_process = False


def backend_name() -> str:
    """Return Keras's backend: the one that it has if it is imported, and otherwise the one that it will be given."""
    if imported := sys.modules.get("keras"):
        name, advice = imported.backend.backend(), "Set KERAS_BACKEND to one of them before Keras is imported."
    else:
        name, advice = os.environ.get("KERAS_BACKEND") or "tensorflow", "Unset KERAS_BACKEND."
    if name not in BACKENDS:
        raise Error(f"Keras's backend is '{name}', but bdkeras needs 'tensorflow' or 'jax'. {advice}")
    return name


@cache
def load_keras() -> None:
    """Import Keras and its backend. Setting TF_CPP_MIN_LOG_LEVEL brings TensorFlow's own messages back."""
    quiet = "TF_CPP_MIN_LOG_LEVEL" not in os.environ
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Faster convolutions on a CPU; TensorFlow leaves it off on some processors.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    # TensorFlow would take all of each GPU's memory. Its API refuses this setting once anything has run.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    backend = os.environ["KERAS_BACKEND"] = backend_name()
    if find_spec(backend) is None:
        extra = '".[jax]"' if backend == "jax" else "."
        raise Error(f"This needs {backend}, which is not installed. Run `pip install {extra}` in a clone of bdkeras.")
    with (
        _native_messages_held_back() if quiet else nullcontext(),
        _lean_import(backend) if _owns_process else nullcontext(),
    ):
        import_module("keras")
        if backend == "tensorflow":
            import_module("tensorflow").config.list_physical_devices()
    if backend == "jax":
        # Where this module exists, TensorBoard writes its logs without TensorFlow.
        sys.modules.setdefault("tensorboard.compat.notf", ModuleType("notf"))
    for name in ("tensorflow", "tf2onnx", "absl") if quiet else ():
        logging.getLogger(name).setLevel(logging.ERROR)


def own_process() -> None:
    """Declare that this process only runs a command, so that Keras may be loaded in ways that no caller would want."""
    global _owns_process
    _owns_process = True


def hide_gpus() -> None:
    """Keep this whole process away from the GPUs, unless Keras has been loaded already."""
    if "keras" not in sys.modules:
        os.environ.update(CUDA_VISIBLE_DEVICES="-1", JAX_PLATFORMS="cpu")


def cause_of(error: BaseException) -> str:
    """Return the line of an exception that names its cause, which TensorFlow and Keras put after their own preamble."""
    lines = (DECORATION.sub("", line).strip() for line in str(error).splitlines() if not PREAMBLE.match(line))
    return next(filter(None, lines), first_line(error)).rstrip(".")


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Seed Python's generator, from which Keras's layers take their seeds, and then put back its earlier state.

    Keras's own `set_random_seed` would also reset the caller's NumPy and TensorFlow generators, for good.
    """
    before = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before)


@contextmanager
def keras_defaults() -> Iterator[None]:
    """Load Keras with float32 and channels last, and then put back the caller's choices and random state."""
    with seeded(None):
        load_keras()
        config = keras.config
        floatx, policy, data_format = config.floatx(), config.dtype_policy(), config.image_data_format()
        config.set_floatx("float32")
        config.set_dtype_policy("float32")
        config.set_image_data_format("channels_last")
        try:
            yield
        finally:
            config.set_floatx(floatx)
            config.set_dtype_policy(policy)
            config.set_image_data_format(data_format)


def import_beside_keras(name: str) -> Any:
    """Import a library that brings TensorFlow whatever the backend. On JAX, that must not take the GPU's memory."""
    load_keras()
    if backend_name() == "jax" and "tensorflow" not in sys.modules and find_spec("tensorflow"):
        with _native_messages_held_back():
            import_module("tensorflow").config.set_visible_devices([], "GPU")
    return import_module(name)


@contextmanager
def _lean_import(backend: str) -> Iterator[None]:
    """Import without the `OPTIONAL` libraries, and hide all that is made from the garbage collector.

    Those are half a million objects that live to the end. Each full collection would walk them, as would Python's exit.
    """
    hidden = [name for name in OPTIONAL if name != backend and name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
        gc.freeze()
        atexit.register(gc.freeze)
        if was_collecting:
            gc.enable()


@contextmanager
def _native_messages_held_back() -> Iterator[None]:
    """Hide what TensorFlow's C++ writes to descriptor 2 before it reads its log level. A failure shows it all."""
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
