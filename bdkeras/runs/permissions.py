"""Carrying a run's permissions over `fit --overwrite`, which removes files long before it writes them again."""

import json
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from bdscreen.common.files import write_text

NOTE = ".permissions"


def set_permissions_aside(folder: Path, names: Iterable[str]) -> None:
    """Note the modes of those of these files that exist. The note is a file, so that it outlasts a stopped run."""
    files = (folder / name for name in names)
    if modes := _noted(folder) | {file.name: stat.S_IMODE(file.stat().st_mode) for file in files if file.is_file()}:
        write_text(folder / NOTE, json.dumps(modes))


def restore_permissions(folder: Path, is_finished: bool) -> None:
    """Give the files that are there again their noted modes, and drop the note if no more will come."""
    for name, mode in _noted(folder).items():
        with suppress(OSError):
            (folder / Path(name).name).chmod(mode)
    if is_finished:
        (folder / NOTE).unlink(missing_ok=True)


def _noted(folder: Path) -> dict[str, int]:
    with suppress(OSError, ValueError):
        return dict(json.loads((folder / NOTE).read_bytes()))
    return {}
