"""Finding a table's header, and with it the delimiter."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from bdkeras.data.labels import LabelOptions
from bdkeras.data.tables.cells import Row, Table
from bdkeras.data.tables.locating import Locator
from bdscreen.common.errors import Error
from bdscreen.images.formats import IMAGE_SUFFIXES, suffix_of

ROWS_SEARCHED_FOR_A_HEADER = 1000
ROWS_SAMPLED = 1000
PATH_NAME = re.compile(
    r"(?:image|img|file|photo|picture)s?_?(?:file)?_?(?:name|path|id|url)?s?|paths?|fname|id|id_code"
)


@dataclass(frozen=True)
class Header:
    """A table with its column names. Its rows start after `line`. If no header `is_written`, the names are numbers."""

    table: Table
    line: int
    names: list[str]
    is_written: bool = True

    @cached_property
    def keys(self) -> list[str]:
        """The names in their standard spelling."""
        return [key_of(name) for name in self.names]

    def rows(self) -> Iterator[Row]:
        """Yield the rows below the header, each with at least a cell for every column."""
        for line, cells in self.table.rows():
            if line > self.line:
                yield line, cells + [""] * (len(self.names) - len(cells))

    def sample(self) -> list[list[str]]:
        """Return the cells of rows from all over the table, column by column."""
        rows = [cells for _, cells in islice(self.rows(), 0, None, max(1, self.table.length // ROWS_SAMPLED))]
        # Files that were joined repeat the header.
        rows = [cells for cells in rows if not self.is_written or list(map(key_of, cells[:2])) != self.keys[:2]]
        return [[cells[place] for cells in rows] for place in range(len(self.names))]

    def file_name(self, cell: str) -> str:
        """Return a cell as the name of a file, whatever the locale."""
        return cell if cell.isascii() else os.fsdecode(self.table.bytes_of(cell))


def key_of(name: str) -> str:
    """Return a column's name in lower case, with underscores between its words."""
    return "_".join(name.strip('\ufeff"# ').lower().replace("-", " ").split())


def find_header(tables: Sequence[Table], options: LabelOptions, locator: Locator, needs_labels: bool) -> Header | None:
    """Return the header, under the way of splitting the file that makes most sense; or None for an empty file."""
    starts = []
    for table in tables:
        rows: list[Row] = []
        with suppress(Error):  # The wrong delimiter may leave a quote open. If the right one does, it says so later.
            rows.extend(islice(table.rows(), ROWS_SEARCHED_FOR_A_HEADER))
        starts.append((table, rows))
    if not any(rows for _, rows in starts):
        for table in tables:
            next(table.rows(), None)  # Raises what was suppressed.
        return None

    named = {key_of(name) for name in (options.path_column, options.label_column) if name}
    for needed in (named, {"path", "label"} if needs_labels else {"path"}):
        for table, rows in starts:
            for index, (line, cells) in enumerate(rows):
                is_header = needed and not "".join(needed).isdigit() and needed <= set(map(key_of, cells))
                if is_header and not _is_prose(table, tables, cells, rows[index + 1 :]):
                    return Header(table, line, list(map(table.text_of, cells)))
    table, rows = max(starts, key=lambda start: _orderliness(start[1], needs_labels))
    return _guessed_header(table, rows, locator)


def _is_prose(table: Table, tables: Sequence[Table], cells: list[str], below: list[Row]) -> bool:
    """Tell whether a title's words pass for a header, which they can only when a text file is split at spaces."""
    is_split_at_spaces = len(tables) > 1 and table is tables[-1] and table.sheet is None
    return is_split_at_spaces and bool(below) and len(below[0][1]) != len(cells)


def _orderliness(rows: list[Row], needs_labels: bool) -> tuple[int, ...]:
    """Return a score that is highest for the right delimiter."""
    split = [cells for _, cells in rows if len(cells) > 1]
    with_image = sum(any(map(names_an_image, cells)) for cells in split)
    alone = sum(len(cells) == 1 and names_an_image(cells[0]) for _, cells in rows)
    is_named = any(PATH_NAME.fullmatch(key_of(cell)) for cells in split[:5] for cell in cells)
    # Spaces split nearly anything, so having several cells counts only as a yes or no.
    has_cells = 2 * len(split) > len(rows)
    least_cells = 2 if needs_labels else 1
    is_list = bool(rows) and all(names_an_image(cells[0]) and len(cells) >= least_cells for _, cells in rows)
    return is_list, with_image or (0 if needs_labels else alone), has_cells + is_named, bool(rows)


def _guessed_header(table: Table, rows: list[Row], locator: Locator) -> Header:
    """Return the row above the first image as the header; or for ids, the first row that has several cells."""
    first_image = next((index for index, (_, cells) in enumerate(rows) if any(map(names_an_image, cells))), None)
    above = rows[:first_image]
    wide = [(line, cells) for line, cells in above if sum(bool(cell.strip()) for cell in cells) > 1]
    named = [row for row in above if any(PATH_NAME.fullmatch(key_of(cell)) for cell in row[1])]
    if named:
        line, cells = next((row for row in named if row in wide), named[0])
    elif first_image is not None and wide:
        line, cells = wide[-1]
    elif wide and not any(map(locator.candidates, wide[0][1])):
        line, cells = wide[0]
    else:
        first_line, cells = rows[first_image] if first_image is not None else (wide or rows)[0]
        width = max(place for _, cells in rows[first_image:] for place, cell in enumerate(cells, 1) if cell.strip())
        return Header(table, first_line - 1, [str(number) for number in range(1, width + 1)], is_written=False)
    return Header(table, line, list(map(table.text_of, cells)))


def names_an_image(cell: str) -> bool:
    """Tell whether a cell is a path or an address with an image's extension."""
    return suffix_of(cell.strip().partition("?")[0]) in IMAGE_SUFFIXES or suffix_of(cell.strip()) in IMAGE_SUFFIXES
