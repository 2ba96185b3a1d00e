"""Remembering a million paths in constant memory."""

import os
import sqlite3
from functools import lru_cache

from bdscreen.errors import Error
from bdscreen.storage import is_url


class PathSet:
    """A set of paths that takes constant memory.

    SQLite keeps 2 MB of it in memory, and the rest in a temporary file that it removes itself.
    """

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE paths (path BLOB PRIMARY KEY) WITHOUT ROWID")

    def add(self, path: str) -> bool:
        """Add a path, and return whether it is new."""
        try:
            return self._database.execute("INSERT OR IGNORE INTO paths VALUES (?)", (os.fsencode(path),)).rowcount > 0
        except sqlite3.OperationalError as error:
            raise Error(f"Cannot write to the temporary folder: {error}. Set TMPDIR to one with room.") from error

    def __del__(self) -> None:
        if hasattr(self, "_database"):  # Ctrl-C may have come before it was opened.
            self._database.close()


class FileSet(PathSet):
    """A set of files, in which a file is the same however its folder is reached. A link to it is another file."""

    def __init__(self) -> None:
        super().__init__()
        self._real_folder = lru_cache(maxsize=256)(os.path.realpath)

    def add(self, path: str) -> bool:
        """Add a file, and return whether it is new."""
        if is_url(path):
            return super().add(path)
        folder, name = os.path.split(path)
        try:
            return super().add(f"{self._real_folder(folder)}{os.sep}{name}")
        except ValueError:  # No file can have this name, and the reader will say so.
            return True
