"""Opening `--out`: claiming the file or URL, and finding the rows and the stamps of an earlier job there."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

from bdscreen.common.console import say
from bdscreen.common.destinations import Destinations
from bdscreen.common.files import AppendedFile, StrPath, beside
from bdscreen.common.urls import is_url, on_disk
from bdscreen.outputs.moves import Home
from bdscreen.outputs.row_check import RowCheck
from bdscreen.outputs.row_files import ROWS, can_resume, count_guesses, journal_of, open_rows
from bdscreen.outputs.row_notes import RowNotes, notes_beside
from bdscreen.outputs.row_outputs import RowsToFile
from bdscreen.outputs.stored_rows import STAMPS_ENDING, StoredCopy, stored_copy


class RowPlace:
    """A file or URL that is claimed for rows. `is_resumed` if the job is to `resume`, and an earlier one left any."""

    def __init__(self, out: StrPath, resume: bool, destinations: Destinations) -> None:
        kind = replace(ROWS, recognizes=lambda path: True) if resume else ROWS  # `open` checks those more closely.
        out = on_disk(os.fspath(out))
        self._copy: StoredCopy | None = None
        if is_url(out):
            destinations.lock_url(out)
            self._copy = destinations.enter_context(stored_copy(out, resume))
            self._file = self._copy.file
            destinations.require_replaceable(self._file, kind, out)
        else:
            destinations.claim(out, kind)
            self._file = Path(out)  # Even if it is a link, as its name gives the format.
            if (journal := journal_of(self._file)) != self._file:
                destinations.require_replaceable(journal, kind, str(journal))
        self.is_resumed = resume and can_resume(self._file)

    def count(self) -> int:
        """Return the number of an earlier job's rows."""
        return count_guesses(self._latest_file()) or 0

    @contextmanager
    def open(self, check: RowCheck, every: float | None) -> Iterator[RowsToFile]:
        """Open the rows, and go on from the earlier ones if the job is resumed."""
        written = self._first_written() if self.is_resumed else 0  # Before a Parquet file's journal is made again.
        opening = self._copy.open if self._copy else partial(open_rows, self._file)
        with opening(self.is_resumed, check.columns) as rows, _stamps_of(self._file) as stamps:
            output = RowsToFile(rows, stamps, None if self._copy or _is_a_device(self._file) else Home(self._file))
            if self.is_resumed:
                output.resume(check, written, every)
            yield output

    def _first_written(self) -> float:
        """Return the time since which a file must be unchanged for its row to hold, if the rows have no stamps."""
        if beside(self._file.resolve(), STAMPS_ENDING).exists() or not self._latest_file().stat().st_size:
            return 0
        written = self._copy.written if self._copy else _birth_of(self._latest_file())
        since = datetime.fromtimestamp(written).isoformat(" ", "seconds")
        say(f"The rows came with no stamps of their images, so only files that changed after {since} are read again.")
        return written

    def _latest_file(self) -> Path:
        journal = journal_of(self._file)
        return journal if journal.exists() else self._file


def _is_a_device(rows: Path) -> bool:
    return rows.exists() and not rows.is_file()


@contextmanager
def _stamps_of(rows: Path) -> Iterator[RowNotes]:
    if _is_a_device(rows):  # A device or a pipe is never resumed.
        with tempfile.TemporaryDirectory() as folder, AppendedFile(Path(folder, STAMPS_ENDING)) as file:
            yield RowNotes(file)
    else:
        with notes_beside(rows, STAMPS_ENDING) as notes:
            yield notes


def _birth_of(rows: Path) -> float:
    """Return the earliest time that the system knows of a file of rows. Later jobs have only appended to it."""
    status = rows.stat()
    born = getattr(status, "st_birthtime", 0)
    if sys.platform == "linux":  # Python does not give this time there.
        with suppress(OSError, ValueError, subprocess.CalledProcessError):
            command = ["stat", "--dereference", "--format=%.6W", str(rows.absolute())]
            born = float(subprocess.check_output(command, env=os.environ | {"LC_ALL": "C"}, stderr=subprocess.DEVNULL))
    return min(status.st_mtime, born or status.st_mtime)
