"""Finding the image files that the inputs stand for, in a stable order and in little memory."""

import codecs
import heapq
import io
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePath
from typing import BinaryIO

from bdscreen.console import counted, warn
from bdscreen.errors import UsageError
from bdscreen.files import StrPath, path_hash
from bdscreen.images.formats import holds_clutter, is_archive, is_clutter, is_image_file, suffix_of
from bdscreen.inputs.globs import EVERYTHING, Pattern, after, split_glob
from bdscreen.inputs.path_set import FileSet, PathSet
from bdscreen.inputs.stored import stored_images
from bdscreen.parallel import batched
from bdscreen.storage import is_url

NAMES_SORTED_AT_ONCE = 8192
SUFFIXES_COUNTED = 20
OTHER_FILES_NAMED = 3


def as_paths(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    """Return one path, or several, as a list."""
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]


def require_existing(paths: Iterable[Path]) -> None:
    """Raise a UsageError that names the first path which does not exist."""
    for path in paths:
        if not path.exists():
            raise UsageError(f"{path} does not exist.")


def require_unpacked(sources: Iterable[Path]) -> None:
    """Raise a UsageError for a source that is an archive."""
    for source in sources:
        if source.is_file() and is_archive(source):
            raise UsageError(f"{source} is an archive. Unpack it, and give the folder.")


def shard_filter(shard: str | None) -> Callable[[str], bool]:
    """Return a test of whether a path belongs to a shard such as "2/8". Shard 8/8 is also shard 0/8.

    It goes by the path alone, so that a file keeps its shard as the folder grows.
    """
    if shard is None:
        return lambda path: True
    match = re.fullmatch(r"(\d+)/([1-9]\d*)", shard.strip())
    if not match or int(match[1]) > int(match[2]):
        raise UsageError(f"--shard should look like 2/8, the second of eight parts, and not '{shard}'.")
    index, count = int(match[1]), int(match[2])
    return lambda path: path_hash(path) % count == index % count


def find_images(paths: Iterable[Path]) -> Iterator[Path]:
    """Yield the images under each folder, and each file as it is. What is reached twice is yielded once."""
    scanner = Scanner()
    return (Path(image) for path in paths for image in scanner.at(str(path)))


def listed_paths(stream: BinaryIO) -> Iterator[str]:
    """Yield the paths of a list as they arrive. They end in a newline, or in NUL as `find -print0` writes them."""
    # Unbuffered: a thread that waits inside a buffered reader keeps Python from exiting.
    source = getattr(stream, "raw", stream)
    rest = b""
    separator = None
    while chunk := source.read(io.DEFAULT_BUFFER_SIZE):
        rest += chunk
        if separator is None and (b"\0" in rest or b"\n" in rest):
            separator = b"\0" if b"\0" in rest else b"\n"
            rest = rest.removeprefix(codecs.BOM_UTF8)
        if separator:
            *lines, rest = rest.split(separator)
            stripped = (line.removesuffix(b"\r") if separator == b"\n" else line for line in lines)
            yield from (os.fsdecode(line) for line in stripped if line.strip())
    if rest.strip():
        yield os.fsdecode(rest)


class OtherFiles(Counter[str]):
    """Counts the files that are no images by their suffix, and keeps the paths of the first `named_at_most`."""

    def __init__(self, named_at_most: int | None = OTHER_FILES_NAMED) -> None:
        super().__init__()
        self.paths: list[str] = []
        self._named_at_most = named_at_most
        self._archive: str | None = None

    def add(self, path: str) -> None:
        """Count a file."""
        suffix = suffix_of(path)
        self[suffix if suffix in self or len(self) < SUFFIXES_COUNTED else ""] += 1
        if len(self.paths) != self._named_at_most:
            self.paths.append(path)
        if not self._archive and is_archive(path):
            self._archive = path

    def sentence(self) -> str:
        """Return a sentence that counts the files and names a few, or "" if there are none."""
        if not self:
            return ""
        kinds = ", ".join(f"{count:,} {suffix or 'other'}" for suffix, count in self.most_common(5))
        named = ", ".join(self.paths[:OTHER_FILES_NAMED]) + (" and others" if self.total() > OTHER_FILES_NAMED else "")
        advice = f" {self._archive} is an archive: unpack it to use its images." if self._archive else ""
        return f"Passed over {counted(self.total(), 'file')} in no supported image format ({kinds}): {named}.{advice}"


