"""`bdkeras fit`."""

import csv
import gc
from collections.abc import Iterable, Mapping
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

from bdkeras.api.evaluate import figures, score_images
from bdkeras.api.export import load_classifier, write_export
from bdkeras.api.info import info
from bdkeras.backbones.pretrained import find_weights
from bdkeras.config import Settings
from bdkeras.data import dataset as datasets
from bdkeras.data.listing import Listing, list_folders
from bdkeras.data.tfds_source import list_tfds
from bdkeras.novelty.calibration import known_images, unseen
from bdkeras.recipes import resolve
from bdkeras.run_folder import Record, RunFolder, request_of
from bdkeras.runtime import load_keras
from bdscreen import console
from bdscreen.cells import as_text, path_as_text
from bdscreen.errors import Error, UsageError
from bdscreen.files import StrPath
from bdscreen.model_file import ModelFile
from bdscreen.scanning import as_paths

if TYPE_CHECKING:
    from bdkeras.training.fitting import Fitting


def fit(
    recipe: StrPath | None = None,
    *,
    out: StrPath,
    labeled: StrPath | Iterable[StrPath] = (),
    unlabeled: StrPath | Iterable[StrPath] = (),
    val: StrPath | None = None,
    method: str | None = None,
    backbone: str | None = None,
    finetune: bool = False,
    augment: str | Iterable[str] = (),
    steps: int | None = None,
    time_limit: str | float | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Train a classifier that can also answer "novel", and return `info(out)`. The same call again resumes it.

    Args:
        recipe: A YAML file of settings, or the name of a shipped one. The other arguments override it.
        out: The run folder.
        labeled: Class folders, or CSV files of path and label.
        unlabeled: Folders of any images.
        val: Other images of the known classes, on which the threshold is calibrated.
        method: "bdmatch", "fixmatch" or "supervised".
        backbone: Pretrained: "dinov2-small", an "hf://" name or a folder. From scratch: "resnet18" or "wrn-28-2".
        finetune: After the frozen stage, train the pretrained backbone's last blocks too.
        augment: Any of the presets "no-flip", "any-rotation" and "keep-color".
        steps: The number of training steps.
        time_limit: Seconds, or text such as "10m". The steps, or a frozen run's pool, are cut to fit.
        seed: Decides the starting weights, the batches and the augmentation.
        settings: Any other settings, as `--set` takes them: {"train.learning_rate": 0.01}.
        overwrite: Replace the run that is in `out`.
    """
    began = monotonic()
    arguments = {
        "data.labeled": as_paths(labeled),
        "data.unlabeled": as_paths(unlabeled),
        "data.val": val,
        "finetune.enabled": finetune or None,
        "augment.presets": [augment] if isinstance(augment, str) else sorted(set(augment)),
        "method": method,
        "backbone": backbone,
        "steps": steps,
        "time_limit": time_limit,
        "seed": seed,
    }
    given = {key: value for key, value in arguments.items() if value not in (None, [])}
    resolved = resolve(recipe, {**(settings or {}), **given})
    run = RunFolder(out)
    for source in resolved.data.labeled:
        if run.path.resolve().is_relative_to(source.resolve()):
            raise UsageError(f"The run folder cannot be inside {source}, where it would be taken for a class.")
    with run.claimed():
        _fit(resolved, run, overwrite, began)
        run.remove_scratch()
    return info(run.path)


def _fit(settings: Settings, run: RunFolder, overwrite: bool, began: float) -> None:
    listing = _list_images(settings, run)
    keys = datasets.identify(listing)
    record = _record_to_continue(settings, run, listing, keys, overwrite)
    if record and record.metadata:
        if run.onnx_model.exists() and run.report.exists():
            console.say(f"{run.path} has already finished, and was left as it is. Pass --overwrite to train again.")
        else:
            _finish(load_classifier(run), run, record, listing)
        return

    datasets.check_labels(listing, keys)
    given = [path for source in settings.data.val for path in known_images(source, listing.class_names)]
    validation = unseen(given, set(keys.values()))
    fitting = _fitting(settings, run, listing, keys, began)
    fitting.prepare(record)
    if record is None:
        unreadable_keys = sorted({keys[path].hex() for path in fitting.unreadable})
        record = Record(
            request=request_of(settings),
            data_fingerprint=datasets.fingerprint(listing, keys, unreadable_keys),
            unreadable_keys=unreadable_keys,
            steps=fitting.settle_steps(),
        )
        run.start(record, settings)
    _write_skipped(run, fitting.unreadable)
    classifier = fitting.train(record, validation)
    run.write_record(record)
    del fitting  # The export needs its memory.
    gc.collect()
    _finish(classifier, run, record, listing)


def _fitting(settings: Settings, run: RunFolder, listing: Listing, keys: datasets.Keys, began: float) -> "Fitting":
    weights = find_weights(settings.backbone, settings.image_size) if settings.pretrained else None
    load_keras()
    from bdkeras.training.fitting import Fitting
    from bdkeras.training.pretrained import Finetuning, FrozenFitting

    if weights is None:
        return Fitting(settings, run, listing, keys, began)
    return (Finetuning if settings.finetune.enabled else FrozenFitting)(weights, settings, run, listing, keys, began)


def _record_to_continue(
    settings: Settings, run: RunFolder, listing: Listing, keys: datasets.Keys, overwrite: bool
) -> Record | None:
    """The folder's record if it is of this same run, or None to begin a new one."""
    try:
        if record := run.read_record():
            run.require_same_request(record, settings)
            run.require_same_data(record, datasets.fingerprint(listing, keys, record.unreadable_keys))
    except Error:
        if overwrite:
            return None
        raise
    # An unfinished run resumes even with --overwrite: "the same command again" must never cost its checkpoints.
    return None if overwrite and record and record.metadata else record


def _list_images(settings: Settings, run: RunFolder) -> Listing:
    data = settings.data
    if data.tfds and (data.labeled or data.unlabeled or data.test):
        raise UsageError("This recipe takes its images from data.tfds. To use folders, give --labeled as well.")
    if settings.train.test_every and not (data.tfds.test_split if data.tfds else data.test):
        raise UsageError("train.test_every needs test images: set data.test, or set train.test_every=null.")
    return list_tfds(data.tfds, settings.seed, run.scratch / "tfds") if data.tfds else list_folders(data)


def _write_skipped(run: RunFolder, unreadable: Mapping[Path, str]) -> None:
    if unreadable:
        with run.skipped.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
            rows = [(path_as_text(str(path)), as_text(reason)) for path, reason in unreadable.items()]
            csv.writer(file).writerows([("path", "error"), *rows])
        console.say(f"All skipped files are listed in {run.skipped}.")


def _finish(classifier: Any, run: RunFolder, record: Record, listing: Listing) -> None:
    from bdkeras.reports.run_report import write_run_report

    assert record.metadata
    write_export(classifier, record.metadata, run, "onnx", run.onnx_model)
    if listing.test:
        scored = score_images(ModelFile(run.path), listing.test)
        record.findings["test"] = figures(scored, record.metadata.threshold, record.metadata.model_id)
        run.write_record(record)
    write_run_report(run, info(run.path))
