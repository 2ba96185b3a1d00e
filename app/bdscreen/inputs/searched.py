"""Where a search for images has looked, so that a file which it did not find is known to be gone."""

import os
from collections.abc import Iterator
from functools import reduce
from urllib.parse import unquote

from bdscreen.common.urls import is_on_the_web, is_url, on_disk, public, split_query
from bdscreen.inputs.globs import Pattern, after
from bdscreen.inputs.left_out import LeftOut
from bdscreen.inputs.path_set import Identities


class Searched:
    """The folders at which searches began, each with the patterns that it followed from there."""

    def __init__(self, left_out: LeftOut) -> None:
        self._patterns: dict[str, frozenset[Pattern]] = {}
        self._left_out = left_out
        self._identity = Identities()

    def add(self, root: str, patterns: frozenset[Pattern]) -> None:
        """Note a search of a folder, on disk or at a URL."""
        for name in {_whole_name(root), *([] if is_url(root) else [os.path.realpath(root)])}:
            self._patterns[name] = self._patterns.get(name, frozenset()) | patterns

    def covers(self, path: str) -> bool:
        """Tell whether a search would have come upon a file at this path. Of an unlisted folder, nothing is known."""
        unlisted = set(map(_whole_name, self._left_out.unlisted))
        # As it is written, for a link to a folder; and by its real folder, for another way to write it.
        ways = [list(_splits(name)) for name in {_whole_name(path), _whole_name(self._identity(path))}]
        if any(folder in unlisted for splits in ways for folder, _ in splits):
            return False
        return any(
            () in reduce(after, names, self._patterns[folder])
            for splits in ways
            for folder, names in splits
            if folder in self._patterns
        )


def _whole_name(path: str) -> str:
    if not is_url(path := on_disk(path)):
        return os.path.abspath(path)  # noqa: PTH100
    place = split_query(public(path))[0].removesuffix("/")
    return unquote(place) if is_on_the_web(place) else place


def _splits(path: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each folder above a file, with the names that lead from there to the file."""
    separator = "/" if is_url(path) else os.sep
    parts = path.split(separator)
    for depth in range(1, len(parts)):
        yield separator.join(parts[:depth]) or separator, parts[depth:]
