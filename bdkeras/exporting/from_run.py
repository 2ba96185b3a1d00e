"""Exporting the classifier of a run folder."""

import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from bdkeras.backbones import import_layers_of
from bdkeras.exporting.writing import Format, write_verified
from bdkeras.plugins import load_plugin, loaded_plugins
from bdkeras.runs.folder import RunFolder
from bdkeras.runs.kept_work import is_whole_archive
from bdkeras.runs.samples import read_samples
from bdkeras.runs.training_summary import summary_properties
from bdkeras.runtime import backend_name, keras, keras_defaults, own_process
from bdscreen.common.console import say
from bdscreen.common.errors import Error, first_line
from bdscreen.model.metadata import Metadata


def export_run(run: RunFolder, metadata: Metadata, format: Format, path: Path, classifier: Any = None) -> None:
    """Write and verify a trained run's model. Without `classifier`, the run's saved one is loaded."""
    if backend_name() != "tensorflow":
        _export_in_another_process(run, format, path)
        return
    advice = f"The trained model is safe in {run.keras_model}; `bdkeras export {run.path}` tries again."
    samples = read_samples(run, metadata)
    properties = summary_properties(run, metadata.model_id) if format == "onnx" else {}
    with keras_defaults():
        write_verified(classifier or load_classifier(run), metadata, samples, format, path, advice, properties)


def load_classifier(run: RunFolder) -> Any:
    """Load a run's model.keras onto the CPU, without running any code from the file."""
    if not is_whole_archive(run.keras_model):
        raise Error(
            f"{run.keras_model} is missing or damaged. The run's own `bdkeras fit` command makes it again if the last "
            "checkpoint is there, and trains again with --overwrite."
        )
    saving = keras.saving  # This loads Keras, which the layers need.
    import_module("bdkeras.layers")
    if record := run.read_record():
        if run.has_foreign_keras_model(record):
            raise Error(
                f"{run.keras_model} is not the model that this run trained. The run's own `bdkeras fit` command "
                "replaces it, if the last checkpoint is there."
            )
        import_layers_of(record.request["backbone"])
    try:
        with keras.device("cpu:0"):
            return saving.load_model(run.keras_model, compile=False, safe_mode=True)
    except Exception as error:  # Keras raises many kinds.
        raise Error(
            f"{run.keras_model} cannot be loaded: {first_line(error)}. If it has layers of your own, name the file "
            "that registers them with --plugin."
        ) from error


def _export_in_another_process(run: RunFolder, format: Format, path: Path) -> None:
    """Run this module under TensorFlow, which the exporters need. Keras keeps one backend for a whole process."""
    arguments = [str(run.path), format, str(path), *map(str, loaded_plugins())]
    result = subprocess.run(
        [sys.executable, "-m", __name__, *arguments],
        env=os.environ | {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "-1"},
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    lines = result.stderr.strip().splitlines() or [f"The export ended with status {result.returncode}."]
    if result.returncode:
        raise Error(lines[-1])
    say(lines[-1])


def _export_for_parent(run_path: str, format: Any, path: str, *plugins: str) -> None:
    """Export as `_export_in_another_process` asks. That process has checked and locked the path."""
    for file in plugins:
        load_plugin(Path(file))
    run = RunFolder(run_path)
    record = run.read_record()
    assert record and record.metadata
    export_run(run, record.metadata, format, Path(path))


if __name__ == "__main__":
    own_process()
    try:
        _export_for_parent(*sys.argv[1:])
    except Error as error:
        sys.exit(str(error))
