"""The INPUT arguments of one screening: folders, files, globs, URLs and standard input."""

import io
import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from bdscreen import console
from bdscreen.errors import Error, UsageError
from bdscreen.files import StrPath
from bdscreen.images.formats import is_archive
from bdscreen.inputs.globs import WILDCARD, is_glob, split_glob
from bdscreen.inputs.handed import is_in_memory
from bdscreen.inputs.scanning import Scanner, require_existing, require_unpacked
from bdscreen.inputs.stored import require_stored
from bdscreen.storage import is_url

STANDARD_INPUT = "-"
SOURCES_NAMED = 5


def checked_sources(inputs: StrPath | Iterable[StrPath]) -> list[str]:
    """Return the inputs as a list of strings, and refuse one that does not exist, or nothing but archives."""
    is_one = isinstance(inputs, str | os.PathLike) or not isinstance(inputs, Iterable) or _is_an_image(inputs)
    sources = [_as_text(source) for source in ([inputs] if is_one else inputs)]  # type: ignore[union-attr]
    for source in sources:
        if is_url(source):
            require_stored(source)
        elif source != STANDARD_INPUT and not is_glob(source):
            require_existing([Path(source)])
    if all(is_archive(source) and Path(source).is_file() for source in sources):
        require_unpacked(map(Path, sources))
    return sources


def _is_an_image(inputs: object) -> bool:
    return is_in_memory(inputs) and not isinstance(inputs, io.TextIOBase)  # An open list of paths is iterated.


def _as_text(source: object) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    raise UsageError(
        f"predict takes folders, files, globs and URLs, and not a value of type {type(source).__name__}. "
        "For images in memory, call bdscreen.Predictor(model).predict(images)."
    )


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
        elif is_url(source):
            if len(sources) > 1 and WILDCARD.search(source) and next(Scanner().stored(source), None) is None:
                console.warn(f"no image matches {source}.")
            yield from scanner.stored(source)
        elif is_glob(source):
            if len(sources) > 1 and next(Scanner().matching(source), None) is None:
                console.warn(f"no image matches {source}.")
            yield from scanner.matching(source)
        else:
            yield from scanner.at(source)
