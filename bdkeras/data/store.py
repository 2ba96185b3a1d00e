"""Arrays of one shape on disk, found by the content of the file that they came from."""

import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import DTypeLike

from bdscreen.common import console
from bdscreen.common.content import KEY_BYTES
from bdscreen.common.errors import Error
from bdscreen.common.files import writing_to

# What the index holds for each row: its key and its checksum.
ENTRY = struct.Struct(f"<{KEY_BYTES}sI")


class Store:
    """Arrays of one shape in a folder on disk, each found by its content key.

    It is append-only and memory-mapped, so it may outgrow memory, and filling it can be interrupted or shared.
    A row is checked when its key is first asked for. A damaged one counts as absent, and can be added again.
    A failure to write names the folder, and ends with `advice` if that is given.
    """

    def __init__(self, folder: Path, shape: tuple[int, ...], dtype: DTypeLike, advice: str = "") -> None:
        with writing_to(folder, advice):
            folder.mkdir(parents=True, exist_ok=True)
        self._advice = advice
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self._row_bytes = int(np.prod(shape)) * self.dtype.itemsize
        self.folder = folder
        self._index_file = folder / "index.bin"
        self._rows_file = folder / "rows.bin"
        self._claims_file = folder / "claims.bin"
        self._lock = FileLock(folder / ".lock")
        self._row_of: dict[bytes, int] = {}
        self._unchecked: dict[bytes, tuple[int, int]] = {}
        self._damaged: set[bytes] = set()
        self._mapped = np.empty((0, *shape), dtype)
        self._count = 0
        with self._writing():
            self._catch_up()

    def __contains__(self, key: bytes) -> bool:
        if key in self._unchecked:
            row, checksum = self._unchecked.pop(key)
            if _checksum(key, self._read(row)) == checksum:
                self._row_of[key] = row
            else:
                self._damaged.add(key)
        return key in self._row_of

    def rows_of(self, keys: Sequence[bytes]) -> np.ndarray:
        """Return the keys' row numbers in `array()`."""
        for key in keys:
            if key not in self:
                raise KeyError(key)
        return np.array([self._row_of[key] for key in keys], dtype=np.int64)

    def __getitem__(self, key: bytes) -> np.ndarray:
        return self._read(int(self.rows_of([key])[0]))

    def _read(self, row: int) -> np.ndarray:
        """Return a copy of one row. Through `array`, all that was ever read would count as the process's memory."""
        with self._rows_file.open("rb", buffering=0) as file:
            file.seek(row * self._row_bytes)
            return np.frombuffer(file.read(self._row_bytes), self.dtype).reshape(self.shape)

    def array(self) -> np.ndarray:
        """Return all rows as a read-only array that is read from disk as it is used."""
        if len(self._mapped) != self._count:
            self._mapped = np.memmap(self._rows_file, self.dtype, "r", shape=(self._count, *self.shape))
        return self._mapped

    def lacking(self, keys: Iterable[bytes]) -> list[bytes]:
        """Return the keys that have no sound row by now, in order and once each, with a warning of damaged rows."""
        with self._writing():
            self._catch_up()
        missing = [key for key in dict.fromkeys(keys) if key not in self]
        if damaged := self._damaged.intersection(missing):
            self._damaged -= damaged
            console.warn(f"{console.counted(len(damaged), 'damaged row')} in {self.folder} will be made again.")
        return missing

    def claim(self, keys: Iterable[bytes]) -> list[bytes]:
        """Return the keys whose rows nobody has added or set out to add, and note that the caller will add them.

        A claim is only advice, as its maker may have died. So come back at the end for what is still `lacking`.
        """
        with self._writing(), self._claims_file.open("ab+") as file:
            self._catch_up()
            file.seek(0)
            claimed = {key for key in iter(lambda: file.read(KEY_BYTES), b"") if len(key) == KEY_BYTES}
            free = [key for key in keys if key not in claimed and key not in self]
            file.truncate(0)
            file.write(b"".join([key for key in claimed if key not in self] + free))
        return free

    def add(self, keys: Sequence[bytes], rows: np.ndarray) -> None:
        """Append a row for each key. A key that has a sound row keeps it, so that all runs see the same numbers."""
        rows = rows.astype(self.dtype).reshape(len(keys), *self.shape)
        with self._writing():
            self._catch_up()
            new = {key: row for key, row in zip(keys, rows, strict=True) if key not in self}
            # Rows go first: a key on disk promises that its row is whole.
            with self._rows_file.open("ab") as file:
                file.write(b"".join(row.tobytes() for row in new.values()))
            with self._index_file.open("ab") as file:
                file.write(b"".join(ENTRY.pack(key, _checksum(key, row)) for key, row in new.items()))
            self._row_of |= {key: row for row, key in enumerate(new, self._count)}
            self._count += len(new)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with writing_to(self.folder, self._advice), self._lock:
            yield

    def _catch_up(self) -> None:
        """Take in what has been added, by anyone, and drop what a crash left half written."""
        with self._index_file.open("ab+") as index, self._rows_file.open("ab+") as rows:
            whole = min(index.tell() // ENTRY.size, rows.tell() // self._row_bytes)
            if whole < self._count:
                raise Error(f"{self.folder} was emptied while this command used it. Run the command again.")
            for file, size in ((index, whole * ENTRY.size), (rows, whole * self._row_bytes)):
                if file.tell() > size:
                    file.truncate(size)
            index.seek(self._count * ENTRY.size)
            for row, (key, checksum) in enumerate(ENTRY.iter_unpack(index.read()), self._count):
                # A key comes again only to replace a damaged row, so the last one counts.
                if key not in self._row_of:
                    self._unchecked[key] = row, checksum
            self._count = whole


def _checksum(key: bytes, row: np.ndarray) -> int:
    """Return the checksum of a row. It covers the key too, so that no row can pass for another's."""
    return zlib.crc32(row.tobytes(), zlib.crc32(key))
