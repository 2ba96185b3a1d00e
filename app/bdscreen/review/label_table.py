"""The review list as a label table, to be filled in."""

import csv
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TextIO

from bdscreen.common.content import content_key
from bdscreen.common.destinations import holds_labels
from bdscreen.common.files import portable
from bdscreen.outputs.cells import as_text, path_as_text
from bdscreen.review.ranking import Entry

COLUMNS = [
    *("path", "label", "none_of_these", "how_picked", "reason", "urgency"),
    *("novelty", "closest_class", "confidence", "near_duplicates", "content_key"),
]

# Yields the list's entries, each with the path or URL at which its image can be opened from any folder.
Located = Callable[[], Iterable[tuple[str, Entry]]]


def write_table(file: TextIO, entries: Located) -> None:
    """Write a row for each entry."""
    # Excel needs a byte order mark to read UTF-8. Scripts trip over one, so a file that is ASCII goes without.
    if not all(f"{portable(path)}{entry.row.closest_class}".isascii() for path, entry in entries()):
        file.write("\ufeff")
    writer = csv.writer(file)
    writer.writerow(COLUMNS)
    for path, entry in entries():
        row = entry.row
        verdict = [entry.reason, round(entry.urgency, 3), row.novelty, as_text(row.closest_class or ""), row.confidence]
        writer.writerow([path_as_text(path), "", "", "chosen", *verdict, entry.near_duplicates, key_at(path)])


def key_at(path: str) -> str:
    """Return a listed file's content key, by which its answer can never go to another image. A URL has none."""
    return content_key(Path(path)).hex() if os.path.isfile(path) else ""  # noqa: PTH113


def is_blank_table(path: Path) -> bool:
    """Tell whether a file is a review list in which nobody has answered."""
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        return re.findall(r"\w+", lines.readline(1000)) == COLUMNS and not holds_labels(path)
