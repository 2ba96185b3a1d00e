"""`--sort-into` as an output: which folder each image belongs in, and whether the folder may be sorted so."""

import json
import os
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bdscreen.common.console import counted, say
from bdscreen.common.destinations import Destinations, Kind
from bdscreen.common.errors import UsageError
from bdscreen.common.files import StrPath, has_gone, native, write_text
from bdscreen.common.storage import require_local
from bdscreen.images.formats import is_clutter
from bdscreen.images.reading import Unreadable
from bdscreen.inputs.left_out import SORTED_MARKER
from bdscreen.inputs.scanning import find_images
from bdscreen.inputs.sources import Inputs
from bdscreen.model.metadata import Metadata
from bdscreen.outputs.protocol import Resumed, Screened, ScreeningOutput
from bdscreen.outputs.rows import NOVEL, Prediction, error_row
from bdscreen.outputs.shared_folders import preparing
from bdscreen.outputs.sorted_folder import SET_ASIDE, SortedFolder, shortened

# The name of a job's lock within the folder.
SORTING = "sorting"
# What some file system refuses, and what would make a folder hidden or a parent.
UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^[. ]|[. ]$')


def _is_sorted_or_unused(root: Path) -> bool:
    return all(is_clutter(entry.name) for entry in root.iterdir()) or (root / SORTED_MARKER).is_file()


def _objection(root: Path) -> str | None:
    return "it holds images, and a model's guesses would be mixed with them" if any(find_images([root])) else None


SORTED_FOLDER = Kind("a folder that --sort-into filled", (), _is_sorted_or_unused, _objection)


def folder_names(class_names: list[str]) -> dict[str, str]:
    """Return a distinct folder name for each class, even where case is ignored. `novel` is kept for flagged images."""
    names = {}
    taken = {NOVEL}
    for name in class_names:
        folder = shortened(native(UNSAFE.sub("_", name))) or "_"
        while (key := unicodedata.normalize("NFC", folder).casefold()) in taken:
            folder += " (class)"
        taken.add(key)
        names[name] = folder
    return names


def _lost(source: Path) -> Unreadable | None:
    """Return why an image that has been screened can no longer be opened, or None if it can."""
    try:
        source.open("rb").close()
    except OSError as error:
        return Unreadable(f"lost before it could be sorted: {error.strerror}")
    return None


def _has_copies(way: str) -> bool:
    with suppress(ValueError, KeyError, TypeError):
        return bool(json.loads(way)["copy"])
    return False


class Sorter(ScreeningOutput):
    """Keeps each image in its class's folder under `root`, which it claims, and in no other.

    A folder that was sorted in another way is refused, or with `--overwrite` is emptied first. One that
    was sorted by a model before an `update` is carried on.
    """

    def __init__(
        self,
        root: StrPath,
        copy: bool,
        metadata: Metadata,
        threshold: float,
        inputs: Inputs,
        destinations: Destinations,
    ) -> None:
        self._root = destinations.claim(root, SORTED_FOLDER, part=f"{SORTING}{inputs.shard}")
        self._copy = copy
        self._inputs = inputs
        self._may_sort_again = destinations.overwrite and not inputs.shard
        self._metadata = metadata
        self._class_folders = folder_names(metadata.class_names)
        self._folder = SortedFolder(self._root, copy)
        self._way = json.dumps({"model": metadata.model_id, "threshold": threshold, "copy": copy})
        self._earlier_way()

    def start(self) -> None:
        """Mark the folder as sorted, and empty it if it was sorted in another way."""
        with preparing(self._root, SORTING, self._inputs.shard):
            earlier = self._earlier_way()
            self._folder.placements.load(None if earlier is None else _has_copies(earlier))
            if earlier != self._way:
                for placement in () if self._is_inherited(earlier) else self._folder.placements:
                    self._folder.withdraw(placement)
                write_text(self._root / SORTED_MARKER, self._way)

    def amended(self, batch: Sequence[Screened]) -> list[Screened]:
        """Place the batch's images. One that has gone since it was read gets an error row."""
        placed = []
        for row, arrays in batch:
            if lost := self._place(row):
                row, arrays = error_row(row.path, lost, row.model), lost
            placed.append(Screened(row, arrays))
        return placed

    def add_earlier(self, resumed: Resumed) -> None:
        """Place the kept rows' images, as their job may have had no `--sort-into`, and take out those that went."""
        for old, new in resumed.moved():  # A folder that stayed behind still has them by their old paths.
            self._folder.follow(Path(old.path), Path(new.path))
        for row in resumed.kept():
            self._place(row)
        for row in resumed.dropped():
            if has_gone(row.path):
                self._folder.take_out(Path(row.path))
            if self._copy and (folder := self._folder_of(row)):
                self._folder.take_out_unrecorded(Path(row.path), folder)

    def finish(self) -> None:
        """Remove the links whose images have gone from the inputs, and say which copies were set aside."""
        for placement in () if self._copy else self._folder.placements:
            if has_gone(image := placement.source or placement.original) and self._inputs.cover(image):
                self._folder.withdraw(placement)
        if not self._inputs.shard:
            self._folder.placements.tidy()
        if moved := self._folder.set_aside:
            say(f"Moved {counted(moved, 'file')} to {self._root / SET_ASIDE}, as the originals have changed or gone.")

    def _earlier_way(self) -> str | None:
        """Return how the folder has been sorted, if at all, or raise a UsageError if this job may not go on from it."""
        marker = self._root / SORTED_MARKER
        earlier = marker.read_text() if marker.exists() else None
        if earlier not in (None, self._way) and not (self._may_sort_again or self._is_inherited(earlier)):
            advice = "Choose a new folder" if self._inputs.shard else "Choose a new folder, or pass --overwrite"
            raise UsageError(
                f"{self._root} was sorted by another model or threshold, or with --copy set otherwise. {advice}."
            )
        return earlier

    def _is_inherited(self, way: str | None) -> bool:
        with suppress(ValueError, KeyError, TypeError):
            earlier = json.loads(way or "")
            return earlier["copy"] == self._copy and self._metadata.descends_from(earlier["model"])
        return False

    def _folder_of(self, row: Prediction) -> str | None:
        if row.is_novel or not row.label:
            return row.label and NOVEL
        if row.label not in self._class_folders:  # Only an earlier model had this class.
            self._class_folders = folder_names([*self._class_folders, row.label])
        return self._class_folders[row.label]

    def _place(self, row: Prediction) -> Unreadable | None:
        """Make the folders agree with one row, or return why its image can no longer be read."""
        require_local(row.path, "With --sort-into, each image")
        source, lost = Path(row.path), None
        if folder := self._folder_of(row):
            try:
                self._folder.put(source, folder)
                return None
            except OSError:
                if not (lost := _lost(source)):
                    raise
        # A copy outlasts its original until its row is dropped, and what is merely out of reach stays too.
        if os.path.isfile(source) or (has_gone(source) and not self._copy):  # noqa: PTH113 (it raises nothing)
            self._folder.take_out(source)
        return lost
