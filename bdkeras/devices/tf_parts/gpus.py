"""Finding TensorFlow's GPUs, and its reasons when there are none."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence

import tensorflow as tf

from bdkeras.devices.base import CANNOT_START, Gpu
from bdkeras.devices.cluster import current_cluster
from bdkeras.runtime import cause_of
from bdscreen.model.sessions import NoGpuError

# The messages of the source files that load CUDA's libraries and start the driver.
CUDA_MESSAGE = re.compile(
    r"^(?:[WE]\d+ .* (?:cuda_platform|cuda_driver|gpu_device)|I\d+ .* cuda_diagnostics|.* dso_loader(?=.*Could not))"
    r"\.cc:\d+\] (.*)",
    re.MULTILINE,
)


def find_gpus() -> list[Gpu]:
    """Return all of this machine's visible GPUs."""
    details = [tf.config.experimental.get_device_details(gpu) for gpu in tf.config.get_visible_devices("GPU")]
    if not details:
        return []
    gpus = []
    for number, place in enumerate(local_places("GPU")):
        # A caller may have split a card into several logical devices.
        card = details[min(number, len(details) - 1)]
        gpus.append(Gpu(place, card.get("device_name", "unknown model"), card.get("compute_capability", ())))
    return gpus


def local_places(kind: str) -> list[str]:
    """Return the names of this machine's devices of a kind. This starts TensorFlow on every visible GPU."""
    try:
        names = [device.name for device in tf.config.list_logical_devices(kind)]
    except (tf.errors.OpError, RuntimeError) as error:
        raise NoGpuError(CANNOT_START.format(backend="TensorFlow", cause=cause_of(error))) from error
    # In a cluster, TensorFlow lists the other workers' devices too.
    strategy = current_cluster().strategy
    return [name for name in names if not strategy or name in strategy.extended.worker_devices]


def why_no_gpu() -> str:
    """Return TensorFlow's reason for finding no GPU. It gives that only once and only in its log, so it starts anew."""
    if not tf.test.is_built_with_cuda():
        return "this build has no CUDA support, which needs Linux or WSL2"
    if tf.config.list_physical_devices("GPU"):
        return "this program has hidden them, with tf.config.set_visible_devices"
    log = subprocess.run(
        [sys.executable, "-c", "import tensorflow as tf; tf.config.list_physical_devices('GPU')"],
        env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"},
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    ).stderr
    return reasons_in(log)


def reasons_in(log: str) -> str:
    """Return what a log of TensorFlow's start says against the GPUs, with the missing libraries in one list."""
    messages = [message.split(". ")[0].rstrip(". ") for message in CUDA_MESSAGE.findall(log)]
    libraries = dict.fromkeys(re.findall(r"Could not load dynamic library '(.+?)'", "\n".join(messages)))
    reasons = [f"could not load {', '.join(libraries)}"] if libraries else []
    reasons += [message for message in messages if not message.startswith("Could not load")][:1]
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        reasons.append(f"CUDA_VISIBLE_DEVICES is '{visible}'")
    return "; ".join(reasons) or "it found none"


def failure_of(gpus: Sequence[Gpu]) -> str | None:
    """Run a small convolution on each GPU, which loads cuDNN. Return TensorFlow's reason if that fails."""
    try:
        for gpu in gpus:
            with tf.device(gpu.place):
                tf.nn.conv2d(tf.ones((1, 8, 8, 8)), tf.ones((3, 3, 8, 8)), 1, "SAME").numpy()
    except tf.errors.OpError as error:
        return cause_of(error)
    return None
