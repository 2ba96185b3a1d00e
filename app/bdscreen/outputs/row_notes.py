"""Hidden files that hold a number for each row, such as the stamp that its image had when it was screened.

A note is found by what its row says, and not by the row's place. So no order in which a job was stopped, and no copy of
the rows from another day, can make a note pass for another row's.
"""

import os
import shutil
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from bdscreen.common.files import AppendedFile, beside, copy_permissions, portable, replacing
from bdscreen.inputs.stamps import number_of
from bdscreen.outputs.rows import Prediction, image_of

HEADER = struct.Struct("<8sQ")
SIGNATURE = b"bdnotes1"
NOTE = np.dtype([("row", "<u8"), ("value", "<u8")])


def fingerprint(row: Prediction) -> int:
    """Return a hash of a row's path and verdict, which is the same once the row has been written and read back."""
    path = portable(image_of(row)).removeprefix(f".{os.sep}")  # CSV puts that before a name like a formula.
    return number_of(f"{path}\0{row.closest_class}\0{row.novelty}")


class RowNotes:
    """An open file of notes. `setting` is a number that holds for the whole file, or None if the file is new."""

    def __init__(self, file: AppendedFile) -> None:
        self._file = file
        with file.from_start() as content:
            self.setting = setting_in(content.read(HEADER.size))

    def __len__(self) -> int:
        return len(self._notes())

    def begin(self, setting: int, keep: bool) -> None:
        """Prepare for `add`. With `keep`, the whole notes that are there stay."""
        kept = len(self) if keep else 0
        self._file.cut_to(HEADER.size + kept * NOTE.itemsize if kept else 0)
        self._file.replace_start(HEADER.pack(SIGNATURE, setting))
        self.setting = setting

    def add(self, rows: Iterable[int], values: Iterable[int]) -> None:
        """Append a note for each of these fingerprints."""
        self._file.append(np.array(list(zip(rows, values, strict=True)), NOTE).tobytes())

    def of(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        """Return the latest value for each of these fingerprints, or 0 where there is none."""
        notes = self._notes()[::-1]
        known, first = np.unique(notes["row"], return_index=True)
        if not len(known):
            return np.zeros(len(rows), np.uint64)
        wanted = np.asarray(rows, np.uint64)
        places = np.searchsorted(known, wanted).clip(max=len(known) - 1)
        return np.where(known[places] == wanted, notes["value"][first[places]], np.uint64(0))

    def replace(self, rows: np.ndarray, values: np.ndarray, setting: int) -> None:
        """Make these the only notes, all at once."""
        notes = np.empty(len(rows), NOTE)
        notes["row"], notes["value"] = rows, values
        with self._file.rewritten() as file:
            file.write(HEADER.pack(SIGNATURE, setting) + notes.tobytes())
        self.setting = setting

    def _notes(self) -> np.ndarray:
        with self._file.from_start() as file:
            content = b"" if self.setting is None else file.read()[HEADER.size :]
        return np.frombuffer(content, NOTE, len(content) // NOTE.itemsize)


@contextmanager
def notes_beside(output: Path, ending: str) -> Iterator[RowNotes]:
    """Open the notes that go with an output. Whoever may write to that may write to them."""
    path = beside(output.resolve(), ending)
    if path.exists() and not os.access(path, os.W_OK):
        with replacing(path, like=output) as own:
            shutil.copyfile(path, own)
    with AppendedFile(path) as file:
        copy_permissions(output, path)
        yield RowNotes(file)


def setting_in(start: bytes) -> int | None:
    """Return the `setting` of a file that starts with these bytes, or None if it is no file of notes."""
    is_whole = len(start) >= HEADER.size and start.startswith(SIGNATURE)
    return HEADER.unpack_from(start)[1] if is_whole else None
