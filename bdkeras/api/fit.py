"""`bdkeras fit`."""

import csv
from collections.abc import Iterable, Mapping
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from bdkeras.api.evaluate import score_images
from bdkeras.api.export import load_classifier, write_export
from bdkeras.api.info import info
from bdkeras.config import Settings
from bdkeras.data import dataset as datasets
from bdkeras.data.listing import Listing, list_folders
from bdkeras.data.store import Store
from bdkeras.data.tfds_source import list_tfds
from bdkeras.recipes import resolve
from bdkeras.run_folder import Record, RunFolder, request_of
from bdkeras.runtime import load_keras
from bdscreen import console
from bdscreen.errors import Error, UsageError
from bdscreen.files import StrPath
from bdscreen.model_file import ModelFile
from bdscreen.scanning import as_paths
from bdscreen.writers import as_text, path_as_text


def fit(
    recipe: StrPath | None = None,
    *,
    out: StrPath,
    labeled: StrPath | Iterable[StrPath] = (),
    unlabeled: StrPath | Iterable[StrPath] = (),
    method: str | None = None,
    backbone: str | None = None,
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
        method: "bdmatch", "fixmatch" or "supervised".
        backbone: "resnet18", or a wide ResNet such as "wrn-28-2".
        augment: Any of the presets "no-flip", "any-rotation" and "keep-color".
        steps: The number of training steps.
        time_limit: Seconds, or text such as "10m". The number of steps is chosen to fit.
        seed: Decides the starting weights, the batches and the augmentation.
        settings: Any other settings, as `--set` takes them: {"train.learning_rate": 0.01}.
        overwrite: Replace the run that is in `out`.
    """
    began = monotonic()
    arguments = {
        "data.labeled": as_paths(labeled),
        "data.unlabeled": as_paths(unlabeled),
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

    dataset, unreadable = _read_images(settings, run, listing, keys)
    load_keras()
    from bdkeras.training.fitting import Fitting

    fitting = Fitting(settings, dataset)
    if record is None:
        unreadable_keys = sorted({keys[Path(path)].hex() for path in unreadable})
        record = Record(
            request=request_of(settings),
            data_fingerprint=datasets.fingerprint(listing, keys, unreadable_keys),
            unreadable_keys=unreadable_keys,
            steps=fitting.settle_steps(began),
        )
        run.start(record, settings)
    _write_skipped(run, unreadable)
    classifier = fitting.train(run, record, listing.test)
    record.findings["unreadable_images"] = len(unreadable)
    run.write_record(record)
    _finish(classifier, run, record, listing)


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


def _read_images(
    settings: Settings, run: RunFolder, listing: Listing, keys: datasets.Keys
) -> tuple[datasets.Dataset, dict[str, str]]:
    size, resize = settings.image_size, settings.data.resize
    store = Store(run.scratch / f"{resize}-{size}", (size, size, 3), np.uint8)
    unreadable = {str(path): reason for path, reason in datasets.decode(keys, store, size, resize).items()}
    console.warn_unreadable(unreadable)
    dataset = datasets.assemble(listing, keys, store)
    console.say(
        f"{len(dataset.labeled.rows):,} labelled images in {len(dataset.class_names)} classes, "
        f"and {len(dataset.unlabeled.rows):,} unlabelled."
    )
    return dataset, unreadable


def _write_skipped(run: RunFolder, unreadable: Mapping[str, str]) -> None:
    if unreadable:
        with run.skipped.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
            rows = [(path_as_text(path), as_text(reason)) for path, reason in unreadable.items()]
            csv.writer(file).writerows([("path", "error"), *rows])
        console.say(f"All skipped files are listed in {run.skipped}.")


def _finish(classifier: Any, run: RunFolder, record: Record, listing: Listing) -> None:
    from bdkeras.reports.run_report import write_run_report

    assert record.metadata
    write_export(classifier, record.metadata, run, "onnx", run.onnx_model)
    if listing.test:
        record.findings["test"] = score_images(ModelFile(run.path), listing.test)
        run.write_record(record)
    write_run_report(run, info(run.path))
