"""The one rule for what an output may replace, and the lock that it holds while it is written.

An output replaces an earlier output of its own kind, or an empty file. Anything else needs `--overwrite`. Not even that
replaces an input, another output of the same command, a file of a run, or labels.
"""

import csv
import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from bdscreen.common.errors import Error, UsageError
from bdscreen.common.files import StrPath, beside, writing_to
from bdscreen.common.locks import LockedError, holding
from bdscreen.common.run_folders import is_a_run, run_owning
from bdscreen.common.storage import require_local
from bdscreen.common.urls import is_url, public

# A title may stand above a table's header.
HEADER_WITHIN_LINES = 10


@dataclass(frozen=True)
class Kind:
    """A kind of output.

    Attributes:
        name: What messages call an earlier one, as in "it is not a screening report".
        suffixes: The endings that its name may have. With none, it is a folder.
        recognizes: Tells whether what is at a path is an earlier output of this kind, with no work of the user's in it.
        objection: For a folder of another kind, the reason why not even `--overwrite` may use it, if there is one.
    """

    name: str
    suffixes: tuple[str, ...]
    recognizes: Callable[[Path], bool]
    objection: Callable[[Path], str | None] = lambda folder: None


class Destinations(ExitStack):
    """The places that one command writes to. Each is checked and locked by `claim`, until the `with` block ends.

    `inputs` are the files and folders that the command reads.
    """

    def __init__(self, overwrite: bool, inputs: Iterable[StrPath | None] = ()) -> None:
        super().__init__()
        self.overwrite = overwrite
        self._inputs = [Path(path) for path in inputs if path is not None and not is_url(path)]
        self._claimed: list[Path] = []

    def claim(self, place: StrPath, kind: Kind, own: bool = False, part: str = "") -> Path:
        """Return an output's path once it is locked and may be written, or raise an Error. Call it before slow work.

        Args:
            own: It is the very file that the command is there to rewrite, such as a run's model.onnx for `export`.
            part: For a folder that is filled and not replaced: jobs with different parts may fill it at once.
        """
        require_local(place, f"A {kind.suffixes[0]} file" if kind.suffixes else "That folder")
        path = Path(place)
        _require_writable(path, kind)
        if not own and (reason := self._in_use(path)):
            raise UsageError(f"Cannot write {path}: {reason}. Choose another place.")
        self._claimed.append(path)
        if path.exists() and not (path.is_file() or path.is_dir()):  # A device or a pipe holds nothing to lose.
            return path
        real = path.resolve()
        self._lock(real / f".{part}.lock" if part else beside(real, "lock"), path)
        if not own:
            self.require_replaceable(path, kind, str(path))
        return real if path.is_symlink() and not own else path  # A link stays, and what it leads to is written.

    def claim_if_given(self, place: StrPath | None, kind: Kind) -> Path | None:
        """Claim an output that the user may have left out."""
        return None if place is None else self.claim(place, kind)

    def lock_url(self, url: str) -> None:
        """Lock a URL against the other jobs on this machine."""
        name = hashlib.sha256(os.fsencode(public(url))).hexdigest()[:16]
        self._lock(Path(tempfile.gettempdir(), f".bdscreen-{name}.lock"), url)

    def require_replaceable(self, path: Path, kind: Kind, shown: str) -> None:
        """Raise a UsageError unless what is at `path` may be replaced. It is a copy, if `shown` is a URL."""
        if _is_empty(path) or kind.recognizes(path):
            return
        if reason := (kind.objection if path.is_dir() else _objection_to_file)(path):
            raise UsageError(f"Cannot write {shown}: {reason}. Choose another place, or move that away yourself.")
        if not self.overwrite:
            raise UsageError(
                f"Cannot write {shown}: it exists, and is not {kind.name}. Choose another place, or pass --overwrite."
            )

    def _in_use(self, path: Path) -> str | None:
        """Return why nothing may be written to a path, whatever is there."""
        real = path.resolve()
        for source in self._inputs:
            if _same(source, path):
                return "it is an input of this command"
            if source.resolve().is_relative_to(real):
                return f"it holds {source}, which is an input of this command"
        if any(_same(other, path) for other in self._claimed):
            return "another output of this command goes there"
        if run := run_owning(path):
            return f"the run {run} keeps a file of its own there"
        return "it is a run folder" if is_a_run(path) else None

    def _lock(self, lock_file: Path, place: StrPath) -> None:
        try:
            with writing_to(place):
                self.enter_context(holding(lock_file))
        except LockedError:
            raise Error(f"Another process is writing {place}. Wait for it to end, or choose another place.") from None


def _objection_to_file(file: Path) -> str | None:
    return "it has labels in it" if holds_labels(file) else None


def holds_labels(file: Path) -> bool:
    """Tell whether a file is a CSV in whose `label` or `none_of_these` column a person has written.

    Beside `is_novel`, a label that repeats the model's guess is no person's.
    """
    with file.open("rb") as start:
        encoding = json.detect_encoding(start.read(4))  # A spreadsheet's "Unicode text" is UTF-16.
    for delimiter in ",;\t":
        with suppress(csv.Error, UnicodeError), file.open(encoding=encoding, errors="replace", newline="") as lines:
            rows = csv.reader(lines, delimiter=delimiter)
            headers = ([cell.strip().lower() for cell in row] for row in islice(rows, HEADER_WITHIN_LINES))
            header = next((names for names in headers if "label" in names and len(names) > 1), None)
            if header and any(_is_answered(dict(zip(header, row, strict=False))) for row in rows):
                return True
    return False


def _is_answered(row: dict[str, str]) -> bool:
    guess = {"true": "novel", "false": row.get("closest_class")}.get(row.get("is_novel", "").lower())
    return row.get("label", "").strip() not in ("", (guess or "").strip()) or bool(row.get("none_of_these", "").strip())


def _require_writable(path: Path, kind: Kind) -> None:
    if kind.suffixes and (path.suffix.lower() not in kind.suffixes or path.is_dir()):
        raise UsageError(f"Cannot write {path}: name a file that ends in {' or '.join(kind.suffixes)}.")
    if not kind.suffixes and path.exists() and not path.is_dir():
        raise UsageError(f"Cannot write {path}: it is a file, and a folder is needed.")
    folder = path if path.is_dir() else next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UsageError(f"Cannot write {path}: {folder} is not a writable folder.")


def _is_empty(path: Path) -> bool:
    if path.is_dir():
        return not any(path.iterdir())
    return not path.exists() or not path.stat().st_size


def _same(one: Path, other: Path) -> bool:
    return one.samefile(other) if one.exists() and other.exists() else one.resolve() == other.resolve()
