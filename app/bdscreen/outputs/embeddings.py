"""A .npy file of embeddings that grows with the rows."""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from bdscreen.errors import Error
from bdscreen.files import AppendedFile
from bdscreen.images.reading import Unreadable
from bdscreen.model.file import LARGEST_BATCH, ModelFile
from bdscreen.outputs.protocol import Screened, ScreeningOutput

BYTES_PER_VALUE = 4


class EmbeddingFile(ScreeningOutput):
    """Appends each image's embedding to a .npy file. Row i belongs to prediction row i, and is NaN for an error.

    With `rows_lag`, a stopped job may have written any number of embeddings more than of rows, and not only a batch.
    """

    arrays_needed = ("embedding",)

    def __init__(self, file: AppendedFile, width: int, earlier_rows: int, rows_lag: bool) -> None:
        self._file = file
        self._width = width
        self._count = earlier_rows
        row_bytes = width * BYTES_PER_VALUE
        size = len(self._header()) + earlier_rows * row_bytes
        most_ahead = math.inf if rows_lag else LARGEST_BATCH * row_bytes
        if earlier_rows and not 0 <= file.path.stat().st_size - size <= most_ahead:
            raise Error(
                f"Cannot resume {file.path}: it does not hold the embeddings of the {earlier_rows:,} rows written "
                "so far. Leave out --embeddings, or start again without --resume."
            )
        file.cut_to(size if earlier_rows else 0)
        file.replace_start(self._header())

    def add(self, batch: Sequence[Screened]) -> None:
        """Append the batch's embeddings, and update the number of rows in the header."""
        missing = np.full(self._width, np.nan)
        rows = [missing if isinstance(arrays, Unreadable) else arrays["embedding"] for _, arrays in batch]
        self._file.append(np.array(rows, "<f4").tobytes())
        self._count += len(rows)
        self._file.replace_start(self._header())

    def _header(self) -> bytes:
        """Return the file's header. NumPy pads it, so its length does not change as the first axis grows."""
        header = io.BytesIO()
        npy.write_array_header_1_0(
            header, {"descr": "<f4", "fortran_order": False, "shape": (self._count, self._width)}
        )
        return header.getvalue()


@contextmanager
def open_embeddings(path: Path, model: ModelFile, earlier_rows: int, rows_lag: bool) -> Iterator[EmbeddingFile]:
    """Open a file for the model's embeddings, keeping those of the first `earlier_rows` rows."""
    with AppendedFile(path) as file:
        yield EmbeddingFile(file, model.embedding_width, earlier_rows, rows_lag)
