"""`bdkeras calibrate`."""

from pathlib import Path

from bdkeras.api.info import info
from bdkeras.data.calibration_images import known_images, unseen
from bdkeras.evaluation.scoring import novelty_of
from bdkeras.exporting.metadata_update import copy_with_metadata
from bdkeras.exporting.writing import require_replaceable
from bdkeras.novelty.calibration import calibrated
from bdkeras.reports.run_report import write_run_report
from bdkeras.runs.description import Description
from bdkeras.runs.folder import run_of
from bdkeras.settings.training import NoveltySettings
from bdscreen.files import StrPath, write_text
from bdscreen.model.file import ModelFile
from bdscreen.model.thresholds import threshold_keeping


def calibrate(
    model: StrPath, known_dir: StrPath, *, keep_known: float = NoveltySettings().keep_known, out: StrPath | None = None
) -> Description:
    """Set a model's threshold from known images that it was not trained on, and return `info` of the result.

    Args:
        model: A run folder or an ONNX file.
        known_dir: Images of the known classes, in class folders or not.
        keep_known: The share of known images that the threshold should keep.
        out: An ONNX file to write, leaving `model` as it is. Without it, `model` itself changes.
    """
    model_file = ModelFile(model)
    if out is not None:
        require_replaceable(Path(out), "onnx")
    run = run_of(model_file.path)
    trained_on = run.read_image_keys() if run else None
    images = unseen(known_images(Path(known_dir), model_file.metadata.class_names), trained_on or set())
    threshold_keeping(keep_known, [0.0] * len(images))  # Refuse an unsupported rate before the slow part.
    novelty = novelty_of(model_file.run_files(images), len(images))
    metadata = calibrated(model_file.metadata, novelty, keep_known, "calibrate")

    if out is not None or run is None:
        copy_with_metadata(model_file.path, metadata, Path(out or model_file.path))
        return info(out or model_file.path)
    with run.claimed():
        record = run.read_record()
        assert record
        record.metadata = metadata
        run.write_record(record)
        copy_with_metadata(run.onnx_model, metadata, run.onnx_model)
        if (asset := run.saved_model / "assets" / "metadata.json").exists():
            write_text(asset, metadata.to_json())
        description = info(run.path)
        write_run_report(run, description, metadata)
    return description
