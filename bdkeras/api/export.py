"""`bdkeras export`."""

from importlib import import_module
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bdkeras.backbones.from_keras_cv import PREFIX, load_keras_cv
from bdkeras.run_folder import RunFolder
from bdkeras.runtime import keras, load_keras
from bdscreen.console import say
from bdscreen.errors import Error, UsageError, first_line, suggestion
from bdscreen.files import StrPath
from bdscreen.metadata import Metadata
from bdscreen.scanning import require_existing

FORMATS = ("onnx", "savedmodel")


def export(run: StrPath, *, format: Literal["onnx", "savedmodel"] = "onnx", out: StrPath | None = None) -> Path:
    """Write a trained model for use elsewhere, check it against the Keras model, and return its path.

    Args:
        run: A run folder whose training has finished.
        format: One ONNX file, or a TensorFlow SavedModel folder.
        out: Where to write it. The default is model.onnx or saved_model/ in the run folder.
    """
    if format not in FORMATS:
        raise UsageError(f"Unknown format '{format}'; {suggestion(format, FORMATS)}")
    folder = RunFolder(run)
    require_existing([folder.path])
    if (record := folder.read_record()) is None:
        raise UsageError(f"{folder.path} is not a run folder.")
    if record.metadata is None:
        raise Error(f"{folder.path} has not finished training. Run the same `bdkeras fit` again to resume it.")
    path = Path(out) if out else folder.onnx_model if format == "onnx" else folder.saved_model
    require_replaceable(path, format)
    write_export(load_classifier(folder), record.metadata, folder, format, path)
    return path


def require_replaceable(path: Path, format: str) -> None:
    if format == "onnx":
        if path.suffix.lower() != ".onnx" or path.is_dir():
            raise UsageError(f"Cannot export to {path}: name a file that ends in .onnx.")
    elif path.exists():
        own_entries = {"saved_model.pb", "fingerprint.pb", "variables", "assets"}
        entries = {entry.name for entry in path.iterdir()} if path.is_dir() else {path.name}
        if path.is_file() or (entries and ("saved_model.pb" not in entries or entries - own_entries)):
            raise UsageError(f"Cannot export to {path}: it exists, and holds something other than a SavedModel.")


def load_classifier(run: RunFolder) -> Any:
    load_keras()
    import_module("bdkeras.layers")
    if (record := run.read_record()) and record.request["backbone"].startswith(PREFIX):
        load_keras_cv()
    try:
        with keras.device("cpu:0"):
            return keras.saving.load_model(run.keras_model, compile=False, safe_mode=True)
    except Exception as error:  # Keras raises many kinds.
        raise Error(f"{run.keras_model} cannot be loaded: {first_line(error)}.") from error


def write_export(classifier: Any, metadata: Metadata, run: RunFolder, format: str, path: Path) -> None:
    from bdkeras.exporting.onnx_format import write_onnx
    from bdkeras.exporting.saved_model import write_saved_model

    write = write_onnx if format == "onnx" else write_saved_model
    try:
        difference = write(classifier, metadata, np.load(run.samples), path)
    except Exception as error:  # Converters raise many kinds.
        raise Error(
            f"The export to {path} failed: {first_line(error)}. The trained model is safe in {run.keras_model}; "
            f"`bdkeras export {run.path}` tries again."
        ) from error
    say(f"Wrote {path}, which matches the Keras model to {difference:.0e}.")
