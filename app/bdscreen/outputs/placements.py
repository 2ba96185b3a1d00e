"""The record that a sorted folder keeps of where each image was put, so that it can be taken out again."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bdscreen.common.files import replacing, writing_to
from bdscreen.images.formats import is_clutter
from bdscreen.inputs.path_set import TemporaryDatabase

FILE_NAME = ".bdscreen-placed"
# Where a line of the log has `source` and `original`.
PATHS = slice(1, 3)
SCHEMA = """
    CREATE TABLE placed (target BLOB PRIMARY KEY, source BLOB, original BLOB, version BLOB) WITHOUT ROWID;
    CREATE INDEX by_source ON placed (source);
    CREATE INDEX by_original ON placed (original);
"""


class Placement(NamedTuple):
    """A link or a copy. One that was made before the folder had a record has no `source`, and a copy no `original`.

    Attributes:
        target: Its path within the sorted folder.
        source: The absolute path by which its image was reached.
        original: That with the real folder, which differs if a link led there.
        version: Changes when it must be made again.
    """

    target: str
    source: str = ""
    original: str = ""
    version: str = ""


class Placements:
    """The placements in one sorted folder. Each change is a line in a log, to which several shards may append."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self._log = root / FILE_NAME
        self._table = TemporaryDatabase(SCHEMA)
        self._lines = 0

    def load(self, earlier_are_copies: bool | None) -> None:
        """Read the log, or begin it with the links or copies that are there, if the folder has been sorted before."""
        if not self._log.exists():
            if earlier_are_copies is not None:
                self._adopt(earlier_are_copies)
            self._rewrite()
            return
        with self._log.open("rb") as lines:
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

    def of(self, source: str, original: str) -> list[Placement]:
        """Return the placements of an image that has these two paths."""
        found = self._select("source = ? OR original = ?", os.fsencode(source), os.fsencode(original))
        if not found and os.path.islink(original):  # noqa: PTH114 (an adopted link knows only where it ends)
            return self._select("original = ? AND length(source) = 0", os.fsencode(os.path.realpath(original)))
        return found

    def at(self, target: str) -> Placement | None:
        """Return the placement that has this path."""
        return next(iter(self._select("target = ?", os.fsencode(target))), None)

    def add(self, placement: Placement) -> None:
        """Record a placement, in place of any other at its path."""
        self._record(*placement)

    def remove(self, placement: Placement) -> None:
        """Forget a placement."""
        self._record(placement.target)

    def tidy(self) -> None:
        """Shorten the log if most of it is outdated. No other job may be appending to it."""
        if self._lines > 2 * self._table.run("SELECT COUNT(*) FROM placed").fetchone()[0]:
            self._rewrite()

    def _adopt(self, copies: bool) -> None:
        folders = (entry for entry in self._root.iterdir() if entry.is_dir() and not is_clutter(entry.name))
        for file in (file for folder in folders for file in folder.iterdir() if not is_clutter(file.name)):
            if file.is_symlink() != copies and not (copies and file.is_dir()):
                self._apply(f"{file.parent.name}/{file.name}", "", "" if copies else str(file.readlink()), "")

    def _rewrite(self) -> None:
        with replacing(self._log) as temporary, temporary.open("w", encoding="ascii") as lines:
            lines.writelines(self._line(*placement) for placement in self)

    def _record(self, *entry: str) -> None:
        with writing_to(self._log), self._log.open("a", encoding="ascii") as log:
            log.write(self._line(*entry))
        self._lines += 1
        self._apply(*entry)

    def _line(self, *entry: str) -> str:
        """Return a line of the log. Its paths are relative, so that a project can be moved as a whole."""
        fields = list(entry)
        with suppress(ValueError):  # They are on another of Windows's drives.
            fields[PATHS] = [path and os.path.relpath(path, self._root) for path in entry[PATHS]]
        # The line break comes first, so that a line which was cut off spoils no other.
        return f"\n{json.dumps(fields)}"

    def _read(self, line: bytes) -> list[str]:
        fields = list(json.loads(line))
        fields[PATHS] = [path and os.path.normpath(self._root / path) for path in fields[PATHS]]
        return fields

    def _apply(self, target: str, *rest: str) -> None:
        """Take in a placement, or with a `target` alone, its removal."""
        parts = Path(target).parts
        if len(parts) != 2 or os.pardir in parts or Path(target).anchor:
            raise ValueError(f"{target} is not in a class folder")
        if rest:
            self._table.run("REPLACE INTO placed VALUES (?, ?, ?, ?)", *map(os.fsencode, Placement(target, *rest)))
        else:
            self._table.run("DELETE FROM placed WHERE target = ?", os.fsencode(target))

    def _select(self, condition: str, *values: bytes) -> list[Placement]:
        rows = self._table.run(f"SELECT * FROM placed WHERE {condition}", *values)
        return [Placement(*map(os.fsdecode, row)) for row in rows]
