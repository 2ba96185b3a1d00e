"""One run from its settings to its files: what is new, what resumes, and what is left alone.

Keras takes seconds to load, so it is imported only once the input has passed its checks.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

from bdkeras.data import dataset as datasets
from bdkeras.data.cache import using_cache
from bdkeras.data.dataset import Keys
from bdkeras.data.grouping import groups_by_key
from bdkeras.data.groups import numbered
from bdkeras.data.listing import Listing
from bdkeras.data.seen import Seen
from bdkeras.data.sources import list_images
from bdkeras.devices.cluster import current_cluster, worker_count
from bdkeras.methods import METHODS
from bdkeras.methods.open_set.bdmatch import BDMatch
from bdkeras.pipeline.mending import complete, files_to_restore
from bdkeras.pipeline.rendering import with_settled_rendering
from bdkeras.pipeline.resuming import as_it_began, record_to_continue, without_newly_readable
from bdkeras.pipeline.validation import (
    require_same_validation,
    unseen_validation,
    validation_fingerprint,
    validation_images,
)
from bdkeras.runs.findings import Findings
from bdkeras.runs.folder import Record, RunFolder, read_keys, request_of
from bdkeras.runs.kept_work import was_edited
from bdkeras.runs.labels_used import read_labels_used
from bdkeras.runtime import keras_defaults
from bdkeras.settings.schema import Settings
from bdscreen.common import console
from bdscreen.common.content import key_of
from bdscreen.common.errors import UsageError
from bdscreen.model.metadata import Lineage
from bdscreen.model.sessions import Device, require_known_device
from bdscreen.model.thresholds import require_catchable

if TYPE_CHECKING:
    from bdkeras.devices.base import Devices
    from bdkeras.pipeline.steps import Inputs, Trained

FILES_QUICK_TO_CHECK = 5000


def fit_run(
    settings: Settings,
    run: RunFolder,
    overwrite: bool,
    began: float,
    keep_model: bool = True,
    needs_test: bool = False,
    device: Device = "auto",
    lineage: Lineage | None = None,
) -> Findings:
    """Begin, resume or complete the run that the settings describe, and return its findings.

    Args:
        settings: The run's checked settings.
        run: Its folder.
        overwrite: Replace a finished run, or one with other settings or images.
        began: When the command started, on the `monotonic` clock. A time limit counts from then.
        keep_model: Without it, stop after scoring the test images.
        needs_test: Refuse to train without test images, as a benchmark does.
        device: Work on the GPUs, on the CPU, or on the GPUs if there are any.
        lineage: What the model notes of those that it updates.
    """
    require_known_device(device)
    _require_possible(settings, run)
    is_chief = current_cluster().is_chief
    # The devices are named before anything slow, but after the checks that take less time than loading Keras.
    devices = cache(partial(_choose_devices, settings, device))
    if device == "gpu" or settings.data.tfds:
        devices()
    if not is_chief:
        _assist_chief(settings, devices(), began)
        return Findings()
    with run.claimed(), _using_cache(settings):
        if not run.record_file.exists():
            settings.check_encoder()
        listing = list_images(settings, run.scratch)
        if len(listing.labeled) + len(listing.unlabeled) > FILES_QUICK_TO_CHECK:
            devices()
        if needs_test:
            _require_benchmark_images(settings, listing)
        findings = _fit_as_chief(settings, run, listing, devices, overwrite, began, keep_model, lineage)
        run.remove_scratch()
    return findings


def _fit_as_chief(
    settings: Settings,
    run: RunFolder,
    listing: Listing,
    chosen_devices: Callable[[], "Devices"],
    overwrite: bool,
    began: float,
    keep_model: bool,
    lineage: Lineage | None,
) -> Findings:
    listing, keys = _identify(settings, listing)
    record = record_to_continue(settings, run, listing, keys, overwrite)
    _require_workers_agree(settings, listing, keys)
    settings = as_it_began(with_settled_rendering(settings, listing, keys, record), record)
    if record and current_cluster().size == 1:  # Other workers have no record to go by.
        listing, keys = without_newly_readable(record, listing, keys, settings.data.rendering)
    finished = record if record and record.metadata else None
    damaged = files_to_restore(run, finished, settings) if finished else []
    has_nothing_to_train = current_cluster().any_worker(bool(finished and not damaged))
    if finished:
        require_same_validation(settings, run, finished, listing, keys)
        _warn_of_other_groups(run, listing, keys)
    else:
        _require_no_label_lost(settings, run)
    if has_nothing_to_train:
        assert finished
        complete(run, finished, settings, keys)
        return finished.findings

    settings.check_classes(listing.class_names)
    datasets.check_labels(listing, keys, settings.data.rendering)
    seen, given = Seen.of(listing, keys, settings.data.rendering), validation_images(settings, listing, keys)
    validation = unseen_validation(settings, given, seen)
    trained_on, held_back = _with_examples_held_back(settings, listing, keys)
    devices = chosen_devices()
    train = _mode(settings, record)
    with _working_on(devices):
        from bdkeras.pipeline.finish import finish, restore
        from bdkeras.pipeline.steps import Inputs

        inputs = Inputs(
            settings,
            run,
            trained_on,
            keys,
            seen,
            validation,
            devices,
            began,
            record,
            held_back,
            validation_fingerprint(given),
        )
        if not finished:
            return finish(inputs, train(inputs), keep_model, lineage)
        restore(inputs, train(inputs), damaged)
    complete(run, finished, settings, keys, restored=True)
    return finished.findings


def _assist_chief(settings: Settings, devices: "Devices", began: float) -> None:
    """Take this worker's share of each training step, and leave nothing behind."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, _using_cache(settings):
        run = RunFolder(folder)
        listing, keys = _identify(settings, list_images(settings, run.scratch))
        _require_workers_agree(settings, listing, keys)
        settings = as_it_began(with_settled_rendering(settings, listing, keys, None), None)
        chief_has_finished = current_cluster().any_worker(False)
        if not chief_has_finished:
            seen = Seen.of(listing, keys, settings.data.rendering)
            listing, _ = _with_examples_held_back(settings, listing, keys)
            with _working_on(devices):
                from bdkeras.pipeline.steps import Inputs

                inputs = Inputs(
                    settings, run, listing, keys, seen, validation=[], devices=devices, began=began, record=None
                )
                _mode(settings, None)(inputs)


