"""Results of slow steps, kept on disk so that neither a stopped run nor a later command repeats them."""

from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from bdkeras.data.store import content_key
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


def keep_beside(table: Path, file: Path, arrays: dict[str, np.ndarray]) -> None:
    """Keep the arrays of a table that has just been written for people, so that `was_edited` can tell."""
    keep(file, arrays | {"table_key": np.array(content_key(table).hex())})


def was_edited(table: Path, file: Path) -> bool:
    """Tell whether someone has saved anything else as the table since `keep_beside`."""
    written = kept(file).get("table_key")
    return written is not None and table.exists() and table.stat().st_size > 0 and written != content_key(table).hex()
