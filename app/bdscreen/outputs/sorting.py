"""`--sort-into`: a folder of links or copies for each class. Originals are only ever read."""

import filecmp
import hashlib
import json
import os
import re
import shutil
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import count, islice
from pathlib import Path

from bdscreen.console import counted, say
from bdscreen.destinations import Kind
from bdscreen.errors import UsageError
from bdscreen.files import native, replacing, write_text, writing_to
from bdscreen.images.formats import is_clutter
from bdscreen.images.reading import Unreadable
from bdscreen.inputs.left_out import SORTED_MARKER
from bdscreen.inputs.path_set import Identities
from bdscreen.inputs.scanning import find_images
from bdscreen.inputs.sources import Inputs
from bdscreen.inputs.stamps import stamp_of
from bdscreen.model.metadata import Metadata
from bdscreen.outputs.placements import Placement, Placements
from bdscreen.outputs.protocol import Resumed, Screened, ScreeningOutput
from bdscreen.outputs.rows import NOVEL, Prediction, error_row
from bdscreen.storage import require_local

# Where a copy goes whose original has changed or gone, as it may be the only one left.
SET_ASIDE = ".outdated"
LONGEST_STEM_BYTES = 200
# What some file system refuses, and what would make a folder hidden or a parent.
UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^[. ]|[. ]$')


def _is_sorted_or_unused(root: Path) -> bool:
    return (root / SORTED_MARKER).is_file() or all(is_clutter(entry.name) for entry in root.iterdir())


def _objection(root: Path) -> str | None:
    return "it holds images, and a model's guesses would be mixed with them" if any(find_images([root])) else None


SORTED_FOLDER = Kind("a folder that --sort-into filled", (), _is_sorted_or_unused, _objection)


def folder_names(class_names: list[str]) -> dict[str, str]:
    """Return a distinct folder name for each class, even where case is ignored. `novel` is kept for flagged images."""
    names = {}
    taken = {NOVEL}
    for name in class_names:
        folder = _shortened(native(UNSAFE.sub("_", name))) or "_"
        while (key := unicodedata.normalize("NFC", folder).casefold()) in taken:
            folder += " (class)"
        taken.add(key)
        names[name] = folder
    return names


def _shortened(name: str) -> str:
    while len(os.fsencode(name)) > LONGEST_STEM_BYTES:
        name = name[:-1]
    return name


def _candidate_names(source: Path) -> Iterator[str]:
    """Yield an image's own name, and then others without end, which are the same in every job."""
    yield source.name
    original = source.resolve()
    for attempt in count(1):
        digest = hashlib.sha256(bytes(original) + b"%d" % attempt).hexdigest()[:8]
        yield f"{_shortened(source.stem)}-{digest}{source.suffix[:10]}"


def _lost(source: Path) -> Unreadable | None:
    """Return why an image that has been screened can no longer be opened, or None if it can."""
    try:
        source.open("rb").close()
    except OSError as error:
        return Unreadable(f"lost before it could be sorted: {error.strerror}")
    return None


