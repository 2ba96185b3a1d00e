"""What `predict` asks of each thing that it writes."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bdscreen.images.reading import Unreadable
from bdscreen.model.file import Outputs
from bdscreen.outputs.rows import Prediction


class Screened(NamedTuple):
    """One file's row, and the model's arrays for it or the reason why it has none."""

    row: Prediction
    arrays: Outputs | Unreadable


@dataclass(frozen=True)
class Resumed:
    """What became of an earlier job's rows.

    Attributes:
        kept: Yields those that still hold. Some are inherited from the models before an `update`, which had other
            scales and perhaps other classes.
        own: Yields those of them that this job's model wrote.
        latest: Yields so many of the kept ones, whose files are the newest. The rows are in the order of names.
        verdicts: Counts the kept ones by their `label` and `is_novel`.
        inherited_verdicts: Counts the inherited ones alone.
        dropped: Yields those whose files have changed or gone, and the error rows that were tried again.
        gone: The number of those that no new row replaces.
        fingerprints: Those of all the rows that the job ends with, old and new, in their order.
        noted_as: The same as they were when the job began, which differs for rows that have followed a move.
        moved: Yields each such row as it was and as it is. All else has the new paths.
        inputs_are_new: Whether the inputs had images, of which none had a row to keep.
    """

    kept: Callable[[], Iterator[Prediction]]
    own: Callable[[], Iterator[Prediction]]
    latest: Callable[[int], Iterator[Prediction]]
    verdicts: Counter[tuple[str | None, bool | None]]
    inherited_verdicts: Counter[tuple[str | None, bool | None]]
    dropped: Callable[[], Iterator[Prediction]]
    gone: int
    fingerprints: np.ndarray
    noted_as: np.ndarray
    moved: Callable[[], Iterator[tuple[Prediction, Prediction]]]
    inputs_are_new: bool


class ScreeningOutput:
    """Receives a screening's results batch by batch: the rows file, the sorted folders, the gallery.

    To add an output, subclass this and add one line to the list in `predict`. Every method is optional.
    """

    arrays_needed: Sequence[str] = ()
    """The model outputs that `add` reads, besides `scores` and `novelty`. Others are not fetched."""

    def start(self) -> None:
        """Prepare for the first batch. Nothing may change on disk before this, as another output may be refused."""

    def amended(self, batch: Sequence[Screened]) -> Sequence[Screened]:
        """Return the batch as every output should `add` it. Work that can turn a row into an error belongs here."""
        return batch

    def add(self, batch: Sequence[Screened]) -> None:
        """Take the next files' results."""

    def add_earlier(self, resumed: Resumed) -> None:
        """With `--resume`, take the earlier rows. This follows the last `add`, as only then is their fate known."""

    def finish(self) -> None:
        """Do what is left once every file is screened and the rows file is closed. A stopped job skips this."""
