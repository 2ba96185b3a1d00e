"""The three places that rows can go: a file or URL, an open text stream, or a list."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from bdscreen.files import StrPath, writing_to
from bdscreen.outputs.protocol import Screened, ScreeningOutput
from bdscreen.outputs.row_files import RowFile, can_resume, open_rows
from bdscreen.outputs.row_formats import Csv
from bdscreen.outputs.rows import Columns, Prediction
from bdscreen.outputs.stored_rows import StoredRows, has_stored_rows, open_stored_rows
from bdscreen.storage import is_url


class RowOutput(ScreeningOutput):
    """An output of the rows themselves, which may also hold those of an earlier job."""

    def earlier(self) -> Iterator[Prediction]:
        """Yield the rows that a resumed job keeps."""
        return iter(())


class RowsToFile(RowOutput):
    """Appends the rows to a file, after its earlier ones if the job is resumed."""

    def __init__(self, file: RowFile | StoredRows, resume: bool) -> None:
        self._file = file
        self._resume = resume

    def earlier(self) -> Iterator[Prediction]:
        """Yield the rows that are in the file, if the job is resumed."""
        return self._file.earlier() if self._resume else iter(())

    def start(self, earlier: Iterable[Prediction]) -> None:
        """Cut the file back to the rows that are kept."""
        self._file.begin()

    def add(self, batch: Sequence[Screened]) -> None:
        """Append the batch's rows."""
        self._file.write([row for row, _ in batch])


class RowsToStream(RowOutput):
    """Writes the rows as CSV, and flushes each batch so that a pipe's reader gets it at once."""

    def __init__(self, stream: TextIO, columns: Columns) -> None:
        self._stream = stream
        self._format = Csv(columns)

    def start(self, earlier: Iterable[Prediction]) -> None:
        """Write the header."""
        self._write(self._format.header)

    def add(self, batch: Sequence[Screened]) -> None:
        """Write the batch's rows."""
        self._write(self._format.encode(row for row, _ in batch))

    def _write(self, text: str) -> None:
        with writing_to("standard output" if self._stream is sys.stdout else "the stream of rows"):
            self._stream.write(text)
            self._stream.flush()


class RowsToList(RowOutput):
    """Appends the rows to a list."""

    def __init__(self, rows: list[Prediction]) -> None:
        self._rows = rows

    def add(self, batch: Sequence[Screened]) -> None:
        """Append the batch's rows."""
        self._rows.extend(row for row, _ in batch)


def has_rows(out: StrPath) -> bool:
    """Return whether an earlier job left rows in this file, or at this URL."""
    return has_stored_rows(str(out)) if is_url(out) else can_resume(Path(out))


@contextmanager
def open_row_output(
    out: StrPath | TextIO | None, resume: bool, otherwise: list[Prediction], columns: Columns
) -> Iterator[RowOutput]:
    """Open the file, URL or stream that `out` names. Without one, the rows go to the list `otherwise`."""
    if out is None:
        yield RowsToList(otherwise)
    elif isinstance(out, str) and is_url(out):
        with open_stored_rows(out, resume, columns) as stored:
            yield RowsToFile(stored, resume)
    elif isinstance(out, str | os.PathLike):
        with open_rows(Path(out), resume, columns) as file:
            yield RowsToFile(file, resume)
    else:
        yield RowsToStream(out, columns)
