"""Telling whether a file has changed without reading it."""

import hashlib
import os
from datetime import datetime
from typing import Any, NamedTuple

from bdscreen.common import storage
from bdscreen.common.urls import ListedUrl, is_url, on_disk

# What the stores call a checksum, or else a time. The first that an object has is used.
MARKS = ("ETag", "etag", "md5Hash", "generation", "Content-MD5", "Last-Modified", "LastModified", "mtime", "created")


class Stamp(NamedTuple):
    """A number that changes whenever a file does, and the time of its last change in seconds, if that is known."""

    number: int
    changed: float | None


class StampedUrl(ListedUrl):
    """The URL of an object whose stamp came with its folder's listing, and so needs no request."""

    stamp: Stamp | None


def stamp_of(path: str) -> Stamp | None:
    """Return the stamp of a file or an object, or None if it is missing or its store gives nothing to go by."""
    if isinstance(path, StampedUrl):
        return path.stamp
    if is_url(path) and is_url(path := on_disk(path)):
        return stamp_in(storage.visible(path) or {})
    try:
        status = os.stat(path)  # noqa: PTH116 (it runs for every file)
    except (OSError, ValueError):
        return None
    # `cp -p` and cameras with a wrong clock keep the modification time. No program can set the other one.
    number = number_of(f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")
    return Stamp(number, status.st_ctime if os.name == "posix" else max(status.st_mtime, status.st_ctime))


def stamp_in(details: dict[str, Any]) -> Stamp | None:
    """Return the stamp of an object with these `storage.details`."""
    marks = [details[name] for name in MARKS if details.get(name)]
    changed = next((mark.timestamp() for mark in marks if isinstance(mark, datetime)), None)
    return Stamp(number_of(f"{details.get('size')} {marks[0]}"), changed) if marks else None


def number_of(text: str) -> int:
    """Return a hash of 64 bits that is the same in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).digest())
