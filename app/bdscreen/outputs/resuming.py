"""`--resume`: which of an earlier job's rows still hold, which files to screen, and the order of the rows in the end.

Rows are known by their numbers in the file. New ones are appended, so a job that is stopped loses nothing, and the file
is put in order once all are there.
"""

import os
from array import array
from collections.abc import Callable, Iterable, Iterator
from functools import cache

import numpy as np

from bdscreen.common.files import has_gone
from bdscreen.common.urls import is_url, public
from bdscreen.images.video.names import PARTLY_READ
from bdscreen.inputs.path_set import Identities, TemporaryDatabase
from bdscreen.inputs.sources import Inputs
from bdscreen.inputs.stamps import Stamp, number_of, stamp_of
from bdscreen.outputs.row_notes import fingerprint
from bdscreen.outputs.rows import Framed, Prediction

Stamped = tuple[str, Stamp | None]

SCHEMA = "CREATE TABLE rows (file BLOB PRIMARY KEY, first, last, is_video, path) WITHOUT ROWID"
IN_ORDER = "SELECT first, last, is_video, path FROM rows ORDER BY first"


def part_stamp(stamp: Stamp, every: float | None, place: int, is_last: bool) -> int:
    """Return the stamp of one of a video's rows. Together they show that all are there, and were taken this often."""
    return number_of(f"{stamp.number} {float(every or 0)} {place} {is_last}")


