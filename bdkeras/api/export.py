"""`bdkeras export`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from bdkeras.exporting.from_run import export_run
from bdkeras.exporting.writing import KINDS, Format
from bdkeras.runs.folder import RunFolder
from bdscreen.common.console import counted, say, warn
from bdscreen.common.destinations import Destinations
from bdscreen.common.errors import Error, UsageError, require_among
from bdscreen.common.files import StrPath
from bdscreen.common.storage import require_local
from bdscreen.inputs.scanning import require_existing
from bdscreen.model.examples import examples_in
from bdscreen.model.file import loads
from bdscreen.model.metadata import Metadata

if TYPE_CHECKING:
    from bdkeras.models import SemiSupervised

Precision = Literal["fp32", "fp16", "int8"]


def export(
    run: "StrPath | SemiSupervised",
    *,
    format: Format = "onnx",
    precision: Precision = "fp32",
    out: StrPath | None = None,
    images: StrPath | None = None,
    force: bool = False,
    class_names: Sequence[str] | None = None,
    with_examples: bool = False,
    overwrite: bool = False,
) -> Path:
    """Write a trained model for use elsewhere, check it against the Keras model, and return its path.

    Args:
        run: A run folder whose training has finished, or a trained model from `bdkeras.models`.
        format: One ONNX file, or a TensorFlow SavedModel folder.
        precision: Below fp32, the ONNX model is compared with the fp32 one, and gets a threshold of its own.
        out: Where to write it. A run's default is model.onnx, model-PRECISION.onnx or saved_model/ in its folder.
        images: A folder for that comparison, in place of the run's own images.
        force: Write the model even if it agrees with the fp32 one on under 97% of them.
        class_names: For a model from `bdkeras.models`, the name of each label in turn. The default is "0", "1"...
        with_examples: Put small pictures of a run's labelled images in the ONNX file, for `predict`'s page to show.
        overwrite: Replace a file that is no export of bdkeras, or another program's SavedModel.
    """
    require_local(out, "--out")
    _check_options(format, precision, for_comparison=bool(images or force))
    if with_examples and (format != "onnx" or not isinstance(run, str | os.PathLike)):
        raise UsageError("--with-examples is for the ONNX file of a run folder.")
    if not isinstance(run, str | os.PathLike):
        from bdkeras.models.export import export_model

        if precision != "fp32":
            raise UsageError("A Keras model is exported in fp32. Lower precisions are for the runs of `bdkeras fit`.")
        if out is None:
            raise UsageError('A Keras model has no run folder, so say where to write it, as in out="model.onnx".')
        with Destinations(overwrite) as destinations:
            return export_model(run, format, destinations.claim(out, KINDS[format]), class_names)
    if class_names is not None:
        raise UsageError("class_names is for a Keras model. A run has the names that it was trained with.")

    folder = RunFolder(run)
    require_existing([folder.path])
    if (record := folder.read_record()) is None:
        raise UsageError(f"{folder.path} is not a run folder.")
    if record.metadata is None:
        raise Error(f"{folder.path} has not finished training. Run the same `bdkeras fit` again to resume it.")
    examples = examples_in(folder.path, record.metadata.model_id) if with_examples else None
    if with_examples and examples is None and folder.examples.exists():
        raise Error(f"{folder.examples} cannot be used. The run's own `bdkeras fit` command makes it again.")
    if with_examples and examples is None:
        raise Error(f"{folder.path} has no pictures of its labelled images. Fit it again, and it will.")
    default = _default_path(folder, format, precision)
    with Destinations(overwrite, [images]) as destinations:
        is_default = not out or Path(out).resolve() == default.resolve()
        path = destinations.claim(default if is_default or not out else out, KINDS[format], own=is_default)
        # A damaged model.onnx is for this command to write again, but a folder may hold the user's additions.
        if is_default and format == "savedmodel":
            destinations.require_replaceable(path, KINDS[format], str(path))
        if precision == "fp32":
            export_run(folder, record.metadata, format, path)
        else:
            _export_reduced(folder, record.metadata, precision, path, Path(images) if images else None, force)
        if examples:
            from bdkeras.exporting.metadata_update import add_examples

            add_examples(path, examples)
            pictured = counted(len(examples.labels), "labelled image")
            say(f"It holds pictures of {pictured}, so share it as you would those.")
    return path


def _export_reduced(
    folder: RunFolder, metadata: Metadata, precision: Precision, path: Path, images: Path | None, force: bool
) -> None:
    from bdkeras.exporting.reduced import write_reduced

    if not loads(folder.onnx_model):
        if folder.onnx_model.exists():
            warn(f"{folder.onnx_model} is damaged, so it is exported again.")
        export_run(folder, metadata, "onnx", folder.onnx_model)
    write_reduced(folder, precision, path, images, force)


def _check_options(format: Format, precision: Precision, for_comparison: bool) -> None:
    require_among("format", format, get_args(Format))
    require_among("precision", precision, get_args(Precision))
    if precision != "fp32" and format != "onnx":
        raise UsageError("A SavedModel is always fp32. Leave out --precision, or export to ONNX.")
    if precision == "fp32" and for_comparison:
        raise UsageError("--images and --force go with --precision fp16 or int8.")


def _default_path(run: RunFolder, format: Format, precision: Precision) -> Path:
    if format == "savedmodel":
        return run.saved_model
    return run.onnx_model if precision == "fp32" else run.path / f"model-{precision}.onnx"