class Sorter(ScreeningOutput):
    """Keeps one link to each image, or one copy, in its class's folder under `root`, and in no other.

    A folder that was sorted in another way is refused, or with `overwrite` is emptied first.
    """

    def __init__(
        self, root: Path, copy: bool, metadata: Metadata, threshold: float, inputs: Inputs, overwrite: bool
    ) -> None:
        self._root = root
        self._copy = copy
        self._inputs = inputs
        self._folders = folder_names(metadata.class_names)
        self._identity = Identities()
        self._set_aside = 0
        self._way = {"model": metadata.model_id, "threshold": threshold, "copy": copy}
        marker = root / SORTED_MARKER
        self._earlier_way = marker.read_text() if marker.exists() else None
        if self._is_sorted_otherwise and (inputs.shard or not overwrite):
            raise UsageError(
                f"{root} was sorted by another model or threshold, or with --copy set otherwise. Choose a new folder"
                f"{'' if inputs.shard else ', or pass --overwrite'}."
            )
        self._placements = Placements(root)

    @property
    def _is_sorted_otherwise(self) -> bool:
        return self._earlier_way not in (None, json.dumps(self._way))

    def start(self) -> None:
        """Mark the folder as sorted, and empty it if it was sorted in another way."""
        if self._earlier_way and self._placements.is_new:
            self._placements.adopt(copies='"copy": true' in self._earlier_way)
        if self._is_sorted_otherwise:
            for placement in self._placements:
                self._withdraw(placement)
        if self._earlier_way != json.dumps(self._way):
            write_text(self._root / SORTED_MARKER, json.dumps(self._way))

    def amended(self, batch: Sequence[Screened]) -> list[Screened]:
        """Place the batch's images. One that has gone since it was read gets an error row."""
        placed = []
        for row, arrays in batch:
            if lost := self._place(row):
                row, arrays = error_row(row.path, lost, row.model), lost
            placed.append(Screened(row, arrays))
        return placed

    def add(self, batch: Sequence[Screened]) -> None:
        """Take the batch, whose images `amended` has placed."""

    def add_earlier(self, resumed: Resumed) -> None:
        """Place the kept rows' images, as their job may have had no `--sort-into`, and take out those that went."""
        for row in resumed.kept():
            self._place(row)
        for row in resumed.dropped():
            if not Path(row.path).is_file():
                for placement in self._placements.of(self._identity(row.path)):
                    self._withdraw(placement)
            if self._copy and row.label:
                self._withdraw_unclaimed_copy(row)

    def finish(self) -> None:
        """Remove the links whose images have gone from the inputs, and say which copies were set aside."""
        for placement in () if self._copy else self._placements:
            if not (self._root / placement.target).exists() and self._inputs.cover(placement.source):
                self._withdraw(placement)
        if not self._inputs.shard:
            self._placements.tidy()
        if self._set_aside:
            say(f"Moved {counted(self._set_aside, 'sorted file')} to {self._root / SET_ASIDE}: changed or gone.")

    def _folder_of(self, row: Prediction) -> str | None:
        return row.label and (NOVEL if row.is_novel else self._folders[row.label])

    def _place(self, row: Prediction) -> Unreadable | None:
        """Make the folders agree with one row, or return why its image can no longer be read."""
        require_local(row.path, "With --sort-into, each image")
        source, folder = Path(row.path), self._folder_of(row)
        try:
            if folder:
                self._put(source, folder)
                return None
            lost = None
        except OSError:
            if not (lost := _lost(source)):
                raise
        if source.is_file() or not self._copy:  # A copy outlasts its original, unless that is found to have gone.
            for placement in self._placements.of(self._identity(row.path)):
                self._withdraw(placement)
        return lost

    def _put(self, source: Path, folder: str) -> None:
        """Link or copy an image into a folder, and take it out of any other. An image that is in place is not read."""
        identity, stamp = self._identity(str(source)), stamp_of(str(source))
        if stamp is None:
            raise FileNotFoundError(source)
        version = str(stamp.number if self._copy else source.resolve())
        is_in_place = False
        for placement in self._placements.of(identity):
            target = self._root / placement.target
            is_current = placement.version == version or self._stands_for(source, target)
            if not is_in_place and target.parent.name == folder and is_current and os.path.lexists(target):
                is_in_place = True
                if placement.version != version:
                    self._placements.add(placement._replace(version=version))
            else:
                self._withdraw(placement)
        if not is_in_place:
            self._placements.add(Placement(self._claim_a_name(source, folder), identity, version))

    def _claim_a_name(self, source: Path, folder: str) -> str:
        """Make the link or the copy under the first name that is free, or take over one whose image was moved."""
        with writing_to(self._root / folder):
            (self._root / folder).mkdir(exist_ok=True)
        for name in _candidate_names(source):
            target, owner = self._root / folder / name, self._placements.at(f"{folder}/{name}")
            if os.path.lexists(target):
                if not (owner and os.path.lexists(owner.source)) and self._stands_for(source, target):
                    break
            elif self._create(source.resolve(), target):
                break
        return f"{folder}/{name}"

    def _stands_for(self, source: Path, target: Path) -> bool:
        if target.is_symlink():
            return os.path.realpath(target) == os.path.realpath(source)
        if not (source.is_file() and target.is_file()):
            return False
        filecmp.clear_cache()  # It goes by the size and the time, which a new image may share with the old one.
        return filecmp.cmp(source, target, shallow=False)

    def _create(self, original: Path, target: Path) -> bool:
        """Make a link or a copy, and return False if another shard has just taken its name."""
        try:
            if self._copy:
                _copy(original, target)
            else:
                target.symlink_to(original)
        except FileExistsError:
            return False
        except OSError as error:
            if self._copy:
                raise
            raise OSError(error.errno, f"Cannot make a link: {error.strerror}; --copy needs none", target) from error
        return True

    def _withdraw(self, placement: Placement) -> None:
        """Take a link or a copy out of its folder. A copy is deleted only if its original is there and the same."""
        target = self._root / placement.target
        with writing_to(target):
            if target.is_symlink() or (placement.source and self._stands_for(Path(placement.source), target)):
                target.unlink(missing_ok=True)
            elif target.is_file():
                (folder := self._root / SET_ASIDE).mkdir(exist_ok=True)
                names = (folder / f"{_shortened(target.name)}.{number}" for number in count(1))
                target.rename(next(name for name in names if not name.exists()))
                self._set_aside += 1
        self._placements.remove(placement)

    def _withdraw_unclaimed_copy(self, row: Prediction) -> None:
        """Take out a dropped row's copy that was made before the folder had a record."""
        for name in reversed(list(islice(_candidate_names(Path(row.path)), 2))):
            if (placement := self._placements.at(f"{self._folder_of(row)}/{name}")) and not placement.source:
                self._withdraw(placement)
                return


def _copy(original: Path, target: Path) -> None:
    """Copy an image with its time and its permissions, to a name that is free."""
    with writing_to(target):
        target.touch(0o600, exist_ok=False)
    try:
        with replacing(target, like=original) as temporary:
            shutil.copyfile(original, temporary)
            os.utime(temporary, ns=(original.stat().st_atime_ns, original.stat().st_mtime_ns))
    except BaseException:
        target.unlink(missing_ok=True)
        raise
