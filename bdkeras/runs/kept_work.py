"""Results of slow steps, kept on disk so that a stopped run does not repeat them."""

from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from bdscreen.files import replacing


def keep(file: Path, arrays: dict[str, np.ndarray]) -> None:
    """Write the arrays, atomically."""
    with replacing(file) as temporary:
        np.savez(temporary, allow_pickle=False, **arrays)


def kept(file: Path) -> dict[str, np.ndarray]:
    """Return the arrays, or none if the file is missing or damaged, as they can be made again."""
    with suppress(FileNotFoundError, BadZipFile, EOFError, ValueError), file.open("rb") as stream:
        return dict(np.load(stream))
    return {}
