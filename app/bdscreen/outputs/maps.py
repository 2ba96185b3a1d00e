"""`--maps` as an output: a grey PNG for each image that needs a look, and for no other."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from PIL.Image import Image
from PIL.PngImagePlugin import PngImageFile, PngInfo

from bdscreen.common import console
from bdscreen.common.destinations import Destinations, Kind
from bdscreen.common.files import StrPath, native, portable, replacing, write_text, writing_to
from bdscreen.common.parallel import batched
from bdscreen.images.formats import is_clutter
from bdscreen.images.reading import Unreadable
from bdscreen.inputs.left_out import MAPS_MARKER
from bdscreen.inputs.path_set import PathSet
from bdscreen.inputs.scanning import find_images
from bdscreen.inputs.sources import Inputs
from bdscreen.model.file import ModelFile, Outputs
from bdscreen.outputs.map_names import SUFFIX, map_name
from bdscreen.outputs.protocol import Resumed, Screened, ScreeningOutput
from bdscreen.outputs.row_notes import fingerprint
from bdscreen.outputs.rows import MAP_OUTPUTS, Prediction, image_of, map_in
from bdscreen.outputs.shared_folders import preparing

# The name of a job's lock within the folder.
MAPPING = "mapping"
# The PNG text that holds a map's `Origin`.
TEXT_KEY = "bdscreen"
MARKER_TEXT = "bdscreen wrote the maps in this folder, and does not take them for images to screen.\n"
REDRAWN_AT_ONCE = 2000


def _has_maps_or_is_unused(root: Path) -> bool:
    return all(is_clutter(entry.name) for entry in root.iterdir()) or (root / MAPS_MARKER).is_file()


def _objection(root: Path) -> str | None:
    return "it holds images, and maps would be mixed with them" if any(find_images([root])) else None


MAPS_FOLDER = Kind("a folder that --maps filled", (), _has_maps_or_is_unused, _objection)


class Origin(NamedTuple):
    """The row that a map was drawn for. Each file says so itself, so no record can fall out of step with the folder."""

    path: str
    model: str
    fingerprint: int

    @classmethod
    def of(cls, row: Prediction) -> "Origin":
        """Return what the map of this row says."""
        return cls(portable(image_of(row)), row.model, fingerprint(row))

    @classmethod
    def read(cls, file: Path) -> "Origin | None":
        """Return what a file says, or None if it is missing or no map."""
        with suppress(OSError, SyntaxError, ValueError, KeyError, TypeError), PngImageFile(file) as image:
            return cls(**json.loads(image.info[TEXT_KEY]))
        return None


def _picture_in(file: Path) -> Image | None:
    with suppress(OSError, SyntaxError), PngImageFile(file) as image:
        return image.copy()
    return None


class MapFolder(ScreeningOutput):
    """Keeps under `root`, which it claims, the map of each image that is flagged, referred or taken for a defect."""

    arrays_needed = MAP_OUTPUTS

    def __init__(
        self, root: StrPath, model: ModelFile, refer: Sequence[str], inputs: Inputs, destinations: Destinations
    ) -> None:
        self._root = destinations.claim(root, MAPS_FOLDER, part=f"{MAPPING}{inputs.shard}")
        self._model = model
        self._inputs = inputs
        self._classes = {*refer, *(model.metadata.defect_classes or ())}
        self._current = PathSet()
        self._written = 0

    def start(self) -> None:
        """Mark the folder, so that no later search takes the maps for images."""
        with preparing(self._root, MAPPING, self._inputs.shard):
            if not (self._root / MAPS_MARKER).is_file():
                write_text(self._root / MAPS_MARKER, MARKER_TEXT)

    def add(self, batch: Sequence[Screened]) -> None:
        """Write the maps that the batch needs, and remove any that its other images had."""
        for row, arrays in batch:
            if self._needs_map(row) and not isinstance(arrays, Unreadable):
                self._write(row, arrays)
            else:
                self._remove(self._file_of(row))

    def add_earlier(self, resumed: Resumed) -> None:
        """Draw what the kept rows lack, as their job may have had no `--maps`, and remove the dropped rows' maps."""
        for old, new in resumed.moved():
            self._follow(old, new)
        lacking = sum(map(self._redraw, batched(self._without_their_maps(resumed), REDRAWN_AT_ONCE)))
        if lacking:
            console.warn(f"no map for {console.counted(lacking, 'earlier row')}, as the image cannot be read again.")
        for row in resumed.dropped():
            if str(file := self._file_of(row)) not in self._current:
                self._remove(file)

    def finish(self) -> None:
        """Remove the maps whose images have gone from the inputs."""
        for folder, _, names in os.walk(self._root, topdown=False):
            for file in (Path(folder, name) for name in names if name.endswith(SUFFIX)):
                if str(file) not in self._current and self._is_of_these_inputs(file):
                    self._remove(file)
        console.say(f"Wrote {console.counted(self._written, 'map')} to {self._root}.")

    def _needs_map(self, row: Prediction) -> bool:
        return bool(row.is_novel) or row.closest_class in self._classes

    def _file_of(self, row: Prediction) -> Path:
        return self._root / map_name(image_of(row))

    def _is_of_these_inputs(self, file: Path) -> bool:
        """Tell whether a file is a map of an image that this job would have found. A user's copy of one is not."""
        if (origin := Origin.read(file)) is None:
            return False
        image = native(origin.path)
        return file == self._root / map_name(image) and self._inputs.cover(image)

    def _follow(self, old: Prediction, new: Prediction) -> None:
        """Give a map its image's new name. One that an earlier model drew could not be drawn again."""
        file = self._file_of(old)
        is_needed = Origin.read(file) == Origin.of(old) and str(self._file_of(new)) not in self._current
        if is_needed and (picture := _picture_in(file)):
            self._save(new, picture)
        self._remove(file)

    def _without_their_maps(self, resumed: Resumed) -> Iterator[Prediction]:
        """Yield the kept rows whose maps are missing, and remove those maps that do not belong to their rows."""
        for row in resumed.kept():
            file = self._file_of(row)
            is_own = row.model == self._model.metadata.model_id
            if (self._needs_map(row) or not is_own) and Origin.read(file) == Origin.of(row):
                self._current.add(str(file))
                continue
            self._remove(file)
            if self._needs_map(row) and is_own:  # This model's map would not explain an earlier model's verdict.
                yield row

    def _redraw(self, rows: Sequence[Prediction]) -> int:
        """Run the model again for some earlier rows, and return the number whose images could not be read."""
        by_source = {source: row for row in rows if (source := self._inputs.source_of(image_of(row)))}
        results = self._model.run_files(list(by_source), MAP_OUTPUTS)
        before = self._written
        for source, arrays in console.tracked("Drawing earlier rows' maps", len(by_source), results):
            if not isinstance(arrays, Unreadable):
                self._write(by_source[source], arrays)
        return len(rows) - (self._written - before)

    def _write(self, row: Prediction, arrays: Outputs) -> None:
        self._save(row, map_in(arrays, self._model.metadata).picture())
        self._current.add(str(self._file_of(row)))
        self._written += 1

    def _save(self, row: Prediction, picture: Image) -> None:
        text = PngInfo()
        text.add_text(TEXT_KEY, json.dumps(Origin.of(row)._asdict()))
        with replacing(self._file_of(row)) as temporary:
            picture.save(temporary, "png", pnginfo=text, compress_level=3)

    def _remove(self, file: Path) -> None:
        """Remove a map, if it is there. A file that is no map stays."""
        if Origin.read(file) is None:
            return
        with writing_to(file):
            file.unlink(missing_ok=True)
        if not self._inputs.shard:  # Another shard may be about to write into an empty folder.
            with suppress(OSError):
                for folder in file.relative_to(self._root).parents[:-1]:
                    (self._root / folder).rmdir()
