"""The links or copies in a sorted folder: putting one in, and taking it out with no loss. Originals are only read."""

import filecmp
import hashlib
import os
import shutil
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

from bdscreen.common.files import has_gone, replacing, writing_to
from bdscreen.images.formats import is_clutter
from bdscreen.inputs.path_set import Identities
from bdscreen.inputs.stamps import number_of, stamp_of
from bdscreen.outputs.placements import Placement, Placements

# Where a copy goes whose original has changed or gone, as it may be the only one left.
SET_ASIDE = ".outdated"
LONGEST_STEM_BYTES = 200


class SortedFolder:
    """Keeps one link to each image, or one copy, under `root`. `set_aside` counts the copies moved to SET_ASIDE."""

    def __init__(self, root: Path, copy: bool) -> None:
        self.placements = Placements(root)
        self.set_aside = 0
        self._root = root
        self._copy = copy
        self._identity = Identities()

    def put(self, source: Path, folder: str) -> None:
        """Link or copy an image into a class's folder, and take it out of any other. One that is in place is not read.

        One that a person has moved to another class stays there, for as long as the image and its verdict do.
        """
        if (stamp := stamp_of(str(source))) is None:
            raise FileNotFoundError(source)
        state = number_of(f"{stamp.number} {'' if self._copy else source.resolve()}")
        wanted = Placement("", *self._paths_of(source), version=f"{folder}/{state:x}")
        is_in_place = False
        for placement in self.placements.of(wanted.source, wanted.original):
            if not is_in_place and (target := self._still_right(placement, wanted)):
                is_in_place = True
                if placement != wanted._replace(target=target):
                    self.placements.add(wanted._replace(target=target))
                if placement.target != target:
                    self.placements.remove(placement)
            else:
                self.withdraw(placement)
        if not is_in_place:
            for name in _candidate_names(source):
                if self._take(wanted._replace(target=f"{folder}/{name}")):
                    break

    def follow(self, old: Path, new: Path) -> None:
        """Record that an image has another path now. The next `put` mends its link, or drops a second copy."""
        source, original = self._paths_of(new)
        for placement in self.placements.of(*self._paths_of(old)):
            self.placements.add(placement._replace(source=source, original=original))

    def take_out(self, source: Path) -> None:
        """Withdraw an image's link or copy."""
        for placement in self.placements.of(*self._paths_of(source)):
            self.withdraw(placement)

    def take_out_unrecorded(self, source: Path, folder: str) -> None:
        """Withdraw an image's copy that was made before there was a record, unless another image has claimed it."""
        for name in reversed(list(islice(_candidate_names(source), 2))):
            if (placement := self.placements.at(f"{folder}/{name}")) and not placement.original:
                self.withdraw(placement)
                return

    def withdraw(self, placement: Placement) -> None:
        """Take a link or a copy out of its folder. A copy is deleted only if its original is there and the same."""
        target = self._root / placement.target
        with writing_to(target):
            if target.is_symlink() or (target.is_file() and not target.stat().st_size):
                target.unlink()
            elif not target.is_file() or os.path.realpath(placement.original) == os.path.realpath(target):
                pass  # A tool against duplicates may have made the original a link to its copy.
            elif _stands_for(placement.original, target):
                target.unlink()
            else:
                (folder := self._root / SET_ASIDE).mkdir(exist_ok=True)
                names = (folder / f"{shortened(target.name)}.{number}" for number in count(1))
                target.rename(next(name for name in names if not name.exists()))
                self.set_aside += 1
        self.placements.remove(placement)

    def _paths_of(self, source: Path) -> tuple[str, str]:
        return os.path.abspath(source), self._identity(str(source))  # noqa: PTH100

    def _still_right(self, placement: Placement, wanted: Placement) -> str | None:
        """Return where an earlier placement now is, if it is of the same picture and the same verdict."""
        if (placement.version or placement.target).split("/")[0] != wanted.version.split("/")[0]:
            return None
        if os.path.lexists(target := self._root / placement.target):
            is_same = placement.version == wanted.version or _stands_for(wanted.original, target)
            return placement.target if is_same else None
        elsewhere = (f"{entry.name}/{target.name}" for entry in self._root.iterdir() if not is_clutter(entry.name))
        unrecorded = (moved for moved in elsewhere if not self.placements.at(moved))
        return next((moved for moved in unrecorded if _stands_for(wanted.original, self._root / moved)), None)

    def _take(self, placement: Placement) -> bool:
        """Make a link or a copy if its name is free, or take over one of the same picture that no image has."""
        target, original = self._root / placement.target, Path(placement.original)
        with writing_to(target.parent):
            target.parent.mkdir(exist_ok=True)
        try:
            if self._copy:
                with writing_to(target):
                    target.touch(0o600, exist_ok=False)  # Another shard may want the same name.
            else:
                _link(original, target)
        except FileExistsError:
            owner = self.placements.at(placement.target)
            is_taken_over = (not owner or has_gone(owner.source)) and _stands_for(placement.original, target)
            if is_taken_over:
                self.placements.add(placement)
            return is_taken_over
        try:
            if self._copy:
                self.placements.add(placement._replace(version="unfinished"))  # The next job clears up after a kill.
                _fill(original, target)
            self.placements.add(placement)
        except BaseException:
            target.unlink(missing_ok=True)  # With no record, it would stay here whatever became of its image.
            raise
        return True


def _stands_for(original: str, target: Path) -> bool:
    """Tell whether a file is a link to an image, or a copy of it as it now is."""
    try:
        if target.is_symlink():
            return os.path.realpath(target) == os.path.realpath(original)
        filecmp.clear_cache()  # It goes by the size and the time, which a new image may share with the old one.
        return filecmp.cmp(original, target, shallow=False)
    except OSError:
        return False


def _link(original: Path, target: Path) -> None:
    try:
        target.symlink_to(original.resolve())
    except OSError as error:
        raise OSError(error.errno, f"Cannot make a link: {error.strerror}; --copy needs none", target) from error


def _fill(original: Path, target: Path) -> None:
    """Copy an image over an empty file, with its time and its permissions."""
    with replacing(target, like=original) as temporary:
        shutil.copyfile(original, temporary)
        os.utime(temporary, ns=(original.stat().st_atime_ns, original.stat().st_mtime_ns))


def shortened(name: str) -> str:
    """Return as much of a name as leaves room for a suffix on any file system."""
    while len(os.fsencode(name)) > LONGEST_STEM_BYTES:
        name = name[:-1]
    return name


def _candidate_names(source: Path) -> Iterator[str]:
    """Yield an image's own name, and then others without end, which are the same in every job."""
    yield source.name
    original = source.resolve()
    for attempt in count(1):
        digest = hashlib.sha256(bytes(original) + b"%d" % attempt).hexdigest()[:8]
        yield f"{shortened(source.stem)}-{digest}{source.suffix[:10]}"