class EarlierRows:
    """The rows that a job resumes, and their fate as its images are found.

    Attributes:
        fingerprints: Of each row.
        verdicts: Each row's `label` and `is_novel`.
        inherited: For each row, whether a model wrote it that came before the one with `model_id`.
        usable: For each row, whether it may be kept if its file is unchanged. An error row never is, except
            that of a video which was partly read.
        stamps: For each row, the number of the stamp that its file had, or 0 if that is not known.
        changed: For each row that is kept, when its file last changed, or 0 if that is not known.
        unchanged_since: With no stamp, a row holds if its file has not changed since this time.
        has_secrets: Whether a row's path is a URL with a password or a signature.
    """

    def __init__(self, rows: Iterable[Prediction], model_id: str, every: float | None) -> None:
        self._every = every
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
        self._latest = TemporaryDatabase(SCHEMA)
        self._latest.run_for_each("REPLACE INTO rows VALUES (?, ?, ?, ?, ?)", self._entries(rows))
        self.count = self._next_number = len(self.fingerprints)
        self.changed = array("d", [0]) * self.count
        self.gone = 0
        self.inputs_are_new = False
        self._found = bytearray(self.count)
        self._unlisted = np.zeros(self.count, bool)
        self._of_inputs, self._of_others = array("q"), array("q")
        self._growing = self._of_inputs

    def renew_inherited(self, fingerprints: np.ndarray) -> None:
        """Have the images of these rows screened again, if an earlier model wrote them or if they `follow` a move."""
        self._unlisted = np.isin(self.fingerprints, fingerprints)
        for number in np.flatnonzero(self._unlisted & np.array(self.inherited, bool)):
            self.usable[number] = False

    def files(self) -> Iterator[tuple[str, int]]:
        """Yield each file's path, with the stamp of its first row."""
        return ((os.fsdecode(name), self.stamps[first]) for first, _, _, name in self._latest.run(IN_ORDER))

    def follow(self, path_of: Callable[[str], str]) -> None:
        """Look for the files at their new paths. Of two rows that meet at one, the later counts."""
        before, self._latest = self._latest, TemporaryDatabase(SCHEMA)
        for first, last, is_video, name in before.run(IN_ORDER):
            path = path_of(old := os.fsdecode(name))
            if path != old and self._unlisted[first : last + 1].any():  # The list knows them by their old paths.
                self.usable[first] = False
            entry = self._key(path), first, last, is_video, os.fsencode(path)
            self._latest.run("REPLACE INTO rows VALUES (?, ?, ?, ?, ?)", *entry)

    def outdated(self, images: Iterable[Stamped], inputs: Inputs) -> Iterator[Stamped]:
        """Yield the images that need new rows, which must be appended in this order. Call `expect_row` for each."""
        any_is_there = not inputs.has_a_list  # A list may name files that are missing.
        for path, stamp in images:
            any_is_there = any_is_there or stamp is not None or is_url(path)
            found = self._latest.run(
                "SELECT first, last, is_video FROM rows WHERE file = ?", self._key(path)
            ).fetchone()
            if not (found and self._keeps(range(found[0], found[1] + 1), found[2], stamp, self._of_inputs)):
                yield path, stamp
        self.inputs_are_new = 0 < len(self._of_inputs) == self._next_number - self.count
        yield from self._among_those_not_found(inputs)
        if self.count and not self._of_others and not (inputs.found_any and (any_is_there or not self.gone)):
            raise inputs.nothing_found()  # A disk that is not mounted must not cost every row.

    def expect_row(self) -> None:
        """Give a place in the order to one new row of the file that `outdated` yielded last."""
        self._growing.append(self._next_number)
        self._next_number += 1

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
        self._growing = self._of_others
        for first, last, is_video, name in self._latest.run(IN_ORDER):
            if self._found[first]:
                continue
            path, numbers = os.fsdecode(name), range(first, last + 1)
            if inputs.cover(path) or (inputs.has_a_list and not is_url(path) and has_gone(path)):
                self.gone += len(numbers)
            elif is_url(path) or (stamp := stamp_of(path)) is None:
                self._of_others.extend(numbers)
            elif not self._keeps(numbers, is_video, stamp, self._of_others):
                yield path, stamp

    def _keeps(self, numbers: range, is_video: bool, stamp: Stamp | None, order: "array[int]") -> bool:
        """Tell whether all of a file's earlier rows still hold, and if so give them the next places in `order`."""
        for number in numbers:
            self._found[number] = True
        if not stamp or 0 in self.usable[numbers.start : numbers.stop]:
            return False
        if is_video:
            expected = (
                part_stamp(stamp, self._every, place, each == numbers[-1]) for place, each in enumerate(numbers)
            )
            if self.stamps[numbers.start : numbers.stop] != array("Q", expected):
                return False
        elif self._is_unchanged(numbers.start, stamp):
            self.stamps[numbers.start] = stamp.number
        else:
            return False
        for number in numbers:
            self.changed[number] = stamp.changed or 0
        order.extend(numbers)
        return True

    def _is_unchanged(self, number: int, stamp: Stamp) -> bool:
        if self.stamps[number]:
            return self.stamps[number] == stamp.number
        return stamp.changed is not None and stamp.changed < self.unchanged_since

    def _entries(self, rows: Iterable[Prediction]) -> Iterator[tuple[bytes, int, int, bool, bytes]]:
        """Yield for each row its file's entry so far. A video's rows follow each other, with any error last."""
        first, path, latest_frame = 0, "", None
        for number, row in enumerate(rows):
            frame = row.frame if isinstance(row, Framed) else None
            goes_on = row.path == path and latest_frame is not None and (frame is None or frame > latest_frame)
            first, path, latest_frame = first if goes_on else number, row.path, frame
            self._note(row, may_be_kept=row.status == "ok" or (goes_on and str(row.error).startswith(PARTLY_READ)))
            yield self._key(path), first, number, goes_on or frame is not None, os.fsencode(path)

    def _note(self, row: Prediction, may_be_kept: bool) -> None:
        has_secret = public(row.path) != row.path
        self.has_secrets |= has_secret
        self.fingerprints.append(fingerprint(row))
        self.verdicts.append(self._shared(row.label, row.is_novel))
        self.inherited.append(row.model != self._model_id)
        self.usable.append(may_be_kept and not has_secret)

    def _key(self, path: str) -> bytes:
        return os.fsencode(self._identity(path))
