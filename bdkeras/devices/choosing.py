"""Choosing between the GPUs and the CPU, and saying what is wrong with a GPU before any work is done."""

import shutil
from collections.abc import Iterator, Sequence

from bdkeras.devices.backends import backend
from bdkeras.devices.base import Devices, Gpu
from bdkeras.runtime import backend_name
from bdkeras.settings.training import TrainSettings
from bdscreen.common import console
from bdscreen.model.sessions import Device, NoGpuError, installed_version

CUDNN = "nvidia-cudnn-cu12"
CUDNN_FOR_CUDA_13 = "nvidia-cudnn-cu13"
# cuDNN 9.11 dropped every card before compute capability 7.5: the V100, the P100 and the GTX 10 series.
LAST_CUDNN_FOR_OLD_CARDS = "9.10.2.21"
OLD_CARDS_DROPPED_IN, OLDEST_CARD_SINCE = (9, 11), (7, 5)
# The RTX 50 series: tensorflow/tensorflow#111958.
XLA_ABORTS_FROM = (12, 0)
SEE_THE_DOCS = "docs/using/gpus.md says what a GPU needs."


def choose_devices(settings: TrainSettings, device: Device = "auto") -> Devices:
    """Return the devices for a run, and say which they are. With "gpu", raise an Error if no GPU works."""
    library = backend()
    gpus = [] if device == "cpu" else library.find_gpus()
    if backend_name() == "tensorflow":
        # These come before the trial, which on such a card may end the process.
        for warning in _known_troubles(gpus, settings):
            console.warn(warning)
    failure = library.failure_of(gpus)
    # nvidia-smi comes with the driver on Linux, WSL2 and Windows, and in containers that are given a GPU.
    gpu_expected = device == "gpu" or (device == "auto" and shutil.which("nvidia-smi"))
    if not gpus and gpu_expected:
        failure = library.why_no_gpu()
    if failure and device == "gpu":
        raise NoGpuError(f"No GPU can be used. {library.NAME} says: {failure}. {SEE_THE_DOCS}")

    devices = library.devices_on(settings, [] if failure else gpus)
    none_found = device == "auto" and not gpus and not failure
    console.say(f"Using {devices.description}{' (no GPU was found)' if none_found else ''}.")
    if failure:
        console.warn(
            f"this machine has an NVIDIA driver, but no GPU can be used. {library.NAME} says: {failure}. {SEE_THE_DOCS}"
        )
    return devices


def _known_troubles(gpus: Sequence[Gpu], settings: TrainSettings) -> Iterator[str]:
    """Yield what is known to go wrong with these cards under the installed cuDNN, each with its way out."""
    cudnn = installed_version(CUDNN)
    if gpus and cudnn and installed_version(CUDNN_FOR_CUDA_13):
        yield (
            f"{CUDNN_FOR_CUDA_13} is installed too, and may have overwritten TensorFlow's cuDNN. If the GPU fails, run "
            f"`pip install --force-reinstall --no-deps {CUDNN}=={cudnn}`, and keep PyTorch in another environment."
        )
    old = [gpu for gpu in gpus if () < gpu.capability < OLDEST_CARD_SINCE]
    if old and cudnn and tuple(map(int, cudnn.split(".")[:2])) >= OLD_CARDS_DROPPED_IN:
        yield (
            f"cuDNN {cudnn} does not support the {old[0].model}. "
            f"Run `pip install {CUDNN}=={LAST_CUDNN_FOR_OLD_CARDS}`, which is the last that does."
        )
    new = [gpu for gpu in gpus if gpu.capability >= XLA_ABORTS_FROM]
    if new and settings.xla is not False:
        yield (
            f"TensorFlow is reported to abort under XLA on cards such as the {new[0].model}. "
            "If it does, run the same command with --set train.xla=false."
        )
