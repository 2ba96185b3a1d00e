"""Listing the images of a run that version 0.1.0 began as that version did, so that the run stays the same run."""

import unicodedata
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bdkeras.data.dataset import Keys, fingerprint, is_readable
from bdkeras.data.listing import Listing
from bdkeras.data.sources import list_images
from bdkeras.data.store import key_of_name
from bdkeras.runs.folder import READER, Record, RunFolder
from bdkeras.settings.schema import Settings
from bdscreen.common.console import counted, warn
from bdscreen.common.errors import Error
from bdscreen.images.formats import DICOM_SUFFIXES, IMAGE_SUFFIXES, JPEG_2000_SUFFIXES, format_by_content, suffix_of
from bdscreen.images.rendering import Rendering


def earlier_record(run: RunFolder, overwrite: bool) -> Record | None:
    """Return the folder's record if its run was begun under the earlier rules, and is not about to be replaced."""
    with suppress(Error):
        record = run.read_record()
        if record and record.reader < READER and not (overwrite and record.metadata):
            return record
    return None


def earlier_listing(settings: Settings, run: RunFolder, record: Record) -> Listing:
    """List the images with folders and names as given, and without the files that were then not found."""
    as_given = settings.model_copy(update={"data": settings.data.model_copy(update={"as_given": True})})
    listing = list_images(as_given, run.scratch)
    unreadable = set(record.unreadable_keys)

    def was_found(path: Path) -> bool:
        if suffix_of(path.name) in DICOM_SUFFIXES | JPEG_2000_SUFFIXES:
            return False
        if suffix_of(path.name) not in IMAGE_SUFFIXES and format_by_content(path) in ("DICOM", "JPEG2000"):
            return False
        # A table's spelling of an accent had to be the file's own.
        spellings = {unicodedata.normalize(form, path.name) for form in ("NFC", "NFD")} - {path.name}
        return unreadable.isdisjoint(key_of_name(name).hex() for name in spellings)

    return _only(listing, set(filter(was_found, _files(listing))))


def is_of(record: Record, listing: Listing, keys: Keys) -> bool:
    """Tell whether these are the images that a run began with."""
    return record.data_fingerprint == fingerprint(listing, keys, record.unreadable_keys)


def without_newly_readable(record: Record, listing: Listing, keys: Keys, rendering: Rendering) -> tuple[Listing, Keys]:
    """Leave out the files that a run had to skip and that can be read by now, as its checkpoints do not know them."""
    skipped = set(record.unreadable_keys)
    late = {path for path, key in keys.items() if key.hex() in skipped and is_readable(path, rendering)}
    if late:
        warn(f"left out {counted(len(late), 'file')} that could not be read when the run began.")
    training = replace(_only(listing, set(_files(listing)) - late), test=listing.test, other_test=listing.other_test)
    return training, {path: key for path, key in keys.items() if path not in late}


def _files(listing: Listing) -> list[Path]:
    return [*(path for path, _ in listing.answered + listing.test + listing.other_test), *listing.unlabeled]


def _only(listing: Listing, kept: set[Path]) -> Listing:
    return replace(
        listing,
        labeled=[entry for entry in listing.labeled if entry[0] in kept],
        unlabeled=[path for path in listing.unlabeled if path in kept],
        test=[entry for entry in listing.test if entry[0] in kept],
        other_test=[entry for entry in listing.other_test if entry[0] in kept],
        novel=[path for path in listing.novel if path in kept],
        picked={path: how for path, how in listing.picked.items() if path in kept},
        checked=listing.checked & kept,
    )
