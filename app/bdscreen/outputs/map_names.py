"""Where in the folder of `--maps` an image's map lies: at the image's own path, made safe, with .png added."""

import hashlib
import os
import re
from pathlib import PurePath

from bdscreen.common.files import portable
from bdscreen.common.urls import is_url
from bdscreen.outputs.sorted_folder import shortened

SUFFIX = ".png"
# What stands for the start of an absolute path, and for "..". A URL's scheme gets the same mark.
ROOT, UP = "@root", "@up"
# What some file system refuses, what would hide a name, and what would pass for one of those marks.
UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^[. @]|[. ]$')


def map_name(path: str) -> PurePath:
    """Return the relative path of the map for a row's `path`. It depends on nothing else, so shards agree on it."""
    if is_url(path):
        scheme, _, rest = path.partition("://")
        start, parts = [f"@{_safe(scheme)}"], rest.removeprefix("/").split("/")
    else:
        file = PurePath(path)
        start = [ROOT] if file.anchor else []
        parts = [*filter(None, [file.drive]), *file.parts[len(start) :]]
    *folders, name = parts
    return PurePath(*start, *map(_safe_folder, folders), _safe(name) + SUFFIX)


def _safe_folder(name: str) -> str:
    if name == os.pardir:
        return UP
    # A folder "a.jpg.png" would be in the way of the map of "a.jpg".
    return _marked(name) if name.lower().endswith(SUFFIX) else _safe(name)


def _safe(name: str) -> str:
    return name if name and shortened(name) == name and not UNSAFE.search(name) else _marked(name)


def _marked(name: str) -> str:
    """Return a name that any file system takes, with a hash that keeps it distinct."""
    digest = hashlib.sha256(portable(name).encode("utf-8", "surrogateescape")).hexdigest()[:12]
    return f"{shortened(UNSAFE.sub('_', name))}-{digest}"
