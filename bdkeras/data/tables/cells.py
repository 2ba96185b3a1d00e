"""From a table's file to rows of cells, within the limits that docs/using/label-tables.md states."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable
from zipfile import ZipFile

import numpy as np

from bdkeras.settings.decoding import decoded
from bdscreen.common.errors import Error, first_line
from bdscreen.images.formats import IMAGE_SUFFIXES, is_image_file, suffix_of
from bdscreen.inputs.scanning import require_unpacked

MOST_BYTES = 128 * 2**20
MOST_ROWS = 2_000_000
LONGEST_LINE = 1_000_000
MOST_NESTING = 50
SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".parquet", ".xlsx")
OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")
DELIMITERS = ",;\t|"
LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
# In a list such as ImageNet's, a space ends the file's name only after its extension.
LISTED_IMAGE = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))}))\s+(.+)", re.IGNORECASE)

# A line's number and its cells.
Row = tuple[int, list[str]]


@runtime_checkable
class DataFrame(Protocol):
    """A pandas DataFrame, known by its members, as pandas need not be installed."""

    columns: Any
    index: Any
    items: Any


@dataclass(frozen=True)
class Table:
    """One way to split a file into cells: by one delimiter, or as one sheet of a workbook.

    `length` is about the number of rows. `byte_encoding` turns a cell into the bytes that it stands for.
    A DataFrame's rows go by its `index`, and its `file` is only a name for messages.
    """

    file: Path
    all_rows: Callable[[], Iterable[Row]]
    length: int
    byte_encoding: str = "utf-8"
    sheet: str | None = None
    index: Sequence[Any] | None = None

    def place(self, line: int) -> str:
        """Return what a message calls a row."""
        return f"line {line}" if self.index is None else f"row {self.index[line - 1]}"

    def rows(self) -> Iterator[Row]:
        """Yield the rows that are not blank, from the start each time."""
        try:
            yield from (row for row in self.all_rows() if "".join(row[1]).strip())
        except csv.Error as error:
            raise Error(f"{self.file} cannot be read as CSV: {error}. Check for an unclosed quote.") from error

    def bytes_of(self, cell: str) -> bytes:
        """Return the bytes that a cell stands for, which is what a file's name is."""
        return cell.encode(self.byte_encoding, "surrogateescape")

    def text_of(self, cell: str) -> str:
        """Return a cell's text. UTF-8 stays UTF-8, even if a file name elsewhere in the table is not."""
        return cell if cell.isascii() else decoded(self.bytes_of(cell))[0]


def tables_in(file: Path) -> list[Table]:
    """Return the ways to split a file into cells, or raise an Error if it is no table or is past a limit."""
    suffix = suffix_of(file.name)
    require_unpacked([file])
    if suffix in OTHER_SPREADSHEETS:
        raise Error(f"{file} is a kind of spreadsheet that cannot be read. Save it as .xlsx or as CSV.")
    if is_image_file(file):
        raise Error(f"{file} is one image. Give a folder of class folders, or a label table.")
    _require_within_limits(file, file.stat().st_size)
    if suffix in (".xlsx", ".parquet"):
        try:
            return _sheets(file) if suffix == ".xlsx" else [_parquet(file)]
        except (Error, MemoryError, ImportError):
            raise
        except Exception as error:  # Both libraries raise all kinds of things on damaged files.
            raise Error(f"{file} is damaged, or is no {suffix} file ({first_line(error)}).") from error
    with file.open("rb") as stream:
        content = stream.read(MOST_BYTES + 1)  # A pipe has no size.
    _require_within_limits(file, len(content))
    text, encoding = decoded(content)
    if "\0" in text:
        raise Error(f"{file} is not a text file in a known encoding. Save it as 'CSV UTF-8'.")
    if suffix in (".json", ".jsonl"):
        return [_json(file, text, suffix == ".jsonl")]
    length = max(text.count("\n"), text.count("\r"))
    _require_within_limits(file, rows=length)
    splitters = [*(partial(_delimited, file, text, mark) for mark in DELIMITERS), partial(_listed, file, text)]
    return [Table(file, rows, length, "utf-8" if encoding.startswith("utf") else encoding) for rows in splitters]


def frame_table(frame: DataFrame, name: Path) -> Table:
    """Return a frame's cells, with its header as line 0. An index is a column too, unless it only numbers the rows."""
    _require_within_limits(name, rows=len(frame.index))
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise Error(f"Several columns of {name} are called '{repeated}'. Drop or rename all but one.")
    columns = dict(frame.items())
    for level in map(frame.index.get_level_values, range(frame.index.nlevels)):
        if level.name is not None or level.dtype.kind not in "iuf":
            columns.setdefault("index" if level.name is None else level.name, level)
    cells = (
        ["" if is_missing else _cell(value) for value, is_missing in zip(column.array, column.isna(), strict=True)]
        for column in columns.values()
    )
    rows = list(enumerate([list(map(str, columns)), *map(list, zip(*cells, strict=True))]))
    return Table(name, rows.copy, len(rows), index=frame.index)


