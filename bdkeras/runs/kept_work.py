"""Results of slow steps, kept on disk so that neither a stopped run nor a later command repeats them."""

from pathlib import Path
from zipfile import ZipFile

import numpy as np

from bdscreen.common.console import warn_once
from bdscreen.common.content import content_key
from bdscreen.common.files import replacing


def keep(file: Path, arrays: dict[str, np.ndarray]) -> None:
    """Write the arrays, atomically."""
    with replacing(file) as temporary:
        np.savez(temporary, allow_pickle=False, **arrays)


def kept(file: Path) -> dict[str, np.ndarray]:
    """Return the arrays; or none if the file is missing, or with a warning if it is damaged."""
    try:
        with file.open("rb") as stream:
            return dict(np.load(stream))
    except FileNotFoundError:
        pass
    except (PermissionError, MemoryError):
        raise
    except Exception:  # A damaged archive raises many kinds.
        warn_once(f"{file} is damaged, and is not used.")
    return {}


def keep_beside(table: Path, file: Path, arrays: dict[str, np.ndarray]) -> None:
    """Keep the arrays of a table that has just been written for people, so that `was_edited` can tell."""
    keep(file, arrays | {"table_key": np.array(content_key(table).hex())})


def was_edited(table: Path, file: Path) -> bool:
    """Tell whether someone has saved anything else as the table since `keep_beside`."""
    written = kept(file).get("table_key")
    return written is not None and table.exists() and table.stat().st_size > 0 and written != content_key(table).hex()


def is_whole_archive(file: Path) -> bool:
    """Tell whether a ZIP file, such as model.keras, is there and passes its checksums."""
    try:
        with ZipFile(file) as archive:
            return archive.testzip() is None
    except (PermissionError, MemoryError):
        raise
    except Exception:  # A damaged archive raises many kinds.
        return False
