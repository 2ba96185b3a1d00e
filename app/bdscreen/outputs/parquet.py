"""Prediction rows as Parquet."""

import os
from collections.abc import Callable, Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path

from bdscreen.console import warn
from bdscreen.errors import Error, first_line
from bdscreen.files import native, portable, replacing
from bdscreen.outputs.row_formats import COLUMNS
from bdscreen.outputs.rows import Prediction, Referral, to_record
from bdscreen.parallel import batched

ROWS_IN_A_GROUP = 10_000


def require_pyarrow() -> None:
    """Raise an Error that says how to install pyarrow, if it is missing."""
    if find_spec("pyarrow") is None:
        raise Error("Parquet needs pyarrow. Install it with `pip install pyarrow`.")


def write(rows: Callable[[], Iterable[Prediction]], path: Path) -> None:
    """Write a Parquet file. `rows` is called more than once, because the columns and their types depend on them."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = dict.fromkeys(COLUMNS, pa.string())
    types |= {"is_novel": pa.bool_(), "novelty": pa.float64(), "confidence": pa.float64()}
    if isinstance(next(iter(rows()), None), Referral):
        types["referred"] = pa.bool_()
    names = (portable(row.path) for row in rows())
    binary_paths = any(_valid(name) != name for name in names)
    if binary_paths:
        warn(f"some file names are not UTF-8, so the path column of {path} holds bytes.")
        types["path"] = pa.binary()

    def cells(row: Prediction) -> dict[str, object]:
        values = {name: _valid(value) if isinstance(value, str) else value for name, value in to_record(row).items()}
        if binary_paths:
            values["path"] = os.fsencode(row.path)
        return values

    schema = pa.schema(types)
    with replacing(path) as temporary, temporary.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        for group in batched(rows(), ROWS_IN_A_GROUP):
            writer.write_table(pa.Table.from_pylist([cells(row) for row in group], schema))


def read(path: Path) -> Iterator[list[Prediction]]:
    """Yield the rows of a file that `write` wrote, in groups."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def restored(name: str | bytes) -> str:
        return os.fsdecode(name) if isinstance(name, bytes) else native(name)

    try:
        with path.open("rb") as file:
            for group in pq.ParquetFile(file).iter_batches(ROWS_IN_A_GROUP):
                kind = Referral if "referred" in group.schema.names else Prediction
                yield [kind(**row | {"path": restored(row["path"])}) for row in group.to_pylist()]
    except (pa.ArrowException, KeyError, TypeError) as error:
        raise Error(f"Cannot resume {path}: `predict` did not write it ({first_line(error)}).") from error


def _valid(text: str) -> str:
    """Return text that is valid UTF-8, with any other bytes escaped."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()
