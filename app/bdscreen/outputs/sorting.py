"""`--sort-into`: a folder of links or copies for each class. Originals are only ever read."""

import filecmp
import hashlib
import json
import os
import re
import shutil
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path

from bdscreen.errors import UsageError
from bdscreen.files import native, replacing, write_text, writing_to
from bdscreen.images.reading import Unreadable
from bdscreen.inputs.path_set import PathSet
from bdscreen.model.metadata import Metadata
from bdscreen.outputs.protocol import Screened, ScreeningOutput
from bdscreen.outputs.rows import NOVEL, Prediction, error_row
from bdscreen.storage import require_local

MARKER = ".bdscreen-sorted"
LONGEST_STEM_BYTES = 200
# What some file system refuses, and what would make a folder hidden or a parent.
UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^[. ]|[. ]$')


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


def _candidate_names(source: Path, original: Path) -> Iterator[str]:
    """Yield an image's own name, and then others without end, which are the same in every job."""
    yield source.name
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
    """Puts a link to each image, or a copy, into its class's folder under `root`.

    `inputs` are the places being screened, with None for a list of paths, which may lead anywhere.
    """

    def __init__(
        self, root: Path, copy: bool, metadata: Metadata, threshold: float, inputs: Iterable[Path | None]
    ) -> None:
        self.root = root
        self._copy = copy
        self._folders = folder_names(metadata.class_names)
        self._marker = json.dumps({"model": metadata.model_id, "threshold": threshold, "copy": copy})
        self._taken = PathSet()
        self._started = False
        self._check_root(inputs)

    def start(self, earlier: Iterable[Prediction]) -> None:
        """Place the images of an earlier job, which may have been run without `--sort-into`."""
        for row in earlier:
            self._place(row)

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

    def _check_root(self, inputs: Iterable[Path | None]) -> None:
        """Refuse a folder that was sorted in another way, or in which links would mix with the originals."""
        root = self.root
        real = root.resolve()
        marker = root / MARKER
        if root.exists() and not root.is_dir():
            raise UsageError(f"Cannot sort into {root}: it is a file.")
        if marker.exists() and marker.read_text() != self._marker:
            raise UsageError(
                f"{root} was sorted by another model or threshold, or with --copy set otherwise. Choose a new folder."
            )
        holds_originals = root.exists() and any(root.iterdir()) and not marker.exists()
        for path in inputs:
            if path is None:
                if holds_originals:
                    raise UsageError(f"Cannot sort a list into {root}, which holds other files. Choose a new folder.")
            elif path.resolve().is_relative_to(real) or (holds_originals and real.is_relative_to(path.resolve())):
                raise UsageError(f"Cannot sort into {root}: it holds images to be screened. Choose a new folder.")

    def _place(self, row: Prediction) -> Unreadable | None:
        """Link or copy one row's image, or return why the original can no longer be read."""
        source = Path(row.path)
        require_local(row.path, "With --sort-into, each image")
        if row.label is None:
            return None
        if lost := _lost(source):
            return lost
        try:
            self._put(source, self.root / (NOVEL if row.is_novel else self._folders[row.label]))
        except OSError:
            if lost := _lost(source):
                return lost
            raise
        return None

    def _put(self, source: Path, folder: Path) -> None:
        """Link or copy an image into a folder. Doing so again changes nothing, so a resumed job may repeat some."""
        if not self._started:
            write_text(self.root / MARKER, self._marker)
            self._started = True
        with writing_to(folder):
            folder.mkdir(exist_ok=True)
        original = source.resolve()
        for name in _candidate_names(source, original):
            target = folder / name
            if not os.path.lexists(target):
                self._create(original, target)
            elif not self._is_link_or_copy_of(original, target):
                continue
            if self._taken.add(str(target)):
                return

    def _is_link_or_copy_of(self, original: Path, target: Path) -> bool:
        if target.is_symlink():
            return os.path.realpath(target) == str(original)
        return filecmp.cmp(original, target, shallow=False)

    def _create(self, original: Path, target: Path) -> None:
        if self._copy:
            with replacing(target) as temporary:
                shutil.copyfile(original, temporary)
                os.utime(temporary, ns=(original.stat().st_atime_ns, original.stat().st_mtime_ns))
            return
        try:
            target.symlink_to(original)
        except OSError as error:
            raise OSError(error.errno, f"Cannot make a link: {error.strerror}; --copy needs none", target) from error
