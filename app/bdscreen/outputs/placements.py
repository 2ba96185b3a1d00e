"""The record that a sorted folder keeps of where each image was put, so that it can be taken out again."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bdscreen.files import replacing, writing_to
from bdscreen.images.formats import is_clutter
from bdscreen.inputs.path_set import TemporaryDatabase

FILE_NAME = ".bdscreen-placed"
SCHEMA = """
    CREATE TABLE placed (target BLOB PRIMARY KEY, source BLOB, version BLOB) WITHOUT ROWID;
    CREATE INDEX by_source ON placed (source);
"""


class Placement(NamedTuple):
    """A link or a copy.

    Attributes:
        target: Its path within the sorted folder.
        source: The image that it stands for, or "" for a copy whose origin is not known.
        version: Changes when it must be made again.
    """

    target: str
    source: str
    version: str


class Placements:
    """The placements in one sorted folder. Each change is a line in a log, to which several shards may append."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self._log = root / FILE_NAME
        self._table = TemporaryDatabase(SCHEMA)
        self._lines = 0
        self.is_new = not self._log.exists()
        with suppress(FileNotFoundError), self._log.open("rb") as lines:
            for line in lines:
                self._lines += 1
                with suppress(ValueError, TypeError):  # A crash has cut it off.
                    self._apply(*self._read(line))

    def __iter__(self) -> Iterator[Placement]:
        """Yield every placement. They may be changed meanwhile."""
        last = b""
        while page := self._select("target > ? ORDER BY target LIMIT 1000", last):
            yield from page
            last = os.fsencode(page[-1].target)

    def of(self, source: str) -> list[Placement]:
        """Return an image's placements."""
        return self._select("source = ?", os.fsencode(source))

    def at(self, target: str) -> Placement | None:
        """Return the placement that has this path."""
        return next(iter(self._select("target = ?", os.fsencode(target))), None)

    def add(self, placement: Placement) -> None:
        """Record a placement, in place of any other at its path."""
        self._record(*placement)

    def remove(self, placement: Placement) -> None:
        """Forget a placement."""
        self._record(placement.target)

    def adopt(self, copies: bool) -> None:
        """Record the links, or the copies, in a sorted folder that has no record."""
        folders = (entry for entry in self._log.parent.iterdir() if entry.is_dir() and not is_clutter(entry.name))
        for file in (file for folder in folders for file in folder.iterdir() if not is_clutter(file.name)):
            if file.is_symlink() != copies and not file.is_dir():
                source = "" if copies else str(file.readlink())
                self._apply(f"{file.parent.name}/{file.name}", source, source)
        self._rewrite()

    def tidy(self) -> None:
        """Shorten the log if most of it is outdated. No other job may be appending to it."""
        if self._lines > 2 * self._table.run("SELECT COUNT(*) FROM placed").fetchone()[0]:
            self._rewrite()

    def _rewrite(self) -> None:
        with replacing(self._log) as temporary, temporary.open("w", encoding="ascii") as lines:
            lines.writelines(self._line(*placement) for placement in self)

    def _record(self, *entry: str) -> None:
        with writing_to(self._log), self._log.open("a", encoding="ascii") as log:
            log.write(self._line(*entry))
        self._lines += 1
        self._apply(*entry)

    def _line(self, target: str, *rest: str) -> str:
        """Return a line of the log. Its source is relative, so that a project can be moved as a whole."""
        if rest and rest[0]:
            with suppress(ValueError):  # It is on another of Windows's drives.
                rest = (os.path.relpath(rest[0], self._root), *rest[1:])
        # The line break comes first, so that a line which was cut off spoils no other.
        return f"\n{json.dumps([target, *rest])}"

    def _read(self, line: bytes) -> list[str]:
        entry = list(json.loads(line))
        if entry[1:] and entry[1]:
            entry[1] = os.path.normpath(self._root / entry[1])
        return entry

    def _apply(self, target: str, source: str | None = None, version: str = "") -> None:
        parts = Path(target).parts
        if len(parts) != 2 or os.pardir in parts or Path(target).anchor:
            raise ValueError(f"{target} is not in a class folder")
        if source is None:
            self._table.run("DELETE FROM placed WHERE target = ?", os.fsencode(target))
        else:
            self._table.run("REPLACE INTO placed VALUES (?, ?, ?)", *map(os.fsencode, (target, source, version)))

    def _select(self, condition: str, value: bytes) -> list[Placement]:
        rows = self._table.run(f"SELECT target, source, version FROM placed WHERE {condition}", value)
        return [Placement(*map(os.fsdecode, row)) for row in rows]
