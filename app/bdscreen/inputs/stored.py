"""Finding the images under a URL, by the rules and in the order that hold for a folder on disk."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from bdscreen import storage
from bdscreen.console import warn
from bdscreen.errors import UsageError
from bdscreen.files import StrPath
from bdscreen.images.fetching import DOWNLOADS_AT_ONCE
from bdscreen.images.formats import SIGNATURE_BYTES, format_of, is_clutter, is_image_file
from bdscreen.inputs.globs import EVERYTHING, WILDCARD, Pattern, after
from bdscreen.parallel import map_ahead


def require_stored(url: str) -> None:
    """Raise an Error unless the store answers, and has what a URL names, or the folder where its glob starts."""
    if re.search(r"::\w+://", url):
        raise UsageError(f"{url} is a chain of URLs, and predict takes only plain ones.")
    if not url.partition("://")[2].strip("/") or "*" in url.split("/")[2]:
        raise UsageError(f"{url} should start with the whole name of a bucket or a host.")
    if not storage.details(url) and not storage.details(_split(url)[0]):
        raise UsageError(f"{url} does not exist.")


def stored_images(url: str, is_new: Callable[[str], bool], pass_over: Callable[[str], None]) -> Iterator[str]:
    """Yield the images under a folder or a glob, or an object itself whatever it holds.

    Only files that `is_new` accepts count, and those that are no images go to `pass_over`.
    """
    found = None if url.endswith("/") else storage.details(url)
    if found and found["type"] != "directory":
        yield from filter(is_new, [url])
        return
    folder, pattern = (url, ()) if found else _split(url)
    files = filter(is_new, _walk(folder.removesuffix("/"), frozenset({pattern}) if pattern else EVERYTHING))
    judged = map_ahead(lambda file: (file, is_image_file(file, _format_by_content)), files, threads=DOWNLOADS_AT_ONCE)
    for file, is_image in judged:
        if is_image:
            yield file
        else:
            pass_over(file)


def _split(url: str) -> tuple[str, Pattern]:
    """Split a URL into the folder before its first wildcard, and the pattern from there on, which may be empty."""
    parts = url.removesuffix("/").split("/")
    # As on disk, a name that exists stands for itself, whatever characters it holds.
    wild = (index for index in range(3, len(parts)) if WILDCARD.search(parts[index]))
    fixed = next((index for index in wild if not storage.details("/".join(parts[: index + 1]))), len(parts))
    return "/".join(parts[:fixed]), tuple(parts[fixed:])


def _walk(folder: str, patterns: frozenset[Pattern]) -> Iterator[str]:
    try:
        entries = storage.names_in(folder)
    except FileNotFoundError:  # In a store, a folder goes with its last object.
        return
    for entry in entries:
        name = entry.removesuffix("/")
        if not name:
            warn(f"cannot list {folder}//, as a folder needs a name. Give its objects' URLs on standard input.")
        elif not is_clutter(name) and (remaining := after(patterns, name)):
            if entry.endswith("/"):
                yield from _walk(f"{folder}/{name}", remaining)
            elif () in remaining:
                yield f"{folder}/{name}"


def _format_by_content(path: StrPath) -> str | None:
    """Return the image format that an object's first bytes show, or None."""
    url = str(path)
    with suppress(OSError):
        return format_of(storage.read(url, 0 if storage.size_of(url) == 0 else SIGNATURE_BYTES), url)
    return None