def _require_within_limits(file: Path, size: int = 0, rows: int = 0) -> None:
    if size > MOST_BYTES or rows > MOST_ROWS:
        raise Error(
            f"{file} is too large for a label table: the limits are {MOST_BYTES >> 20} MiB and {MOST_ROWS:,} rows."
        )


def _lines(file: Path, text: str) -> Iterator[str]:
    """Yield the lines one by one, as a list of them or a StringIO would take several times the text's memory."""
    for match in LINE.finditer(text):
        if match.end() - match.start() > LONGEST_LINE:
            raise Error(f"{file} is not a label table: it has a line of over {LONGEST_LINE:,} characters.")
        yield match[0]


def _delimited(file: Path, text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(_lines(file, text), delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, cells) for cells in reader)


def _listed(file: Path, text: str) -> Iterator[Row]:
    """Yield the rows of a list whose cells are separated by spaces. A class name may hold some too."""
    for number, line in enumerate(_lines(file, text), 1):
        if not line.startswith('"') and (match := LISTED_IMAGE.fullmatch(line.strip(" \r\n"))):
            are_numbers = re.fullmatch(r"[-\d.\s]+", match[2])
            yield number, [match[1], *(match[2].split() if are_numbers else [match[2]])]
        else:
            yield number, line.split()


def _sheets(file: Path) -> list[Table]:
    import openpyxl

    with ZipFile(file) as parts:
        _require_within_limits(file, sum(part.file_size for part in parts.infolist() if part.filename.endswith(".xml")))
    tables = []
    with file.open("rb") as stream:
        for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # Some programs state them wrongly, which would cut the table short.
            rows = [(line, list(map(_cell, cells))) for line, cells in enumerate(sheet.values, 1) if cells]
            if rows:
                tables.append(Table(file, rows.copy, len(rows), sheet=sheet.title))
    return tables


def _parquet(file: Path) -> Table:
    import pyarrow.parquet

    with file.open("rb") as stream:
        table = pyarrow.parquet.ParquetFile(stream)
        size = sum(table.metadata.row_group(index).total_byte_size for index in range(table.num_row_groups))
        _require_within_limits(file, size, table.metadata.num_rows)
        return _of_records(file, table.read().to_pylist())


def _json(file: Path, text: str, by_line: bool) -> Table:
    too_deep = Error(f"{file} is not a label table: it nests more than {MOST_NESTING} levels deep.")
    try:
        records = [json.loads(line) for line in _lines(file, text) if line.strip()] if by_line else json.loads(text)
    except RecursionError:
        raise too_deep from None
    except json.JSONDecodeError as error:
        raise Error(f"{file} is not valid JSON: {error.msg}, near {error.doc[error.pos :][:40]!r}.") from error
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise Error(f"{file} is not a label table: it should be a list with one object for each image.")
    _require_within_limits(file, rows=len(records))
    level: list[Any] = records
    for _ in range(MOST_NESTING):
        level = [inner for outer in level for inner in _members(outer)]
    if level:
        raise too_deep
    try:
        return _of_records(file, [_of_label_studio(record) for record in records])
    except (AttributeError, KeyError, TypeError) as error:
        raise Error(f"{file} has annotations, but not as Label Studio exports them.") from error


def _members(value: Any) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def _of_label_studio(record: dict[str, Any]) -> dict[str, Any]:
    """Return a task of Label Studio's full export as a flat record, and any other record as it is."""
    if not (isinstance(record.get("data"), dict) and "annotations" in record):
        return record
    choices: dict[str, dict[str, None]] = {}
    for annotation in record["annotations"]:
        for result in [] if annotation.get("was_cancelled") else annotation["result"]:
            if "choices" in result["value"]:
                choices.setdefault(result["from_name"], {}).update(dict.fromkeys(result["value"]["choices"]))
    return record["data"] | {name: list(chosen) for name, chosen in choices.items()}


def _of_records(file: Path, records: list[dict[str, Any]]) -> Table:
    names = list(dict.fromkeys(name for record in records for name in record))

    def rows() -> Iterator[Row]:
        yield 0, names
        for number, record in enumerate(records, 1):
            yield number, [_cell(record.get(name)) for name in names]

    return Table(file, rows, len(records))


def _cell(value: Any) -> str:
    """Return a typed value as text. Several labels are written as Label Studio's CSV has them."""
    if isinstance(value, dict):
        value = value.get("choices", value.get("path"))
    if isinstance(value, list | tuple | set | np.ndarray):
        return json.dumps({"choices": [*value]}, default=str) if len(value) > 1 else _cell(next(iter(value), None))
    if isinstance(value, float | np.floating):
        return "" if value != value else str(value).removesuffix(".0")
    return "" if value is None else str(value)
