"""Whether a folder's run is the one that `fit` was asked for, and the images with which it then goes on."""

import json
from dataclasses import replace

from bdkeras.backbones import absolute_name
from bdkeras.config.migrations import first_change, without_later_defaults
from bdkeras.data.dataset import Keys, fingerprint, is_readable
from bdkeras.data.listing import Listing
from bdkeras.devices.cluster import current_cluster
from bdkeras.reports.text import command
from bdkeras.runs.folder import Record, RunFolder, request_of
from bdkeras.settings.schema import Settings
from bdscreen.common.console import counted, warn
from bdscreen.common.errors import Error
from bdscreen.images.rendering import Rendering

OVERWRITE_ADVICE = "Choose another --out, or pass --overwrite to replace it."


def record_to_continue(
    settings: Settings, run: RunFolder, listing: Listing, keys: Keys, overwrite: bool
) -> Record | None:
    """Return the folder's record if it is of this same run, or None to begin a new one."""
    try:
        if record := run.read_record():
            _require_same_request(settings, run, record)
            _require_same_images(run, record, listing, keys)
            _require_pool_known(settings, run, record)
    except Error:
        if overwrite:
            return None
        raise
    # An unfinished run resumes even with --overwrite: "the same command again" must never cost its checkpoints.
    return None if overwrite and record and record.metadata else record


def as_it_began(settings: Settings, record: Record | None) -> Settings:
    """Return the settings with which a stored run goes on. Other workers have no record, and follow the chief's."""
    keys = list(record.request if record else request_of(settings))
    return without_later_defaults(settings, json.loads(current_cluster().from_chief(json.dumps(keys).encode())))


def without_newly_readable(record: Record, listing: Listing, keys: Keys, rendering: Rendering) -> tuple[Listing, Keys]:
    """Leave out the files that a run had to skip and that can be read by now, as its checkpoints do not know them."""
    skipped = set(record.unreadable_keys)
    late = {path for path, key in keys.items() if key.hex() in skipped and is_readable(path, rendering)}
    if late:
        warn(f"left out {counted(len(late), 'file')} that could not be read when the run began.")
    listing = replace(
        listing,
        labeled=[entry for entry in listing.labeled if entry[0] not in late],
        unlabeled=[path for path in listing.unlabeled if path not in late],
        novel=[path for path in listing.novel if path not in late],
        picked={path: how for path, how in listing.picked.items() if path not in late},
        checked=listing.checked - late,
    )
    return listing, {path: key for path, key in keys.items() if path not in late}


def _require_same_request(settings: Settings, run: RunFolder, record: Record) -> None:
    """Raise an Error that names the first setting in which the folder's run differs."""
    stored = dict(record.request)
    # The run's own config.yaml spells out the paths of its weights, and the steps that it had by default.
    for key, name in {"backbone": settings.backbone, "student.network": settings.student.network}.items():
        if absolute_name(str(stored.get(key))) == absolute_name(name):
            stored[key] = name
    if settings.steps == record.steps and not stored.get("steps") and not stored.get("time_limit"):
        stored["steps"] = settings.steps
    if change := first_change(stored, request_of(without_later_defaults(settings, stored))):
        way_on = "To go on with it, give the settings that it began with"
        if not stored.get("time_limit"):  # config.yaml has steps in its place, which is another request.
            way_on += f", as `{command('fit', run.config, '--out', run.path)}` does"
        raise Error(f"{run.path} holds a run with other settings ({change}). {OVERWRITE_ADVICE} {way_on}.")


def _require_same_images(run: RunFolder, record: Record, listing: Listing, keys: Keys) -> None:
    if record.data_fingerprint == fingerprint(listing, keys, record.unreadable_keys):
        return
    problem = f"{run.path} holds a run on other images or labels. {OVERWRITE_ADVICE}"
    if record.metadata:
        raise Error(problem)
    raise Error(
        f"{problem}\nTo resume it, give the images that it began with. `--set data.pool_keys={run.image_keys}` leaves "
        "out what has joined the pool since. Add --as-given if it took masks, split folders and spellings as they are."
    )


def _require_pool_known(settings: Settings, run: RunFolder, record: Record) -> None:
    """Refuse to resume a run that has lost the list of the pool images with which it began."""
    needs_list = record.metadata is None and settings.pretrained and record.clock_chose_pool
    if needs_list and run.image_keys.exists() and not run.has_image_keys():
        raise Error(
            f"{run.image_keys} is damaged, and alone knew which pool images fitted the time. {OVERWRITE_ADVICE}"
        )