def _using_cache(settings: Settings) -> AbstractContextManager[None]:
    return using_cache() if settings.pretrained else nullcontext()


def _mode(settings: Settings, record: Record | None) -> Callable[["Inputs"], "Trained"]:
    """Return the function that trains as the settings ask. The default is `train_frozen`."""
    if not settings.pretrained:
        from bdkeras.pipeline.scratch import train_from_scratch

        return train_from_scratch
    from bdkeras.pipeline.finetune import train_finetuned
    from bdkeras.pipeline.frozen import train_frozen

    weights = settings.pretrained_weights(is_resumed=current_cluster().any_worker(record is not None))
    if settings.student.enabled:
        from bdkeras.pipeline.teaching import train_taught

        return partial(train_taught, weights=weights)
    return partial(train_finetuned if settings.finetune.enabled else train_frozen, weights=weights)


def _choose_devices(settings: Settings, device: Device) -> "Devices":
    with keras_defaults():
        from bdkeras.devices.choosing import choose_devices

        return choose_devices(settings.train, device)


@contextmanager
def _working_on(devices: "Devices") -> Iterator[None]:
    with keras_defaults(), devices.scope(), devices.failures_explained():
        yield


def _identify(settings: Settings, listing: Listing) -> tuple[Listing, Keys]:
    """Hash the training files, and leave out a split's contradictions and what `data.pool_keys` does not list."""
    keys = datasets.identify(listing)
    if settings.data.split:  # The user chose neither these labels nor these images, and cannot mend them.
        listing = datasets.without_contradictions(listing, keys)
    if settings.data.pool_keys is None:
        return listing, keys
    listed = read_keys(settings.data.pool_keys)
    pool = [path for path in listing.unlabeled if keys[path] in listed]
    console.say(f"Using the {len(pool):,} of {len(listing.unlabeled):,} pool images that data.pool_keys lists.")
    kept = {*pool, *(path for path, _ in listing.answered)}
    return replace(listing, unlabeled=pool), {path: key for path, key in keys.items() if path in kept}


def _with_examples_held_back(settings: Settings, listing: Listing, keys: Keys) -> tuple[Listing, list[Path]]:
    """Return the listing to train on, and the examples of "none of these" that are kept from it.

    Cross-validation holds each out in turn. A run without it keeps half the groups, to say what it catches.
    """
    examples = [path for _, path in sorted({keys[path]: path for path in listing.novel}.items())]
    cross_validated = settings.pretrained and settings.novelty.folds
    groups = numbered(map(listing.groups.get, examples))
    held_back = [] if cross_validated else list(compress(examples, groups % 2))
    if settings.novelty.catch_novel:
        require_catchable(settings.novelty.catch_novel, len(examples if cross_validated else held_back))
    if examples and not issubclass(METHODS[settings.method], BDMatch):
        console.warn(f"only bdmatch trains on novel examples as negatives for every class; {settings.method} does not.")
    kept_out = {keys[path] for path in held_back}
    return replace(listing, novel=[path for path in listing.novel if keys[path] not in kept_out]), held_back


def _require_possible(settings: Settings, run: RunFolder) -> None:
    for source in (*settings.data.labeled, *filter(None, [settings.data.folder])):
        if run.path.resolve().is_relative_to(source.resolve()) and not (source / "train").is_dir():
            raise UsageError(f"The run folder cannot be inside {source}, where it would be taken for a class.")
    if worker_count() > 1 and settings.time_limit:
        raise UsageError("Several workers cannot plan by the clock. Give --steps in place of a time limit.")


def _require_no_label_lost(settings: Settings, run: RunFolder) -> None:
    """Refuse to train in a folder whose label files have been edited, as the run would write over them."""
    tables = {run.groups: run.group_record, run.labels_used: run.label_record}
    if run.labels_used.resolve() in {source.resolve() for source in settings.data.labeled}:
        del tables[run.labels_used]  # Its labels go into the new one.
    for table, record in tables.items():
        if was_edited(table, record):
            raise UsageError(f"This run would write over the labels in {table}. Move that, or choose another --out.")


def _require_benchmark_images(settings: Settings, listing: Listing) -> None:
    if not listing.test:
        raise UsageError("A benchmark needs test images: a test/ folder in --data, or data.test.")
    split = settings.data.split
    if split and split.pool_per_class == 0 and not listing.unlabeled:
        raise UsageError("This case takes its pool from the data set's own unlabelled part, and there is none.")


def _require_workers_agree(settings: Settings, listing: Listing, keys: Keys) -> None:
    if (cluster := current_cluster()).size > 1:
        groups = numbered(map(groups_by_key(listing, keys).get, sorted(set(keys.values())))).tolist()
        images = [datasets.fingerprint(listing, keys, []), key_of(repr(groups).encode()).hex()]
        cluster.require_same([request_of(settings), *images], "settings or images")


def _warn_of_other_groups(run: RunFolder, listing: Listing, keys: Keys) -> None:
    groups = groups_by_key(listing, keys)
    if any(entry.label.group != groups.get(entry.key) for entry in read_labels_used(run)):
        console.warn(f"{run.path} was trained with other groups of images. To use these, add --overwrite.")
