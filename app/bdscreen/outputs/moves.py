"""Where absolute paths lead once a project has been moved or copied as a whole, with its rows."""

import filecmp
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from bdscreen.common.files import beside, has_gone, replacing
from bdscreen.common.urls import is_url
from bdscreen.inputs.path_set import Identities
from bdscreen.inputs.sources import Inputs
from bdscreen.inputs.stamps import stamp_of


class Home:
    """A hidden file beside the rows that names their folder. It names a `former` one if they have been moved."""

    def __init__(self, rows: Path) -> None:
        self._rows = rows.resolve()
        self._note = beside(self._rows, "home")
        self.folder = self._rows.parent
        self._noted = Path()
        with suppress(OSError):
            self._noted = Path(os.fsdecode(self._note.read_bytes()))
        self.former = self._noted if self._noted.is_absolute() and self._noted != self.folder else None

    def settle(self) -> None:
        """Note that the rows' paths hold for the folder that they are in now."""
        if self._noted != self.folder:
            with replacing(self._note, like=self._rows) as temporary:
                temporary.write_bytes(os.fsencode(self.folder))
            self._noted = self.folder


class Move:
    """The folders of images that went along with the rows, from the `former` folder to the `present` one.

    Each needs a file at the same place relative to the rows as proof, which a drive that is not mounted never has.
    `files` are the rows' paths, each with the number of its stamp.
    """

    def __init__(self, former: Path, present: Path, files: Iterable[tuple[str, int]], inputs: Inputs) -> None:
        self._former, self._present = former, present
        self._identity = Identities()
        self._followed: set[Path] = set()
        for path, stamp in files:
            if not (places := self._places_of(path)):
                continue
            shared, branch, new = places
            if {shared, branch} & self._followed or not (now := stamp_of(new)):
                continue
            if _is_vacated(shared):
                self._followed.add(shared)
            elif now.number == stamp if has_gone(path) else (not inputs.touch(branch) and _is_a_copy(new, path)):
                self._followed.add(branch)

    def path_of(self, path: str) -> str:
        """Return where a row's file now is."""
        places = self._places_of(path) if self._followed else None
        return places[2] if places and self._followed.intersection(places[:2]) else path

    def _places_of(self, path: str) -> tuple[Path, Path, str] | None:
        """Return the folder that held both a file and the rows, its entry that led to the file, and the new path."""
        if is_url(path) or not os.path.isabs(path):  # noqa: PTH117 (it runs for every row)
            return None
        with suppress(ValueError, IndexError):  # It is on another of Windows's drives, or is no file.
            old = Path(self._identity(path))
            shared = Path(os.path.commonpath([old, self._former]))
            new = os.path.normpath(self._present / os.path.relpath(old, self._former))
            if new != str(old):
                return shared, shared / old.parts[len(shared.parts)], new
        return None


def _is_vacated(folder: Path) -> bool:
    with suppress(OSError):
        return has_gone(folder) or not any(folder.iterdir())
    return False


def _is_a_copy(new: str, old: str) -> bool:
    with suppress(OSError):
        return filecmp.cmp(new, old, shallow=False)
    return False