class Scanner:
    """Finds image files in folders, globs and lists, and counts the `other_files`.

    It yields no file twice, nor any that was added to `seen` beforehand. `excluded` folders are not entered.
    """

    def __init__(self, excluded: Iterable[Path] = (), other_files: OtherFiles | None = None) -> None:
        self.seen = FileSet()
        self.other_files = OtherFiles() if other_files is None else other_files
        self._excluded = {os.path.realpath(folder) for folder in excluded}
        self._visited = PathSet()

    def at(self, path: str) -> Iterator[str]:
        """Yield the images under a folder, or a file itself whatever it holds."""
        if is_url(path) and path.endswith("/"):
            yield from self.stored(path)
        elif os.path.isdir(path):  # noqa: PTH112
            yield from self._walk(str(PurePath(path)), EVERYTHING)
        elif self.seen.add(path):
            yield path

    def matching(self, glob: str) -> Iterator[str]:
        """Yield the images that match a glob, or lie in a folder that does. `**` stands for any depth of folders."""
        root, pattern = split_glob(glob)
        if root.is_dir():
            yield from self._walk(str(root), frozenset({pattern}))

    def stored(self, url: str) -> Iterator[str]:
        """Yield the images that a URL stands for, as `at` and `matching` do on disk."""
        return stored_images(url, self.seen.add, self.other_files.add)

    def listed(self, stream: BinaryIO) -> Iterator[str]:
        """Yield the images that a list of paths names, as the list arrives."""
        for path in listed_paths(stream):
            if not holds_clutter(path) and not self._is_excluded(os.path.dirname(path)):  # noqa: PTH120
                yield from self.at(path)

    def passed_over(self) -> str:
        """Return a sentence that counts the files that were not images, or "" if there were none."""
        return self.other_files.sentence()

    def _is_excluded(self, folder: str) -> bool:
        return any(PurePath(os.path.realpath(folder)).is_relative_to(excluded) for excluded in self._excluded)

    def _walk(self, folder: str, patterns: frozenset[Pattern]) -> Iterator[str]:
        real = os.path.realpath(folder)
        if real in self._excluded or not self._visited.add(f"{real}\0{sorted(patterns)}"):
            return
        prefix = "" if folder == os.curdir else os.path.join(folder, "")  # noqa: PTH118
        for entry in _sorted_entries(folder):
            name = entry.removesuffix("/")
            path = prefix + name
            remaining = after(patterns, name)
            if entry.endswith("/"):
                # A link to a folder above would loop, and would bring in that folder's other children.
                if remaining and not Path(real).is_relative_to(os.path.realpath(path)):
                    yield from self._walk(path, remaining)
            elif () in remaining and self.seen.add(path):
                if is_image_file(path):
                    yield path
                else:
                    self.other_files.add(path)


def _sorted_entries(folder: str) -> Iterator[str]:
    """Return a folder's names in order, with "/" after each subfolder's.

    They are held as a few long strings of sorted names, since a list would take five times the memory.
    """
    try:
        with os.scandir(folder) as listing:
            entries = (entry for entry in listing if not is_clutter(entry.name))
            names = (f"{entry.name}/" if _is_folder(entry) else entry.name for entry in entries)
            runs = ["\0".join(sorted(run)) for run in batched(names, NAMES_SORTED_AT_ONCE)]
    except OSError as error:
        warn(f"cannot list {folder}: {error.strerror}.")
        runs = []
    return heapq.merge(*map(_names_in, runs))


def _names_in(run: str) -> Iterator[str]:
    return (match[0] for match in re.finditer("[^\0]+", run))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that points at itself must not hide the files beside it.
        return False
