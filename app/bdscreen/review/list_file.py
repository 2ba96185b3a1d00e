"""`predict --review`: writing the list to a file."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from bdscreen.common.console import say, warn_once
from bdscreen.common.destinations import Destinations
from bdscreen.common.files import StrPath, copy_permissions, replacing
from bdscreen.common.urls import is_url
from bdscreen.model.metadata import Metadata
from bdscreen.outputs.frame_files import FrameFolder
from bdscreen.outputs.protocol import ScreeningOutput
from bdscreen.outputs.rows import image_of
from bdscreen.review.earlier_list import is_json, review_kind, set_aside
from bdscreen.review.label_studio import write_tasks
from bdscreen.review.label_table import write_table
from bdscreen.review.ranking import Entry
from bdscreen.review.short_list import ShortList


class ListFile(ScreeningOutput):
    """Writes a short list once that is finished. With `frames`, a video's frame is saved there, and that is listed."""

    def __init__(
        self,
        place: StrPath,
        short_list: ShortList,
        metadata: Metadata,
        resume: bool,
        destinations: Destinations,
        frames: FrameFolder | None,
    ) -> None:
        self._kind = review_kind(metadata.provenance.get("learned_tables", []))
        self._path = destinations.claim(place, self._kind)
        self._write = write_tasks if is_json(Path(place)) else write_table
        self._short_list = short_list
        self._resume = resume
        self._file_of = cache(frames.file_of) if frames else None  # A table goes through the list twice.
        self._destinations = destinations

    def finish(self) -> None:
        """Write the file, unless someone has answered in the last one meanwhile."""
        self._destinations.require_replaceable(self._path, self._kind, str(self._path))
        with (
            replacing(self._path) as temporary,
            temporary.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
        ):
            self._write(file, self._located)
            copy_permissions(self._path, temporary)
            set_aside(self._path, self._resume)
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
