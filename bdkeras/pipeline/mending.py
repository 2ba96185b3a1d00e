"""What the same `fit` does for a run whose training has finished: it writes again what is missing or damaged."""

from pathlib import Path

from bdkeras.data.dataset import Keys
from bdkeras.runs import training_summary
from bdkeras.runs.checkpoints import Checkpoints
from bdkeras.runs.description import describe
from bdkeras.runs.folder import Record, RunFolder
from bdkeras.runs.groups import read_groups
from bdkeras.runs.kept_work import is_whole_archive
from bdkeras.runs.labels_used import read_labels_used
from bdkeras.runs.metrics_log import read_metrics
from bdkeras.runs.samples import read_samples
from bdkeras.runtime import keras_defaults
from bdkeras.screener.config import screener_record
from bdkeras.settings.schema import Settings
from bdscreen.common import console
from bdscreen.model.examples import examples_in
from bdscreen.model.file import loads


def files_to_restore(run: RunFolder, record: Record, settings: Settings) -> list[Path]:
    """Return the finished run's damaged files that only its last checkpoint can give again, if it has that."""
    assert record.metadata
    damaged = []
    # To remove model.keras is a fair way to save space, as long as the export is there.
    if not is_whole_archive(run.keras_model) and (run.keras_model.exists() or not run.onnx_model.exists()):
        console.warn(f"{run.keras_model} is missing or damaged.")
        damaged.append(run.keras_model)
    elif run.has_foreign_keras_model(record):
        console.warn(f"{run.keras_model} is not the model that this run trained.")
        damaged.append(run.keras_model)
    if run.examples.exists() and examples_in(run.path, record.metadata.model_id) is None:
        damaged.append(run.examples)
    if training_summary.is_damaged(run, record.metadata.model_id):
        console.warn(f"{run.training_summary} is damaged.")
        damaged.append(run.training_summary)
    if record.screener != screener_record(settings):  # After an upgrade, the heads would meet other features.
        return []
    knows_its_pool = run.has_image_keys() or not record.findings.get("pool_left_out")
    return damaged if knows_its_pool and Checkpoints(run.checkpoints).newest_step() == record.steps else []


def complete(run: RunFolder, record: Record, settings: Settings, keys: Keys, restored: bool = False) -> None:
    """Write again whatever else the run lacks or has damaged, and warn of what cannot be made again."""
    metadata = record.metadata
    assert metadata
    pool_is_cut = bool(settings.data.pool_keys or record.findings.get("pool_left_out"))
    changed = restored | run.mend_config(settings, record.steps, pool_is_cut)
    if not run.has_image_keys():
        changed |= _mend_image_keys(run, record, keys)
    if run.samples.exists():
        read_samples(run, metadata)
    for read in (read_groups, read_labels_used):
        read(run)
    read_metrics(run.metrics)

    if not loads(run.onnx_model):
        if run.onnx_model.exists():
            console.warn(f"{run.onnx_model} is damaged, so it is exported again.")
        with keras_defaults():
            from bdkeras.pipeline.finish import export_and_report

            export_and_report(run, metadata)
    elif not run.report.exists() or b"</html>" not in run.report.read_bytes()[-100:]:
        from bdkeras.reports.run_report import write_run_report

        console.warn(f"{run.report} is missing or damaged, so it is written again.")
        write_run_report(run, describe(run.path), metadata)
    else:
        left = "its model was left as it is" if changed else "was left as it is"
        console.say(f"{run.path} has already finished, and {left}. Pass --overwrite to train again.")


def _mend_image_keys(run: RunFolder, record: Record, keys: Keys) -> bool:
    if record.findings.get("pool_left_out"):
        console.warn(f"{run.image_keys} is missing or damaged, and alone knew which pool images the time limit left.")
        return False
    console.warn(f"{run.image_keys} is missing or damaged, so it is written again.")
    run.write_image_keys(set(keys.values()))
    return True
