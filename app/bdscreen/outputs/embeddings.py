"""A .npy file of embeddings that grows with the rows."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from bdscreen.common.destinations import Kind
from bdscreen.common.errors import Error
from bdscreen.common.files import AppendedFile, beside
from bdscreen.images.reading import Unreadable
from bdscreen.inputs.stamps import number_of
from bdscreen.model.file import LARGEST_BATCH
from bdscreen.outputs.protocol import Resumed, Screened, ScreeningOutput
from bdscreen.outputs.resuming import EarlierRows
from bdscreen.outputs.row_notes import HEADER, NOTE, RowNotes, fingerprint, notes_beside, setting_in
from bdscreen.outputs.row_places import RowPlace

BYTES_PER_VALUE = 4
INDEX_ENDING = "index"


def embeddings_kind(width: int, shard: str, rows: RowPlace | None) -> Kind:
    """Return the kind of one shard's embeddings. `rows` is its `--out`."""

    def recognizes(path: Path) -> bool:
        count, own_width = _shape_of(path)
        index = beside(path.resolve(), INDEX_ENDING)
        if not index.is_file():  # Any program may have saved such an array, so it must fit the rows.
            expected = rows.count() if rows and own_width == width else 0
            return 0 < expected <= count <= expected + LARGEST_BATCH * bool(rows and rows.is_resumed)
        with index.open("rb") as notes:
            is_of_shard = setting_in(notes.read(HEADER.size)) == number_of(shard)
        noted = (index.stat().st_size - HEADER.size) // NOTE.itemsize
        return is_of_shard and own_width > 0 and (not noted or 0 <= count - noted <= LARGEST_BATCH)

    return Kind("the embeddings of an earlier job" + " on this shard" * bool(shard), (".npy",), recognizes)


class EmbeddingFile(ScreeningOutput):
    """Appends each image's embedding to a .npy file. Row i belongs to prediction row i, and is NaN for an error.

    The `index` notes for each prediction row where its embedding is, counted from 1. An `earlier` row that has none
    is marked as not usable, so that its image is screened again.
    """

    arrays_needed = ("embedding",)

    def __init__(
        self, file: AppendedFile, index: RowNotes, width: int, shard: str, earlier: EarlierRows | None
    ) -> None:
        self._file = file
        self._index = index
        self._width = width
        self._shard = number_of(shard)
        self._earlier = earlier
        self._count = 0
        self._header_bytes = len(self._header(0))
        if earlier and earlier.count:
            self._resume(earlier)

    def start(self) -> None:
        """Cut the file back to the embeddings that are kept."""
        is_unindexed = self._index.setting is None
        self._index.begin(self._shard, keep=bool(self._count))
        if self._count and self._earlier and is_unindexed:
            self._index.add(self._earlier.fingerprints, range(1, self._count + 1))
        self._file.cut_to(self._offset(self._count) if self._count else 0)
        self._file.replace_start(self._header(self._count))

    def add(self, batch: Sequence[Screened]) -> None:
        """Append the batch's embeddings, and update the number of rows in the header."""
        missing = np.full(self._width, np.nan)
        rows = [missing if isinstance(arrays, Unreadable) else arrays["embedding"] for _, arrays in batch]
        self._file.append(np.array(rows, "<f4").tobytes())
        places = range(self._count + 1, self._count + len(rows) + 1)
        self._count += len(rows)
        self._file.replace_start(self._header(self._count))
        self._index.add((fingerprint(row) for row, _ in batch), places)

    def add_earlier(self, resumed: Resumed) -> None:
        """Put the embeddings in the order that the rows end in."""
        places, in_order = self._index.of(resumed.noted_as), np.arange(1, len(resumed.fingerprints) + 1)
        if len(places) == self._count and np.array_equal(places, in_order):
            if not np.array_equal(resumed.noted_as, resumed.fingerprints):
                self._index.replace(resumed.fingerprints, in_order, self._shard)
            return
        missing = np.full(self._width, np.nan, "<f4").tobytes()
        with self._file.rewritten() as new, self._file.from_start() as old:
            new.write(self._header(len(places)))
            for place in map(int, places):
                old.seek(self._offset(max(place - 1, 0)))
                new.write(old.read(len(missing)) if place else missing)
            new.flush()
            os.fsync(new.fileno())
            # The old index must never meet the new file. A job that is stopped with none screens all images again.
            self._index.begin(self._shard, keep=False)
        self._index.replace(resumed.fingerprints, np.where(places, in_order, 0), self._shard)

    def _resume(self, earlier: EarlierRows) -> None:
        if any(earlier.inherited):
            raise Error(
                f"Cannot resume {self._file.path}: the model has been updated, and two models' embeddings cannot be "
                "compared. Leave out --embeddings, or run once without --resume, which screens every image again."
            )
        count, width = _shape_of(self._file.path)
        places = self._index.of(earlier.fingerprints)
        if self._index.setting is None:
            places = np.arange(1, earlier.count + 1) * (0 <= count - earlier.count <= LARGEST_BATCH)
        self._count = earlier.count if self._index.setting is None else len(self._index)
        is_whole = self._count <= count and self._file.path.stat().st_size >= self._offset(self._count)
        if width != self._width or not is_whole or (self._index.setting is None and not places.any()):
            raise Error(
                f"Cannot resume {self._file.path}: it does not hold the embeddings of the rows that are "
                "written so far. Leave out --embeddings, or start again without --resume."
            )
        for number in np.flatnonzero(places == 0):
            earlier.usable[number] = False

    def _offset(self, rows: int) -> int:
        return self._header_bytes + rows * self._width * BYTES_PER_VALUE

    def _header(self, count: int) -> bytes:
        """Return the file's header. NumPy pads it, so its length does not change as the first axis grows."""
        header = io.BytesIO()
        npy.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (count, self._width)})
        return header.getvalue()


@contextmanager
def open_embeddings(path: Path, width: int, shard: str, earlier: EarlierRows | None) -> Iterator[EmbeddingFile]:
    """Open a file for embeddings of this width, and keep those of the `earlier` rows."""
    with AppendedFile(path) as file, notes_beside(path, INDEX_ENDING) as index:
        yield EmbeddingFile(file, index, width, shard, earlier)


def _shape_of(path: Path) -> tuple[int, int]:
    """Return the shape of a .npy file's float32 matrix, or (0, 0) if it holds anything else."""
    with suppress(ValueError), path.open("rb") as file:
        if npy.read_magic(file) == (1, 0):
            shape, is_transposed, dtype = npy.read_array_header_1_0(file)
            if len(shape) == 2 and dtype == "<f4" and not is_transposed:
                return shape[0], shape[1]
    return 0, 0
