"""The three places that rows can go: a file or URL, an open text stream, or a list."""

import sys
from array import array
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, compress, pairwise
from typing import TextIO, cast

import numpy as np

from bdscreen.common.files import writing_to
from bdscreen.common.printing import printable
from bdscreen.common.urls import public
from bdscreen.inputs.frames import Frames, VideoPart
from bdscreen.inputs.sources import Inputs
from bdscreen.inputs.stamps import stamp_of
from bdscreen.inputs.stored import with_answers
from bdscreen.outputs.moves import Home, Move
from bdscreen.outputs.protocol import Resumed, Screened, ScreeningOutput
from bdscreen.outputs.resuming import EarlierRows, part_stamp
from bdscreen.outputs.row_check import RowCheck
from bdscreen.outputs.row_files import RowFile
from bdscreen.outputs.row_formats import Csv
from bdscreen.outputs.row_notes import RowNotes, fingerprint
from bdscreen.outputs.rows import Columns, Prediction

MICROSECONDS = 1e6


class RowOutput(ScreeningOutput):
    """An output of the rows themselves, which may also hold those of an earlier job."""

    earlier: EarlierRows | None = None

    def to_screen(self, images: Iterable[str], inputs: Inputs, frames: Frames | None) -> Iterable[str | VideoPart]:
        """Return all that needs a row. With `frames`, a video's parts take its place."""
        return (each for path in images for each in frames.of(path) or [path]) if frames else images

    def resumed(self) -> Resumed | None:
        """Return what became of the earlier rows, if there are any, once all the images are screened."""
        return None


