"""`predict --review`: writing the list to a file."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from bdscreen.common.console import say, warn_once
from bdscreen.common.destinations import Destinations, Kind
from bdscreen.common.files import StrPath, replacing
from bdscreen.common.urls import is_url
from bdscreen.outputs.frame_files import FrameFolder
from bdscreen.outputs.protocol import Screened, ScreeningOutput
from bdscreen.outputs.rows import image_of
from bdscreen.review.label_studio import is_blank_tasks, write_tasks
from bdscreen.review.label_table import is_blank_table, write_table
from bdscreen.review.ranking import Entry
from bdscreen.review.short_list import ShortList
from bdscreen.review.unlisted import Unlisted


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


REVIEW = Kind(
    "a review list without answers",
    (".csv", ".json"),
    lambda path: (is_blank_tasks if _is_json(path) else is_blank_table)(path),
)


class ListFile(ScreeningOutput):
    """Writes a short list once that is finished. Until then, it notes each row as `unlisted`.

    With `frames`, a video's frame is saved there, and that file is listed.
    """

    def __init__(
        self,
        place: StrPath,
        short_list: ShortList,
        unlisted: Unlisted | None,
        resume: bool,
        destinations: Destinations,
        frames: FrameFolder | None = None,
    ) -> None:
        self._path = destinations.claim(place, REVIEW)
        self._write = write_tasks if _is_json(Path(place)) else write_table
        self._short_list = short_list
        self._unlisted = unlisted
        self._resume = resume
        self._file_of = cache(frames.file_of) if frames else None  # A table goes through the list twice.
        self._destinations = destinations

    def start(self) -> None:
        """Read what a stopped job left."""
        if self._unlisted:
            self._unlisted.begin(self._resume)

    def add(self, batch: Sequence[Screened]) -> None:
        """Note the batch's rows."""
        if self._unlisted:
            self._unlisted.add(row for row, _ in batch)

    def finish(self) -> None:
        """Write the file, unless someone has answered in the last one meanwhile."""
        self._destinations.require_replaceable(self._path, REVIEW, str(self._path))
        with (
            replacing(self._path) as temporary,
            temporary.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
        ):
            self._write(file, self._located)
        if self._unlisted:
            self._unlisted.clear()
        how = "Label its tasks in Label Studio" if self._write is write_tasks else "Fill in its label column"
        advice = f" {how}, and give the result to `bdkeras update` as --labeled."
        say(f"Wrote {self._path}.{advice if any(self._short_list.entries()) else ''}")

    def _located(self) -> Iterator[tuple[str, Entry]]:
        for entry in self._short_list.entries():
            path = image_of(entry.row)
            if self._file_of and path != entry.row.path:
                if (file := self._file_of(path)) is None:
                    warn_once(f"{entry.row.path} can no longer be read, so the list has no files for its frames.")
                path = file or path
            yield path if is_url(path) else str(Path(path).absolute()), entry
