"""Finding the image files under a path, in a stable order."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from bdscreen.console import warn
from bdscreen.errors import UsageError
from bdscreen.files import StrPath

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".tif", ".tiff", ".webp", ".gif", ".bmp"}
    | {".avif", ".avifs", ".heic", ".heif", ".ppm", ".pgm", ".pbm"}
)


def is_clutter(name: str) -> bool:
    """Whether this is something that operating systems and notebooks leave among people's files."""
    return name.startswith(".") or name == "__MACOSX"


def is_image_name(name: str) -> bool:
    return not is_clutter(name) and Path(name).suffix.lower() in IMAGE_SUFFIXES


def as_paths(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]


def require_existing(paths: Iterable[Path]) -> None:
    for path in paths:
        if not path.exists():
            raise UsageError(f"{path} does not exist.")


def find_images(paths: Iterable[Path]) -> Iterator[Path]:
    """Yield the images under each folder, and each file as it is. What is reached twice is yielded once."""
    visited: set[Path] = set()
    named: set[Path] = set()
    for path in paths:
        if path.is_dir():
            yield from (image for image in _walk(path, visited) if not named or _place(image) not in named)
        elif (place := _place(path)) not in named and not (place.parent in visited and is_image_name(path.name)):
            named.add(place)
            yield path


def _place(file: Path) -> Path:
    return file.parent.resolve() / file.name


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in visited:
        return
    visited.add(real)
    try:
        with os.scandir(folder) as listing:
            entries = sorted((entry.name, _is_folder(entry)) for entry in listing if not is_clutter(entry.name))
    except OSError as error:
        warn(f"cannot list {folder}: {error.strerror}.")
        return
    for name, is_folder in entries:
        if is_folder:
            yield from _walk(folder / name, visited)
        elif is_image_name(name):
            yield folder / name


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that points at itself must not hide the files beside it.
        return False
