"""Remembering a million paths in constant memory."""

import os
import sqlite3
from collections.abc import Iterable
from functools import lru_cache

from bdscreen.common.errors import Error
from bdscreen.common.urls import is_url, on_disk, public


class PathSet:
    """A set of paths that takes constant memory.

    SQLite keeps 2 MB of it in memory, and the rest in a temporary file that it removes itself.
    """

    def __init__(self) -> None:
        self._database = TemporaryDatabase("CREATE TABLE paths (path BLOB PRIMARY KEY) WITHOUT ROWID")

    def add(self, path: str) -> bool:
        """Add a path, and return whether it is new."""
        return self._database.run("INSERT OR IGNORE INTO paths VALUES (?)", os.fsencode(path)).rowcount > 0

    def __contains__(self, path: str) -> bool:
        return self._database.run("SELECT 1 FROM paths WHERE path = ?", os.fsencode(path)).fetchone() is not None


class FileSet(PathSet):
    """A set of files, each known by the name that `Identities` gives it."""

    def __init__(self) -> None:
        super().__init__()
        self._identity = Identities()

    def add(self, path: str) -> bool:
        """Add a file, and return whether it is new."""
        return super().add(self._identity(path))

    def __contains__(self, path: str) -> bool:
        return super().__contains__(self._identity(path))


class Identities:
    """Gives a file the same name however its folder is reached or its URL is signed. A link to it is another file."""

    def __init__(self) -> None:
        self._real_folder = lru_cache(maxsize=256)(lambda start: os.path.realpath(start) + os.sep)

    def __call__(self, path: str) -> str:
        if is_url(path) and is_url(path := on_disk(path)):
            return public(path)
        cut = max(path.rfind("/"), path.rfind(os.sep)) + 1  # os.path.split would take most of the time.
        try:
            return self._real_folder(path[:cut]) + path[cut:]
        except ValueError:  # No file can have this name, and the reader will say so.
            return path


class TemporaryDatabase:
    """An SQLite database in the temporary folder, which goes with this object. One thread at a time may use it."""

    def __init__(self, schema: str) -> None:
        self._connection = sqlite3.connect("", check_same_thread=False)
        self._connection.executescript(schema)

    def run(self, statement: str, *values: object) -> sqlite3.Cursor:
        """Run a statement."""
        try:
            return self._connection.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise _no_room(error) from error

    def run_for_each(self, statement: str, values: Iterable[tuple[object, ...]]) -> None:
        """Run a statement once for each tuple of values."""
        try:
            self._connection.executemany(statement, values)
        except sqlite3.OperationalError as error:
            raise _no_room(error) from error

    def __del__(self) -> None:
        if hasattr(self, "_connection"):  # Ctrl-C may have come before it was opened.
            self._connection.close()


def _no_room(error: Exception) -> Error:
    return Error(f"Cannot write to the temporary folder: {error}. Set TMPDIR to one with room.")