class RowsToFile(RowOutput):
    """Appends the rows to a file, and notes beside it each image's stamp, by which `--resume` tells a change.

    The setting of the `stamps` is `EarlierRows.unchanged_since`, in microseconds. Only rows on disk have a `home`.
    """

    def __init__(self, file: RowFile, stamps: RowNotes, home: Home | None) -> None:
        self.file = file
        self._stamps = stamps
        self._home = home
        self._move: Move | None = None
        self._waiting: deque[int] = deque()
        self._added = array("Q")
        self._check: RowCheck | None = None

    def resume(self, check: RowCheck, first_written: float, every: float | None) -> None:
        """Go on from the file's rows. If they came with no stamps, they hold for files older than `first_written`."""
        self._check = check
        self.earlier = earlier = EarlierRows(check.checked(self.file.earlier()), check.model_id, every)
        earlier.stamps = array("Q", self._stamps.of(earlier.fingerprints).tobytes())
        setting = self._stamps.setting
        earlier.unchanged_since = first_written if setting is None else setting / MICROSECONDS

    def to_screen(self, images: Iterable[str], inputs: Inputs, frames: Frames | None) -> Iterator[str | VideoPart]:
        """Yield the images, and the parts of the videos, whose files have no rows that still hold."""
        if self.earlier and self._home and self._home.former:
            self._move = Move(self._home.former, self._home.folder, self.earlier.files(), inputs)
            self.earlier.follow(self._move.path_of)
        # Stamped before it is read, so that a file which is still being written is read again next time.
        stamped = with_answers(stamp_of, images)
        for path, stamp in self.earlier.outdated(stamped, inputs) if self.earlier else stamped:
            if frames and (parts := frames.of(path)):
                for place, (part, following) in enumerate(pairwise(chain(parts, [None]))):
                    self._expect_row(part_stamp(stamp, frames.every, place, following is None) if stamp else 0)
                    yield cast(VideoPart, part)
            else:
                self._expect_row(stamp.number if stamp else 0)
                yield path

    def _expect_row(self, stamp: int) -> None:
        self._waiting.append(stamp)
        if self.earlier:
            self.earlier.expect_row()

    def start(self) -> None:
        """Cut the file back to its whole earlier rows, in the columns that this job needs, or to none."""
        since = self.earlier.unchanged_since if self.earlier else 0
        self._stamps.begin(round(since * MICROSECONDS), keep=bool(self.earlier))
        if check := self._check:
            self.file.recast(check.columns, check.conformed if check.needs_conforming else None)
        self.file.begin(keep=bool(self.earlier))
        if self._home and not (self.earlier and self._home.former):
            self._home.settle()

    def add(self, batch: Sequence[Screened]) -> None:
        """Append the batch's rows."""
        rows = [row for row, _ in batch]
        fingerprints = list(map(fingerprint, rows))
        self._stamps.add(fingerprints, [self._waiting.popleft() for _ in rows])
        self.file.write(rows)
        if self.earlier:
            self._added.extend(fingerprints)

    def resumed(self) -> Resumed | None:
        """Return what became of the earlier rows, if the job is resumed."""
        if (earlier := self.earlier) is None:
            return None
        order = earlier.order
        is_kept = np.isin(np.arange(earlier.count), order)
        is_inherited = is_kept & np.array(earlier.inherited, bool)

        def rows(marks: np.ndarray) -> Iterator[Prediction]:
            marked = self.file.earlier(marks.tobytes()) if marks.any() else iter(())
            return map(self._mended, marked) if earlier.has_secrets or self._move else marked

        def moved() -> Iterator[tuple[Prediction, Prediction]]:
            for row in self.file.earlier(b"\1" * earlier.count) if self._move else ():
                if (now := self._followed(row)).path != row.path:
                    yield row, now

        def latest(count: int) -> Iterator[Prediction]:
            by_time = np.argsort(earlier.changed, kind="stable")
            return rows(np.isin(np.arange(earlier.count), by_time[is_kept[by_time]][-count:]))

        fingerprints = noted_as = np.array(earlier.fingerprints + self._added, np.uint64)[order]
        if self._move:
            fingerprints = np.fromiter(map(fingerprint, map(self._followed, self.file.earlier())), np.uint64)[order]
        return Resumed(
            kept=lambda: rows(is_kept),
            own=lambda: rows(is_kept & ~is_inherited),
            latest=latest,
            verdicts=Counter(compress(earlier.verdicts, is_kept.tobytes())),
            inherited_verdicts=Counter(compress(earlier.verdicts, is_inherited.tobytes())),
            dropped=lambda: rows(~is_kept),
            gone=earlier.gone,
            fingerprints=fingerprints,
            noted_as=noted_as,
            moved=moved,
            inputs_are_new=earlier.inputs_are_new,
        )

    def add_earlier(self, resumed: Resumed) -> None:
        """Drop the rows that no longer hold, and put the others in a fresh job's order."""
        earlier = self.earlier
        assert earlier
        order = earlier.order
        stamps = np.concatenate([np.array(earlier.stamps, np.uint64), self._stamps.of(self._added)])
        needs_mending = earlier.has_secrets or self._move
        if needs_mending or not np.array_equal(order, np.arange(len(stamps))):
            self.file.keep_only(order, self._mended if needs_mending else None)
        stamps = stamps[order]
        since = 0 if stamps.all() else earlier.unchanged_since
        self._stamps.replace(resumed.fingerprints, stamps, round(since * MICROSECONDS))
        if self._home:  # Last, so that a job which is stopped leaves the move for the next one to follow.
            self._home.settle()

    def _followed(self, row: Prediction) -> Prediction:
        return replace(row, path=self._move.path_of(row.path)) if self._move else row

    def _mended(self, row: Prediction) -> Prediction:
        return self._followed(replace(row, path=public(row.path)))


class RowsToStream(RowOutput):
    """Writes the rows as CSV, and flushes each batch so that a pipe's reader gets it at once."""

    def __init__(self, stream: TextIO, columns: Columns) -> None:
        self._stream = stream
        self._format = Csv(columns)

    def start(self) -> None:
        """Write the header."""
        self._write(self._format.header)

    def add(self, batch: Sequence[Screened]) -> None:
        """Write the batch's rows."""
        self._write(self._format.encode(row for row, _ in batch))

    def _write(self, text: str) -> None:
        with writing_to("standard output" if self._stream is sys.stdout else "the stream of rows"):
            self._stream.write(printable(text.replace("\r\n", "\n")) if is_terminal(self._stream) else text)
            self._stream.flush()


class RowsToList(RowOutput):
    """Appends the rows to a list."""

    def __init__(self, rows: list[Prediction]) -> None:
        self._rows = rows

    def add(self, batch: Sequence[Screened]) -> None:
        """Append the batch's rows."""
        self._rows.extend(row for row, _ in batch)


def is_terminal(out: object) -> bool:
    """Tell whether the rows go to a terminal."""
    return hasattr(out, "isatty") and out.isatty()
