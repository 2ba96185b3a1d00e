"""Prediction rows as CSV and as JSON Lines, both ways."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from dataclasses import fields

from bdscreen.common.files import native
from bdscreen.outputs.cells import as_text, from_text, path_as_text
from bdscreen.outputs.rows import PLAIN, Columns, Framed, Prediction, Referral, Scored, row_of, to_record

COLUMNS = [field.name for field in fields(Prediction)]
FRAME_COLUMNS = ["frame", "seconds"]
TRUTH = {"true": True, "false": False}
SCORE_PREFIX = "score_"
JSON_ROW_START = b'{"path": '


def score_column(class_name: str) -> str:
    """Return the name of the column that holds a class's score, in CSV and in Parquet."""
    return SCORE_PREFIX + class_name


def columns_in(header: str) -> Columns:
    """Return the additions that a CSV's first line would stand for, if `predict` wrote it."""
    added = next(csv.reader([header]), [])[len(COLUMNS) :]
    scored = (name.removeprefix(SCORE_PREFIX) for name in added if name.startswith(SCORE_PREFIX))
    return Columns("referred" in added, tuple(scored), "frame" in added)


class Csv:
    """Rows as CSV, with a header. No cell is one that a spreadsheet would run as a formula."""

    def __init__(self, columns: Columns = PLAIN) -> None:
        self.columns = columns
        text = io.StringIO()
        added = FRAME_COLUMNS * columns.has_frames + ["referred"] * columns.refers
        csv.writer(text).writerow([*COLUMNS, *added, *map(score_column, columns.scored)])
        self.header = text.getvalue()

    def encode(self, rows: Iterable[Prediction]) -> str:
        """Return a CSV record for each row."""
        text = io.StringIO()
        csv.writer(text).writerows(
            (
                path_as_text(row.path),
                row.status,
                row.label and as_text(row.label),
                None if row.is_novel is None else str(row.is_novel).lower(),
                row.novelty,
                row.closest_class and as_text(row.closest_class),
                row.confidence,
                row.error and as_text(row.error),
                as_text(row.model),
                *([row.frame, row.seconds] if isinstance(row, Framed) else []),
                *([str(row.referred).lower()] if isinstance(row, Referral) else []),
                *(map((row.scores or {}).get, self.columns.scored) if isinstance(row, Scored) else []),
            )
            for row in rows
        )
        return text.getvalue()

    def records(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        """Yield the whole records, each of which may span lines. One that a crash cut off at the end is dropped."""
        record = b""
        for line in lines:
            record += line
            # A file name may hold a newline, which is then inside quotes.
            if record.endswith(b"\n") and record.count(b'"') % 2 == 0:
                yield record
                record = b""
            elif len(record) > csv.field_size_limit():
                raise ValueError("a quote is never closed")

    def decode(self, record: str) -> Prediction:
        """Return the row that a CSV record holds."""
        cells = next(csv.reader([record]))
        row = self._prediction(*cells[: len(COLUMNS)])
        if len(cells) == len(COLUMNS) and self.columns == PLAIN:
            return row
        values, rest = vars(row).copy(), cells[len(COLUMNS) :]
        if self.columns.has_frames:
            frame, seconds, *rest = rest
            values |= {"frame": int(frame) if frame else None, "seconds": float(seconds) if seconds else None}
        if self.columns.refers:
            referred, *rest = rest
            values["referred"] = TRUTH[referred]
        scores = zip(self.columns.scored, rest, strict=True)
        if self.columns.scored:  # A cell is empty if the row's model has no such class.
            values["scores"] = None if row.status == "error" else {name: float(cell) for name, cell in scores if cell}
        return row_of(values)

    @staticmethod
    def _prediction(*cells: str) -> Prediction:
        path, status, label, is_novel, novelty, closest, confidence, error, model = cells
        if status == "error":
            return Prediction(
                path=native(path), status="error", label=label or None, error=from_text(error), model=from_text(model)
            )
        if error or status != "ok":
            raise ValueError("someone has written in the row")
        return Prediction(
            path=native(path),
            status="ok",
            label=from_text(label),
            is_novel=TRUTH[is_novel],
            novelty=float(novelty),
            closest_class=from_text(closest),
            confidence=float(confidence),
            model=from_text(model),
        )


class JsonLines:
    """Rows as one JSON object on each line."""

    header = ""

    def __init__(self, columns: Columns = PLAIN) -> None:
        self.columns = columns

    def encode(self, rows: Iterable[Prediction]) -> str:
        """Return a line for each row."""
        return "".join(json.dumps(to_record(row)) + "\n" for row in rows)

    def records(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        """Yield the whole lines. A last line that is cut off must at least start as a row does."""
        for line in lines:
            if line.endswith(b"\n"):
                yield line
            elif not JSON_ROW_START.startswith(line.rstrip(b"\0")[: len(JSON_ROW_START)]):
                raise ValueError("the last line is no row")

    def decode(self, record: str) -> Prediction:
        """Return the row that a line holds."""
        values = json.loads(record)
        return row_of({**values, "path": native(values["path"])})


# A text format that rows can be appended in, and read back from.
RowFormat = Csv | JsonLines
