"""Reading a CSV of paths and labels as spreadsheets save it, and writing one."""

import csv
import io
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from bdkeras.data.labels import NONE_OF_THESE, Label, Picked
from bdscreen.console import counted, warn
from bdscreen.errors import Error
from bdscreen.files import native, write_text
from bdscreen.images.formats import is_image_name
from bdscreen.outputs.cells import as_text, from_text, path_as_text

DELIMITERS = ",;\t"
NOT_UTF_8 = re.compile("[\udc80-\udcff]")
COLUMNS = ("path", "label", "none_of_these", "how_picked", "label_checked")
YES, NO = ("yes", "y", "x", "true", "1"), ("", "no", "n", "false", "0")
PICKED: Mapping[str, Picked] = {"": "given", "given": "given", "random": "random", "chosen": "chosen"}

# A line's number, and its cells in those of COLUMNS that the file has.
Row = tuple[int, dict[str, str]]


def read_label_csv(file: Path, needs_labels: bool = True) -> list[Label]:
    """Return the labels in a CSV. Relative paths start from its own folder.

    Without `needs_labels`, it is read as a list of examples of "none of these": a row needs no label, and gets the
    name "" if it has none. If it has the column `none_of_these`, only the rows that are marked there count.
    """
    text = file.read_bytes().decode("utf-8-sig", "surrogateescape")
    wrong_encoding = Error(f"{file} is not a UTF-8 text file. Save it as 'CSV UTF-8'.")
    if "\0" in text:
        raise wrong_encoding
    labels, unlabeled_lines = [], []
    for line, cells in _rows(file, text, COLUMNS[:2] if needs_labels else COLUMNS[:1]):
        path = cells["path"]
        if path.strip('\ufeff" ').lower() == "path" and cells.get("label", "label").strip().lower() == "label":
            continue  # Files that were joined repeat the header.
        name = _name(file, line, cells)
        if not path.strip():
            if name:
                raise Error(f"Line {line} of {file} has the label '{name}' but no path.")
        elif bool(name) if needs_labels else (name == NONE_OF_THESE or "none_of_these" not in cells):
            image = _located(file.parent, path)
            # Bytes that are not UTF-8 are right only as the name of a file that is really called so.
            if NOT_UTF_8.search(name) or (NOT_UTF_8.search(path) and not _exists(image)):
                raise wrong_encoding
            picked = PICKED[_word(file, line, cells, "how_picked", PICKED)]
            labels.append(Label(image, name, picked, _word(file, line, cells, "label_checked", YES + NO) in YES))
        else:
            unlabeled_lines.append(line)
    if unlabeled_lines and needs_labels:
        warn(
            f"left out {counted(len(unlabeled_lines), 'row')} of {file} with no label, from line {unlabeled_lines[0]}."
        )
    if labels and not any(_exists(label.path) for label in labels):
        raise Error(f"No image listed in {file} exists, such as {labels[0].path}. Paths start from the CSV's folder.")
    return labels


def has_answers(file: Path) -> bool:
    """Tell whether any row of a label CSV has been filled in."""
    rows = _rows(file, file.read_bytes().decode("utf-8-sig", "surrogateescape"), COLUMNS[:2])
    return any(_name(file, line, cells) for line, cells in rows)


def write_label_csv(file: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write rows with a `path` each, so that a spreadsheet opens them as text and they work from any folder."""
    text = io.StringIO()
    writer = csv.DictWriter(text, columns)
    writer.writeheader()
    for row in rows:
        cells = {name: as_text(value) if isinstance(value, str) else value for name, value in row.items()}
        writer.writerow(cells | {"path": path_as_text(str(Path(str(row["path"])).absolute()))})
    # Excel needs a byte order mark to read UTF-8. Scripts trip over one, so a file that is ASCII goes without.
    write_text(file, text.getvalue() if text.getvalue().isascii() else f"\ufeff{text.getvalue()}")


def _name(file: Path, line: int, cells: Mapping[str, str]) -> str:
    """Return a row's class, NONE_OF_THESE, or "" if it is not filled in."""
    label = cells.get("label", "").strip()
    if "\n" in label or "\r" in label:
        raise Error(f"A label that ends on line {line} of {file} spans several lines. Check for an unclosed quote.")
    # Without the column, these words are a class like any other.
    if "none_of_these" in cells and label.lower().strip("()") == "none of these":
        return NONE_OF_THESE
    if _word(file, line, cells, "none_of_these", YES + NO) in NO:
        return from_text(label)
    if label:
        raise Error(f"Line {line} of {file} has the label '{label}' and is marked none_of_these. Keep one of the two.")
    return NONE_OF_THESE


def _word(file: Path, line: int, cells: Mapping[str, str], column: str, allowed: Iterable[str]) -> str:
    if (word := cells.get(column, "").strip().lower()) not in allowed:
        expected = "random, chosen" if column == "how_picked" else "yes"
        raise Error(f"Line {line} of {file} has '{word}' under {column}, which takes {expected} or an empty cell.")
    return word


def _rows(file: Path, text: str, needed: Sequence[str]) -> list[Row]:
    """Return the rows, finding out the delimiter and the header, which has the `needed` columns.

    A table with no header is accepted if it has just those columns, or `path` and `label`, and the first names images.
    """
    try:
        tables = [_cells(text, delimiter) for delimiter in DELIMITERS]
    except csv.Error as error:
        raise Error(f"{file} cannot be read as CSV: {error}.") from error
    for table in tables:
        for index, (_, cells) in enumerate(table):
            header = ["_".join(cell.lower().replace("-", " ").split()) for cell in cells]
            if all(name in header for name in needed):
                return _columns(file, table[index + 1 :], header)
    for width in (2, len(needed)):
        for table in tables:
            if table and all(len(cells) == width and is_image_name(Path(cells[0].strip()).name) for _, cells in table):
                return _columns(file, table, COLUMNS[:width])
    names = " and ".join(f"'{name}'" for name in needed)
    raise Error(f"{file} needs a header row with the column{'s' * (len(needed) > 1)} {names}.")


def _cells(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    return [(reader.line_num, cells) for cells in reader if "".join(cells).strip()]


def _columns(file: Path, table: list[tuple[int, list[str]]], header: Sequence[str]) -> list[Row]:
    places = {name: header.index(name) for name in COLUMNS if name in header}
    rows = []
    for line, cells in table:
        if "".join(cells[len(header) :]).strip():
            raise Error(f"Line {line} of {file} has more cells than the header. Quote values that hold the separator.")
        padded = cells + [""] * len(header)
        rows.append((line, {name: padded[place] for name, place in places.items()}))
    return rows


def _located(folder: Path, cell: str) -> Path:
    """Return the file that a cell names. Backslashes and outer spaces count only if such a file exists."""
    tidied = folder / native(cell.strip().replace("\\", "/"))
    for spelling in (cell, cell.strip()):
        path = folder / native(spelling)
        if path == tidied or _exists(path):
            return path
    return tidied


def _exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (Path.exists raises on a name that is too long)
