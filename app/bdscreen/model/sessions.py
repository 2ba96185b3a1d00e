"""Loading a model into onnxruntime, on the CPU or on a GPU."""

import re
import sys
from contextlib import redirect_stdout
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from bdscreen.common.errors import Error, first_line, require_among

# It is imported late, because training needs this file's names and may be on a machine without it.
if TYPE_CHECKING:
    from onnxruntime import InferenceSession

Device = Literal["auto", "cpu", "gpu"]

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
# onnxruntime puts this among several hundred characters of C++ signatures.
CUDA_FAILURE = re.compile(r"CU[A-Z]+ failure \d+: [^;]*[^; ]")


class NoGpuError(Error):
    """A GPU was asked for, and none can be used."""


def require_known_device(device: str) -> None:
    """Raise a UsageError unless this is a `Device`."""
    require_among("device", device, get_args(Device))


def open_session(source: Path | bytes, gpu: bool = False, on_all_cores: bool = False) -> "InferenceSession":
    """Load an ONNX model into onnxruntime, set to run each batch on one thread unless it is `on_all_cores`."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # One batch on each core is faster than each batch on all the cores.
    options.intra_op_num_threads = 0 if on_all_cores else 1
    providers: list[Any] = [CPU]
    if gpu:
        with redirect_stdout(sys.stderr):  # It prints its failures, which would stand in front of the rows.
            onnxruntime.preload_dlls()
        # TF32 would make an image's result depend on the size of its batch.
        providers.insert(0, (CUDA, {"use_tf32": "0"}))
    if isinstance(source, Path) and not str(source).isascii():
        source = source.read_bytes()  # onnxruntime opens only paths that are valid Unicode.
    # Its fallback would leave the GPU without a word, and print to standard output.
    return onnxruntime.InferenceSession(source, options, providers=providers, enable_fallback=0)


def gpu_session(path: Path) -> "InferenceSession":
    """Load a model onto the GPU, or raise a NoGpuError that says why that cannot be done."""
    import onnxruntime

    if CUDA not in onnxruntime.get_available_providers():
        # Both builds own the same files, and any install but a gpu folder's brings the CPU's.
        if version := gpu_build():
            raise NoGpuError(
                "No GPU can be used: onnxruntime has overwritten onnxruntime-gpu. "
                f"Run `pip install --force-reinstall --no-deps onnxruntime-gpu=={version}`."
            )
        raise NoGpuError(
            "No GPU can be used: this onnxruntime has no CUDA support. "
            "Run `pip install ./gpu` in a clone of bdkeras, or `pip install ./app/gpu` for bdscreen alone."
        )
    try:
        session = open_session(path, gpu=True)
    except Exception as error:  # onnxruntime's exceptions share no base class.
        failure = CUDA_FAILURE.search(str(error))
        raise NoGpuError(f"No GPU can be used: {failure[0] if failure else first_line(error)}.") from error
    if CUDA not in session.get_providers():
        raise NoGpuError("No GPU can be used: CUDA did not start; check the driver and CUDA_VISIBLE_DEVICES.")
    return session


def installed_version(package: str) -> str | None:
    """Return the version of a package, by the name that pip has for it, or None. The package is not imported."""
    return next((found.version for found in metadata.distributions(name=package)), None)


def gpu_build() -> str | None:
    """Return the version of onnxruntime-gpu, if that is installed."""
    return installed_version("onnxruntime-gpu")
