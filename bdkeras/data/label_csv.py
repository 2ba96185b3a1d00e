"""Reading a CSV of paths and labels as spreadsheets save it."""

import csv
import io
from pathlib import Path

from bdscreen.console import counted, warn
from bdscreen.errors import Error
from bdscreen.scanning import is_image_name

DELIMITERS = ",;\t"


def read_label_csv(file: Path) -> list[tuple[Path, str]]:
    """Return (image path, label) pairs. Relative paths start from the CSV's own folder."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise Error(f"{file} is not a UTF-8 text file. Save it as 'CSV UTF-8'.") from error
    pairs, unlabeled_lines = [], []
    for line, path, label in _rows(file, text):
        if path and label:
            pairs.append((_located(file.parent, path), label))
        elif path:
            unlabeled_lines.append(line)
        elif label:
            raise Error(f"Line {line} of {file} has the label '{label}' but no path.")
    if unlabeled_lines:
        warn(
            f"left out {counted(len(unlabeled_lines), 'row')} of {file} with no label, from line {unlabeled_lines[0]}."
        )
    if pairs and not any(path.exists() for path, _ in pairs):
        raise Error(f"No image listed in {file} exists, such as {pairs[0][0]}. Paths start from the CSV's folder.")
    return pairs


def _rows(file: Path, text: str) -> list[tuple[int, str, str]]:
    """(line number, path, label) for each row of the table."""
    try:
        tables = [_cells(text, delimiter) for delimiter in DELIMITERS]
    except csv.Error as error:
        raise Error(f"{file} cannot be read as CSV: {error}.") from error
    for table in tables:
        for index, (_, cells) in enumerate(table):
            header = [cell.lower() for cell in cells]
            if "path" in header and "label" in header:
                return _columns(file, table[index + 1 :], header.index("path"), header.index("label"), len(header))
    for table in tables:
        if table and all(len(cells) == 2 and is_image_name(Path(cells[0]).name) for _, cells in table):
            return _columns(file, table, 0, 1, 2)
    raise Error(f"{file} needs a header row with the columns 'path' and 'label'.")


def _cells(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    return [(line, cells) for line, cells in rows if any(cells)]


def _columns(
    file: Path, table: list[tuple[int, list[str]]], path: int, label: int, width: int
) -> list[tuple[int, str, str]]:
    rows = []
    for line, cells in table:
        if any(cells[width:]):
            raise Error(f"Line {line} of {file} has more cells than the header. Quote values that hold the separator.")
        padded = cells + [""] * width
        rows.append((line, padded[path], padded[label]))
    return rows


def _located(folder: Path, cell: str) -> Path:
    path = folder / cell
    return folder / cell.replace("\\", "/") if "\\" in cell and not path.exists() else path
