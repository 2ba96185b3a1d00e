"""The file that rows go to: written as they come, and readable again after a crash."""

import csv
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import accumulate, chain, compress, repeat
from pathlib import Path
from typing import BinaryIO

import numpy as np

from bdscreen.common.destinations import Kind
from bdscreen.common.errors import Error, UsageError
from bdscreen.common.files import AppendedFile, StrPath, copy_permissions, replacing
from bdscreen.common.parallel import batched
from bdscreen.common.urls import is_url
from bdscreen.outputs import parquet
from bdscreen.outputs.row_formats import Csv, JsonLines, RowFormat, columns_in
from bdscreen.outputs.rows import PLAIN, Columns, Prediction, is_a_guess

SUFFIXES = (".csv", ".jsonl", ".parquet")
JOURNAL_ENDING = ".unfinished"
LONGEST_HEADER_BYTES = 2**24
ROWS_RECAST_AT_ONCE = 1000
# What reading a file raises that holds anything but rows.
DAMAGE = (ValueError, KeyError, TypeError, AttributeError, RecursionError, csv.Error)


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


def count_guesses(path: Path) -> int | None:
    """Return the number of rows in a file that `predict` wrote, or None if it did not, or a label has been edited."""
    try:
        with path.open("rb") as file:
            if path.suffix.lower() == ".parquet":
                rows: Iterable[Prediction] = chain.from_iterable(parquet.read(path))
            else:
                header = _text(file.readline(LONGEST_HEADER_BYTES))
                row_format = Csv(columns_in(header)) if path.suffix.lower() == ".csv" else JsonLines()
                file.seek(0)
                rows = (row_format.decode(_text(record)) for record in _records(file, row_format))
            marks = bytearray(map(is_a_guess, rows))
    except (Error, FileNotFoundError, *DAMAGE):
        return None
    return len(marks) if all(marks) else None


ROWS = Kind("a file of rows as `predict` wrote it", SUFFIXES, lambda path: count_guesses(path) is not None)


class RowFile:
    """A file of rows that can be continued after a crash. Nothing in it changes before `begin`."""

    def __init__(self, file: AppendedFile, row_format: RowFormat) -> None:
        self._file = file
        self._format = row_format

    @property
    def columns(self) -> Columns:
        """The additions that the rows have."""
        return self._format.columns

    def earlier(self, wanted: Iterable[int] | None = None) -> Iterator[Prediction]:
        """Yield the file's whole rows, or those with a mark in `wanted`. Raise an Error if they are not `predict`'s."""
        try:
            with self._file.from_start() as lines:
                for record in compress(_records(lines, self._format), repeat(True) if wanted is None else wanted):
                    yield self._format.decode(_text(record))
        except DAMAGE as error:
            raise Error(
                f"Cannot resume {self._file.path}: `predict` did not write it, or it has been edited since, or "
                "--refer or --scores was set otherwise."
            ) from error

    def recast(self, columns: Columns, mend: Callable[[Prediction], Prediction] | None) -> None:
        """Give the rows these columns, all at once. `mend` may change each."""
        row_format = type(self._format)(columns)
        if mend or row_format.header != self._format.header:
            with self._file.rewritten() as new:
                new.write(row_format.header.encode())
                for rows in batched(map(mend, self.earlier()) if mend else self.earlier(), ROWS_RECAST_AT_ONCE):
                    new.write(_bytes(row_format.encode(rows)))
        self._format = row_format

    def begin(self, keep: bool = False) -> None:
        """Empty the file and write its header. With `keep`, drop only a last row that a crash has cut off."""
        offsets = self._offsets() if keep else []
        self._file.cut_to(offsets[-1] if len(offsets) > 1 else 0)
        if len(offsets) <= 1:
            self._file.append(self._format.header.encode())

    def write(self, rows: Sequence[Prediction]) -> None:
        """Append rows."""
        self._file.append(self._encoded(rows))

    def keep_only(self, numbers: np.ndarray, mend: Callable[[Prediction], Prediction] | None = None) -> None:
        """Rewrite the file, all at once, with just these rows in this order. `mend` may change each."""
        offsets = self._offsets()
        with self._file.rewritten() as new, self._file.from_start() as old:
            new.write(self._format.header.encode())
            for number in map(int, numbers):
                old.seek(offsets[number])
                record = old.read(offsets[number + 1] - offsets[number])
                new.write(self._encoded([mend(self._format.decode(_text(record)))]) if mend else record)

    def _offsets(self) -> Sequence[int]:
        """Return where each whole row starts, and where the last one ends."""
        with self._file.from_start() as lines:
            lengths = map(len, _records(lines, self._format))
            return array("q", accumulate(lengths, initial=len(self._format.header.encode())))

    def _encoded(self, rows: Sequence[Prediction]) -> bytes:
        return _bytes(self._format.encode(rows))


def _records(lines: BinaryIO, row_format: RowFormat) -> Iterator[bytes]:
    header = row_format.header.encode()
    start = lines.read(len(header))
    if not header.startswith(start):  # It may be empty, or cut off within the header.
        raise ValueError("other columns")
    return row_format.records(lines)


def _format_of(file: AppendedFile, columns: Columns) -> Csv:
    """Return the format of a CSV's earlier rows. With no whole header of `predict`'s, it is the one with `columns`."""
    with file.from_start() as lines, suppress(*DAMAGE):
        header = _text(next(Csv().records(iter(partial(lines.readline, LONGEST_HEADER_BYTES), b"")), b""))
        if (found := Csv(columns_in(header))).header == header:
            return found
    return Csv(columns)


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def _text(record: bytes) -> str:
    return record.decode("utf-8", "surrogateescape")


@contextmanager
def open_rows(
    path: Path,
    resume: bool = False,
    columns: Columns = PLAIN,
    make: Callable[[AppendedFile, RowFormat], RowFile] = RowFile,
) -> Iterator[RowFile]:
    """Open an output for rows. A Parquet file is written from its journal when the block succeeds."""
    journal = journal_of(path)
    is_parquet = journal != path
    journal_restored = resume and path.exists() and not journal.exists()
    if journal_restored:
        _restore_journal(path, journal)
    with AppendedFile(journal) as file:
        if is_parquet:
            copy_permissions(path, journal)
        if path.suffix.lower() == ".csv":
            rows = make(file, _format_of(file, columns) if resume else Csv(columns))
        else:
            rows = make(file, JsonLines(columns))
        size_before = journal.stat().st_size
        try:
            yield rows
        except Error:
            # A refused resume should leave the folder as it found it.
            if journal_restored and journal.stat().st_size == size_before:
                journal.unlink()
            raise
        if is_parquet:
            parquet.write(rows.earlier, path, rows.columns)
    if is_parquet:
        journal.unlink(missing_ok=True)


def _restore_journal(finished: Path, journal: Path) -> None:
    """Turn a finished Parquet file back into a journal, so that rows can be added."""
    with replacing(journal, like=finished) as temporary, temporary.open("w", encoding="ascii", newline="") as lines:
        lines.writelines(map(JsonLines().encode, parquet.read(finished) if finished.stat().st_size else ()))
