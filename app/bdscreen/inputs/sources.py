"""The INPUT arguments of one screening: folders, files, globs and standard input."""

import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from bdscreen import console
from bdscreen.errors import Error
from bdscreen.files import StrPath
from bdscreen.images.formats import is_archive
from bdscreen.inputs.scanning import Scanner, is_glob, require_existing, require_unpacked, split_glob

STANDARD_INPUT = "-"
SOURCES_NAMED = 5


def checked_sources(inputs: StrPath | Iterable[StrPath]) -> list[str]:
    """Return the inputs as a list of strings, and refuse one that does not exist, or nothing but archives."""
    given = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    sources = [os.fspath(source) for source in given]
    require_existing(Path(source) for source in sources if source != STANDARD_INPUT and not is_glob(source))
    if all(is_archive(source) and Path(source).is_file() for source in sources):
        require_unpacked(map(Path, sources))
    return sources


def root_of(source: str) -> Path | None:
    """Return the path that all of a source's images lie under, or None for standard input."""
    if source == STANDARD_INPUT:
        return None
    return split_glob(source)[0] if is_glob(source) else Path(source)


def images_in(sources: list[str], scanner: Scanner, may_be_empty: bool) -> Iterator[str]:
    """Return the sources' images, found as they are asked for.

    Unless `may_be_empty`, the first is sought at once, so that a wrong folder is refused before any file is replaced.
    """
    images = _scanned(sources, scanner)
    if may_be_empty:
        return images
    if (first := next(images, None)) is None:
        named = ", ".join(sources[:SOURCES_NAMED]) or "the inputs"
        raise Error(f"Found no images in {named}. {scanner.passed_over()}".rstrip())
    return chain([first], images)


def _scanned(sources: list[str], scanner: Scanner) -> Iterator[str]:
    for source in sources:
        if source == STANDARD_INPUT:
            yield from scanner.listed(sys.stdin.buffer)
        elif is_glob(source):
            if len(sources) > 1 and next(Scanner().matching(source), None) is None:
                console.warn(f"no image matches {source}.")
            yield from scanner.matching(source)
        else:
            yield from scanner.at(source)
