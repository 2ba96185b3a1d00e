"""Writing prediction rows."""

import csv
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import TextIO

from bdscreen.errors import UsageError
from bdscreen.files import StrPath, replacing
from bdscreen.rows import Prediction

WriteRow = Callable[[Prediction], object]

COLUMNS = [field.name for field in fields(Prediction)]
_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)[=+\-@\t\r]")


def as_text(value: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{value}" if _FORMULA.match(value) else value


def path_as_text(path: str) -> str:
    """As `as_text`, but the result still opens the file."""
    return f"{os.curdir}{os.sep}{path}" if _FORMULA.match(path) else path


def _cell(column: str, value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return path_as_text(value) if column == "path" else as_text(value)
    return value


def _csv_writer(stream: TextIO) -> WriteRow:
    writer = csv.writer(stream)
    writer.writerow(COLUMNS)
    return lambda row: writer.writerow([_cell(column, value) for column, value in vars(row).items()])


def _json_lines_writer(stream: TextIO) -> WriteRow:
    return lambda row: stream.write(json.dumps(vars(row)) + "\n")


WRITERS = {".csv": _csv_writer, ".jsonl": _json_lines_writer}


@contextmanager
def open_writer(out: StrPath | TextIO) -> Iterator[WriteRow]:
    """A path gets the format of its suffix, and appears when it is whole; an open stream gets CSV."""
    if not isinstance(out, str | os.PathLike):
        yield _csv_writer(out)
        return
    path = Path(out)
    if path.suffix.lower() not in WRITERS or path.is_dir():
        raise UsageError(f"Cannot write rows to {path}: name a file that ends in {' or '.join(WRITERS)}.")
    with (
        replacing(path) as temporary,
        temporary.open("w", encoding="utf-8", errors="surrogateescape", newline="") as stream,
    ):
        yield WRITERS[path.suffix.lower()](stream)
