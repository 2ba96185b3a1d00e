"""What `predict` asks of each thing that it writes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from bdscreen.images.reading import Unreadable
from bdscreen.model.file import Outputs
from bdscreen.outputs.rows import Prediction


class Screened(NamedTuple):
    """One file's row, and the model's arrays for it or the reason why it has none."""

    row: Prediction
    arrays: Outputs | Unreadable


class ScreeningOutput(Protocol):
    """Receives a screening's results batch by batch: the rows file, the sorted folders, the gallery.

    To add an output, subclass this and add one line to the list in `predict`. Only `add` has to be written.
    """

    arrays_needed: Sequence[str] = ()
    """The model outputs that `add` reads, besides `scores` and `novelty`. Others are not fetched."""

    def start(self, earlier: Iterable[Prediction]) -> None:
        """Prepare for the first batch. With `--resume`, `earlier` has the rows of the earlier job."""
        return

    def amended(self, batch: Sequence[Screened]) -> Sequence[Screened]:
        """Return the batch as every output should `add` it. Work that can turn a row into an error belongs here."""
        return batch

    def add(self, batch: Sequence[Screened]) -> None:
        """Take the next files' results."""

    def finish(self) -> None:
        """Do what is left once every file is screened and the rows file is closed. A stopped job skips this."""
        return
