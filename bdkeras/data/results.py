"""A model's results for files, each of which has its outputs or the reason why it cannot be read."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Protocol

import numpy as np

from bdkeras.data.dataset import Keys
from bdscreen.common import console
from bdscreen.common.parallel import batched
from bdscreen.images.reading import Unreadable
from bdscreen.model.file import Outputs, Run, run_batch

Results = Iterator[tuple[Path, Outputs | Unreadable]]


class Stored(Protocol):
    """Gives a model's input for an image's content key."""

    def __getitem__(self, key: bytes, /) -> np.ndarray: ...


def classify_stored(
    run: Run, at_once: int, keys: Keys, store: Stored, unreadable: Mapping[Path, str], paths: Iterable[Path]
) -> Results:
    """Yield the model's outputs for what the store holds of each file, or the reason why the file is not in it."""

    def stored(path: Path) -> np.ndarray | Unreadable:
        return Unreadable(unreadable[path]) if path in unreadable else store[keys[path]]

    for batch in batched(((path, stored(path)) for path in paths), at_once):
        yield from run_batch(run, batch)


def readable(results: Iterable[tuple[Path, Outputs | Unreadable]]) -> dict[Path, Outputs]:
    """Return the outputs of the files that could be read, and warn of the others."""
    by_file = dict(results)
    console.warn_unreadable({path: each.reason for path, each in by_file.items() if isinstance(each, Unreadable)})
    return {path: each for path, each in by_file.items() if not isinstance(each, Unreadable)}
