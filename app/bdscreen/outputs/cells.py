"""Keeping names text when a spreadsheet opens a CSV file."""

import csv
import io
import os
import re
from collections.abc import Iterable, Mapping, Sequence

from bdscreen.common.files import portable

# What starts as a formula does, after any quotes, unless it is a plain signed number.
_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)'*[=+\-@\t\r]")


def as_text(value: str) -> str:
    """Return a CSV cell for a name, with a leading quote if a spreadsheet would run it as a formula."""
    return f"'{value}" if _FORMULA.match(value) else value


def from_text(cell: str) -> str:
    """Return the name that `as_text` turned into this cell."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def path_as_text(path: str) -> str:
    """Return a CSV cell for a path. It is guarded by "./" in place of a quote, so it still opens the file."""
    return portable(f"{os.curdir}{os.sep}{path}" if _FORMULA.match(path) else path)


def csv_text(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    """Return a CSV with a header, in which the `path` and every other text is guarded."""

    def cell(column: str, value: object) -> object:
        if column == "path":
            return path_as_text(str(value))
        return as_text(value) if isinstance(value, str) else value

    text = io.StringIO()
    writer = csv.DictWriter(text, columns)
    writer.writeheader()
    writer.writerows({column: cell(column, value) for column, value in row.items()} for row in rows)
    return text.getvalue()
