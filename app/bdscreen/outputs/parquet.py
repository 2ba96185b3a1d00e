"""Prediction rows as Parquet."""

import os
from collections.abc import Callable, Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bdscreen.common.console import warn
from bdscreen.common.errors import Error, first_line
from bdscreen.common.files import native, portable, replacing
from bdscreen.common.parallel import batched
from bdscreen.outputs.row_formats import COLUMNS, SCORE_PREFIX, score_column
from bdscreen.outputs.rows import Columns, Prediction, row_of, to_record

ROWS_IN_A_GROUP = 10_000


def require_pyarrow() -> None:
    """Raise an Error that says how to install pyarrow, if it is missing."""
    if find_spec("pyarrow") is None:
        raise Error("Parquet needs pyarrow. Install it with `pip install pyarrow`.")


def write(rows: Callable[[], Iterable[Prediction]], path: Path, columns: Columns) -> None:
    """Write a Parquet file. `rows` is called twice, because the type of the path column depends on them."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = dict.fromkeys(COLUMNS, pa.string())
    types |= {"is_novel": pa.bool_(), "novelty": pa.float64(), "confidence": pa.float64()}
    if columns.has_frames:
        types |= {"frame": pa.int64(), "seconds": pa.float64()}
    if columns.refers:
        types["referred"] = pa.bool_()
    types |= dict.fromkeys(map(score_column, columns.scored), pa.float64())
    names = (portable(row.path) for row in rows())
    binary_paths = any(_valid(name) != name for name in names)
    if binary_paths:
        warn(f"some file names are not UTF-8, so the path column of {path} holds bytes.")
        types["path"] = pa.binary()

    def cells(row: Prediction) -> dict[str, object]:
        record = to_record(row)
        scores = record.pop("scores", None) or {}
        values = {name: _valid(value) if isinstance(value, str) else value for name, value in record.items()}
        values |= {score_column(name): score for name, score in scores.items()}
        if binary_paths:
            values["path"] = os.fsencode(row.path)
        return values

    schema = pa.schema(types)
    with replacing(path.resolve()) as temporary, temporary.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        for group in batched(rows(), ROWS_IN_A_GROUP):
            writer.write_table(pa.Table.from_pylist([cells(row) for row in group], schema))


def read(path: Path) -> Iterator[list[Prediction]]:
    """Yield the rows of a file that `write` wrote, in groups."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as file:
            for group in pq.ParquetFile(file).iter_batches(ROWS_IN_A_GROUP):
                yield [_restored(cells) for cells in group.to_pylist()]
    except (pa.ArrowException, KeyError, TypeError) as error:
        raise Error(f"Cannot resume {path}: `predict` did not write it ({first_line(error)}).") from error


def _restored(cells: dict[str, Any]) -> Prediction:
    scored = [column for column in cells if column.startswith(SCORE_PREFIX)]
    if scores := {column.removeprefix(SCORE_PREFIX): cells.pop(column) for column in scored}:
        given = {name: score for name, score in scores.items() if score is not None}
        cells["scores"] = None if cells["status"] == "error" else given
    path = cells["path"]
    return row_of(cells | {"path": os.fsdecode(path) if isinstance(path, bytes) else native(path)})


def _valid(text: str) -> str:
    """Return text that is valid UTF-8, with any other bytes escaped."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()
