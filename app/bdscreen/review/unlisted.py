"""The rows of a job that was stopped before it wrote its list. To the job that resumes it, they are still new."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from bdscreen.common.files import AppendedFile, beside, copy_permissions
from bdscreen.outputs.protocol import Resumed, Screened, ScreeningOutput
from bdscreen.outputs.row_notes import fingerprint
from bdscreen.outputs.rows import Prediction

FINGERPRINT = np.dtype("<u8")


class Unlisted(ScreeningOutput):
    """A hidden file beside an `output`, with the fingerprint of each row that no finished list has considered."""

    def __init__(self, output: Path, resume: bool) -> None:
        self._resume = resume
        self._output = output
        self._path = beside(output.resolve(), "unlisted")
        self._earlier = np.empty(0, FINGERPRINT)

    def start(self) -> None:
        """Read what a stopped job left, or without `resume` drop it."""
        with AppendedFile(self._path) as file:
            with file.from_start() as stream:
                content = stream.read() if self._resume else b""
            self._earlier = np.unique(np.frombuffer(content, FINGERPRINT, len(content) // FINGERPRINT.itemsize))
            file.cut_to(len(content) - len(content) % FINGERPRINT.itemsize)

    @property
    def left(self) -> np.ndarray:
        """The fingerprints that a stopped job left."""
        return self._earlier

    def add(self, batch: Sequence[Screened]) -> None:
        """Note rows, before they are written."""
        is_new = not self._path.exists()
        with AppendedFile(self._path) as file:
            file.append(np.array([fingerprint(row) for row, _ in batch], FINGERPRINT).tobytes())
        if is_new:
            copy_permissions(self._output, self._path)

    def among(self, resumed: Resumed) -> Iterator[Prediction]:
        """Yield those of an earlier job's rows that still hold, and that no list has considered."""
        for row in resumed.own() if len(self._earlier) else ():
            own = np.uint64(fingerprint(row))
            if self._earlier[min(int(self._earlier.searchsorted(own)), len(self._earlier) - 1)] == own:
                yield row

    def finish(self) -> None:
        """Forget all the rows, as the list and the page are written."""
        self._path.unlink(missing_ok=True)
