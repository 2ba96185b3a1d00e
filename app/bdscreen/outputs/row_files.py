"""The file that rows go to: written as they come, and readable again after a crash."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from bdscreen.errors import Error, UsageError
from bdscreen.files import AppendedFile, StrPath, replacing
from bdscreen.outputs import parquet
from bdscreen.outputs.row_formats import Csv, JsonLines, RowFormat
from bdscreen.outputs.rows import PLAIN, Columns, Prediction
from bdscreen.storage import is_url

SUFFIXES = (".csv", ".jsonl", ".parquet")
JOURNAL_ENDING = ".unfinished"


def require_row_path(out: StrPath) -> None:
    """Raise an Error unless rows can be written to a file or URL of this name."""
    path = Path(out)
    names_no_object = is_url(out) and (str(out).endswith("/") or str(out).count("/") < 3)
    if path.suffix.lower() not in SUFFIXES or path.is_dir() or names_no_object:
        raise UsageError(f"Cannot write rows to {out}: name a file that ends in .csv, .jsonl or .parquet.")
    if path.suffix.lower() == ".parquet":
        parquet.require_pyarrow()


def journal_of(path: Path) -> Path:
    """Return the file that rows are appended to: the output itself, unless that is Parquet.

    Parquet is unreadable until it is closed, so its rows wait in a file of JSON Lines.
    """
    return path.with_name(path.name + JOURNAL_ENDING) if path.suffix.lower() == ".parquet" else path


def can_resume(path: Path) -> bool:
    """Return whether an earlier job left rows for this output."""
    return path.exists() or journal_of(path).exists()


class RowFile:
    """A file of rows that can be continued after a crash.

    Nothing in it changes before `begin`, which keeps as many rows as `earlier` last read.
    """

    def __init__(self, file: AppendedFile, row_format: RowFormat) -> None:
        self._file = file
        self._format = row_format
        self._kept_bytes = 0

    def earlier(self) -> Iterator[Prediction]:
        """Yield the whole rows that the file holds, or raise an Error if `predict` did not write it."""
        header = self._format.header.encode()
        with self._file.from_start() as lines:
            start = lines.read(len(header))
            if start != header and header.startswith(start):  # Empty, or cut off within the header.
                return
            self._kept_bytes = len(header)
            try:
                if start != header:
                    raise ValueError("other columns")
                for record in self._format.records(lines):
                    yield self._format.decode(record.decode("utf-8", "surrogateescape"))
                    self._kept_bytes += len(record)
            except (ValueError, KeyError, TypeError, AttributeError, csv.Error) as error:
                raise Error(
                    f"Cannot resume {self._file.path}: `predict` did not write it, or it has been edited since, or "
                    "--refer or --scores was set otherwise."
                ) from error

    def begin(self) -> None:
        """Drop all that follows the rows to be kept, and write the header if the file is then empty."""
        self._file.cut_to(self._kept_bytes)
        if not self._kept_bytes:
            self._file.append(self._format.header.encode())

    def write(self, rows: Sequence[Prediction]) -> None:
        """Append rows."""
        self._file.append(self._format.encode(rows).encode("utf-8", "surrogateescape"))


@contextmanager
def open_rows(path: Path, resume: bool = False, columns: Columns = PLAIN, locked: bool = True) -> Iterator[RowFile]:
    """Open and lock an output for rows. A Parquet file is written from its journal when the block succeeds."""
    journal = journal_of(path)
    is_parquet = journal != path
    journal_restored = resume and path.exists() and not journal.exists()
    if journal_restored:
        _restore_journal(path, journal)
    with AppendedFile(journal) as file:
        if locked:
            _lock(file)
        rows = RowFile(file, Csv(columns) if path.suffix.lower() == ".csv" else JsonLines())
        size_before = journal.stat().st_size
        try:
            yield rows
        except Error:
            # A refused resume should leave the folder as it found it.
            if journal_restored and journal.stat().st_size == size_before:
                journal.unlink()
            raise
        if is_parquet:
            parquet.write(rows.earlier, path, columns)
    if is_parquet:
        journal.unlink(missing_ok=True)


def _restore_journal(finished: Path, journal: Path) -> None:
    """Turn a finished Parquet file back into a journal, so that rows can be added."""
    with replacing(journal) as temporary, temporary.open("w", encoding="ascii", newline="") as lines:
        lines.writelines(map(JsonLines().encode, parquet.read(finished)))


def _lock(file: AppendedFile) -> None:
    """Refuse a file that another job is writing, which would double rows. A killed job's lock is freed."""
    from filelock import lock_descriptor  # Slow to import, and rows on standard output need no lock.

    with suppress(OSError):  # Some network file systems have no locks.
        if not lock_descriptor(file.descriptor, blocking=False):
            raise Error(f"Another process is writing {file.path}. Wait for it to end.")
