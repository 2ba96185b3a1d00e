"""The machines that train one run together, as TF_CONFIG names them."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any, cast

import numpy as np

from bdkeras.runtime import backend_name, load_keras
from bdscreen.common.console import say
from bdscreen.common.errors import Error, UsageError, first_line

# Long enough for the chief to score a test set or compile a step while the others wait.
PATIENCE_SECONDS = 1800


class Alone:
    """A machine that trains by itself. `Cluster` does the same things across several."""

    size = 1
    is_chief = True
    strategy: Any = None

    def from_chief(self, content: bytes) -> bytes:
        """Return, on every worker, the bytes that the chief passed."""
        return content

    def arrays_from_chief(self, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return, on every worker, the arrays that the chief passed."""
        return arrays

    def any_worker(self, flag: bool) -> bool:
        """Tell whether any worker passed True."""
        return flag

    def require_same(self, values: Any, what: str) -> None:
        """Raise an Error on every worker unless all passed the same values."""
        own = json.dumps(values).encode()
        if self.any_worker(self.from_chief(own) != own):
            raise Error(f"The workers differ in their {what}. Run the same command on machines of the same kind.")


class Cluster(Alone):
    """The machines that TF_CONFIG names. Every worker must make the same calls in the same order."""

    def __init__(self, size: int, is_chief: bool) -> None:
        if backend_name() != "tensorflow":
            raise UsageError("TF_CONFIG names several workers, and the JAX backend trains on one device.")
        load_keras()
        self._tf = tf = import_module("tensorflow")
        self.size, self.is_chief = size, is_chief
        say(f"Waiting for all {size} workers.")
        options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=PATIENCE_SECONDS)
        with lost_worker():
            self.strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)

    def _sum(self, values: np.ndarray) -> np.ndarray:
        def part(context: Any) -> Any:
            first_of_this_worker = context.replica_id_in_sync_group % (context.num_replicas_in_sync // self.size) == 0
            return self._tf.constant(values * first_of_this_worker, self._tf.float32)

        with lost_worker():
            parts = self.strategy.experimental_distribute_values_from_function(part)
            return np.asarray(self.strategy.reduce("SUM", parts, axis=None))

    def from_chief(self, content: bytes) -> bytes:
        """Send the bytes as floats, which is the type that every kind of reduction takes."""

        def sent(data: bytes) -> bytes:
            return self._sum(np.frombuffer(data, np.uint8) * self.is_chief).astype(np.uint8).tobytes()

        length = int.from_bytes(sent(len(content).to_bytes(8)))
        return sent(content if self.is_chief else bytes(length)) if length else b""

    def arrays_from_chief(self, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        np.savez(packed := io.BytesIO(), **cast(Any, arrays))
        return dict(np.load(io.BytesIO(self.from_chief(packed.getvalue()))))

    def any_worker(self, flag: bool) -> bool:
        return bool(self._sum(np.array([flag]))[0])


def _membership() -> tuple[int, bool]:
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        tasks = config.get("cluster", {})
        if (size := len(tasks.get("chief", ())) + len(tasks.get("worker", ()))) < 2:
            return 1, True
        kind, index = config["task"]["type"], int(config["task"]["index"])
        if kind not in ("chief", "worker") or not 0 <= index < len(tasks[kind]):
            raise ValueError("its task is not one of its chief and workers")
        return size, kind == "chief" or ("chief" not in tasks and index == 0)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"TF_CONFIG should be JSON with a `cluster` and a `task`: {first_line(error)}.") from error


def worker_count() -> int:
    """Return the number of machines that TF_CONFIG names, without joining them."""
    return _membership()[0]


@cache
def current_cluster() -> Alone:
    """Return this process's cluster. TensorFlow can join one only once, and only before it has run anything."""
    size, is_chief = _membership()
    return Cluster(size, is_chief) if size > 1 else Alone()


@contextmanager
def lost_worker() -> Iterator[None]:
    """Turn TensorFlow's errors about an unreachable worker into one that says what to do."""
    errors = import_module("tensorflow").errors
    try:
        yield
    except errors.OpError as error:
        if worker_count() == 1 or isinstance(error, errors.ResourceExhaustedError | errors.InvalidArgumentError):
            raise
        raise Error("Another worker has stopped or cannot be reached. Start all of them again to resume.") from error
