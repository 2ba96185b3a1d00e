"""`--resume`: which of an earlier job's rows still hold, which files to screen, and the order of the rows in the end.

Rows are known by their numbers in the file. New ones are appended, so a job that is stopped loses nothing, and the file
is put in order once all are there.
"""

import os
from array import array
from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np

from bdscreen.common.files import has_gone
from bdscreen.common.urls import is_url, public
from bdscreen.inputs.path_set import Identities, TemporaryDatabase
from bdscreen.inputs.sources import Inputs
from bdscreen.inputs.stamps import Stamp, stamp_of
from bdscreen.outputs.row_notes import fingerprint
from bdscreen.outputs.rows import Prediction

Stamped = tuple[str, Stamp | None]


class EarlierRows:
    """The rows that a job resumes, and their fate as its images are found.

    Attributes:
        fingerprints: Of each row.
        verdicts: Each row's `label` and `is_novel`.
        inherited: For each row, whether a model wrote it that came before the one with `model_id`.
        usable: For each row, whether it may be kept if its file is unchanged. An error row never is.
        stamps: For each row, the number of the stamp that its file had, or 0 if that is not known.
        changed: For each row that is kept, when its file last changed, or 0 if that is not known.
        unchanged_since: With no stamp, a row holds if its file has not changed since this time.
        has_secrets: Whether a row's path is a URL with a password or a signature.
    """

    def __init__(self, rows: Iterable[Prediction], model_id: str) -> None:
        self._model_id = model_id
        self.fingerprints = array("Q")
        self.verdicts: list[tuple[str | None, bool | None]] = []
        self._shared = cache(lambda *verdict: verdict)  # So that a row takes a pointer, and not its own text.
        self.inherited = bytearray()
        self.usable = bytearray()
        self.stamps = array("Q")
        self.unchanged_since = 0.0
        self.has_secrets = False
        self._identity = Identities()
        self._latest = TemporaryDatabase("CREATE TABLE rows (file BLOB PRIMARY KEY, number, path) WITHOUT ROWID")
        self._latest.run_for_each("REPLACE INTO rows VALUES (?, ?, ?)", map(self._entry, rows))
        self.count = self._next_number = len(self.fingerprints)
        self.changed = array("d", [0]) * self.count
        self.gone = 0
        self.inputs_are_new = False
        self._found = bytearray(self.count)
        self._of_inputs, self._of_others = array("q"), array("q")

    def renew_inherited(self, fingerprints: np.ndarray) -> None:
        """Have the images of these rows screened again, if an earlier model wrote them."""
        for number in np.flatnonzero(np.isin(self.fingerprints, fingerprints) & np.array(self.inherited, bool)):
            self.usable[number] = False

    def outdated(self, images: Iterable[Stamped], inputs: Inputs) -> Iterator[Stamped]:
        """Yield the images that need a new row. Their rows must be appended in this order."""
        any_is_there = not inputs.has_a_list  # A list may name files that are missing.
        for path, stamp in images:
            any_is_there = any_is_there or stamp is not None or is_url(path)
            found = self._latest.run("SELECT number FROM rows WHERE file = ?", self._key(path)).fetchone()
            if not self._keeps(found[0] if found else None, stamp, self._of_inputs):
                yield path, stamp
        self.inputs_are_new = 0 < len(self._of_inputs) == self._next_number - self.count
        yield from self._among_those_not_found(inputs)
        if self.count and not self._of_others and not (inputs.found_any and (any_is_there or not self.gone)):
            raise inputs.nothing_found()  # A disk that is not mounted must not cost every row.

    @property
    def order(self) -> np.ndarray:
        """The numbers of the rows that the file ends with: any of other inputs, and then as a fresh job has them."""
        return np.array(self._of_others + self._of_inputs, np.int64)

    def _among_those_not_found(self, inputs: Inputs) -> Iterator[Stamped]:
        """Drop the rows of files that the inputs no longer hold, and yield any other file on disk that has changed.

        A list may name only the latest files, so beside one, a row stays for as long as its file does.
        """
        if all(self._found):
            return
        for number, name in self._latest.run("SELECT number, path FROM rows ORDER BY number"):
            if self._found[number]:
                continue
            path = os.fsdecode(name)
            if inputs.cover(path) or (inputs.has_a_list and not is_url(path) and has_gone(path)):
                self.gone += 1
            elif is_url(path) or (stamp := stamp_of(path)) is None:
                self._of_others.append(number)
            elif not self._keeps(number, stamp, self._of_others):
                yield path, stamp

    def _keeps(self, number: int | None, stamp: Stamp | None, order: "array[int]") -> bool:
        """Tell whether a file's earlier row still holds, and give that or its new row the next place in `order`."""
        if number is not None:
            self._found[number] = True
            if stamp and self.usable[number] and self._is_unchanged(number, stamp):
                self.stamps[number], self.changed[number] = stamp.number, stamp.changed or 0
                order.append(number)
                return True
        order.append(self._next_number)
        self._next_number += 1
        return False

    def _is_unchanged(self, number: int, stamp: Stamp) -> bool:
        if self.stamps[number]:
            return self.stamps[number] == stamp.number
        return stamp.changed is not None and stamp.changed < self.unchanged_since

    def _entry(self, row: Prediction) -> tuple[bytes, int, bytes]:
        has_secret = public(row.path) != row.path
        self.has_secrets |= has_secret
        self.fingerprints.append(fingerprint(row))
        self.verdicts.append(self._shared(row.label, row.is_novel))
        self.inherited.append(row.model != self._model_id)
        self.usable.append(row.status == "ok" and not has_secret)
        return self._key(row.path), len(self.fingerprints) - 1, os.fsencode(row.path)

    def _key(self, path: str) -> bytes:
        return os.fsencode(self._identity(path))
