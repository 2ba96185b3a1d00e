"""Following a run's absolute paths after its project has been moved or copied as a whole.

A move counts only if one of the run's images lies at the new place, with the same content.
"""

import csv
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from bdscreen.common.content import content_key
from bdscreen.common.files import native
from bdscreen.common.run_folders import is_a_run

# Of the labelled images, and of the pool's.
IMAGES_SOUGHT = 20
POOL_ROWS_READ = 20_000
# What reading a run's file raises if it is missing or damaged. It then shows no move.
DAMAGE = (OSError, ValueError, KeyError, EOFError, BadZipFile, csv.Error)


@dataclass(frozen=True)
class Moves:
    """Pairs of a folder's old and new place."""

    pairs: tuple[tuple[Path, Path], ...] = ()

    def followed(self, path: Path) -> Path:
        """Return where a file or folder is now. One that was not moved along keeps its path."""
        plain = Path(os.path.normpath(path)) if self.pairs else path
        places = (new / plain.relative_to(old) for old, new in self.pairs if plain.is_relative_to(old))
        return next(filter(os.path.exists, places), path)


NO_MOVES = Moves()


def moves_of(run: Path) -> Moves:
    """Return how the folders around a run have moved since it was trained; none if this is no run."""
    if not is_a_run(run):
        return NO_MOVES
    here, origin, labeled, keys = run.resolve(), None, [], set[bytes]()
    with suppress(*DAMAGE), (run / "labels_used.npz").open("rb") as file:
        record = np.load(file)
        origin = Path(str(record["folder"])) if "folder" in record else None
        labeled, keys = record["path"].tolist(), set(map(bytes.fromhex, record["key"].tolist()))
    if origin == here:
        return NO_MOVES
    pool = []
    with suppress(*DAMAGE):
        keys |= {row.tobytes() for row in np.load(run / "image_keys.npy")}
        with (run / "pool_predictions.csv").open(encoding="utf-8", errors="surrogateescape", newline="") as lines:
            pool = [native(row["path"]) for row in islice(csv.DictReader(lines), POOL_ROWS_READ)]

    if origin is None:  # Only a missing image can then show a move. With an origin, a copy uses its own images.
        labeled, pool = ([path for path in _some(paths) if not os.path.exists(path)] for paths in (labeled, pool))  # noqa: PTH110
    return Moves(moves_shown_by(labeled, here, keys).pairs + moves_shown_by(pool, here, keys).pairs)


def moves_shown_by(images: list[str], folder: Path, keys: Collection[bytes]) -> Moves:
    """Return the moves that take some of these images to files with one of the `keys`, in or around a folder."""
    found = (next(_moves_to_copies(Path(os.path.normpath(image)), folder, keys), None) for image in _some(images))
    return Moves(tuple(dict.fromkeys(pair for pair in found if pair and pair[0] != pair[1])))


def _some(paths: list[str]) -> list[str]:
    return paths[:: max(1, len(paths) // IMAGES_SOUGHT)]


def _moves_to_copies(image: Path, folder: Path, keys: Collection[bytes]) -> Iterator[tuple[Path, Path]]:
    """Yield each move that leads from an image to a file with known content, in or around a folder."""
    for new in (folder, *folder.parents):
        for old in reversed(image.parents):
            if os.path.isfile(copy := new / image.relative_to(old)) and content_key(copy) in keys:  # noqa: PTH113
                yield old, new
