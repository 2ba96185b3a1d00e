"""The usual names of a data set's splits, and keeping to one of them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal

from bdscreen.common.errors import Error

Split = Literal["train", "val", "test", "pool"]

WORDS: dict[Split, str] = {
    "train": "train|training|trainval|labell?ed",
    "val": "val|valid|validation|validate|dev",
    "test": "test|testing|eval|evaluation|holdout",
    "pool": "unlabell?ed|pool|pred",
}
# What may stand beside such a word, as in "seg_train", "Training Set", "val2017" or "train_labels".
FILLER = r"(?:[\W_]|\d|set|data|images?|imgs?|seg|split|final|labels?|list|annotations?|public|private)*"
PATTERNS = {split: re.compile(f"{FILLER}(?:{words}){FILLER}", re.IGNORECASE) for split, words in WORDS.items()}
# The splits that can serve each purpose, the best first. Test images never set a threshold.
SERVING: dict[Split, tuple[Split, ...]] = {"train": ("train",), "val": ("val",), "test": ("test", "val")}
IN_WORDS: dict[Split, str] = {"train": "training", "val": "validation", "test": "test"}
LEAST_SHARE_IN_SPLITS = 0.9


class NoSuchSplitError(Error):
    """A data set has no labelled split for a purpose."""


@lru_cache(maxsize=4096)
def split_named(name: str) -> Split | None:
    """Return the split that a folder's name or a table's stem stands for, if any."""
    return next((split for split, pattern in PATTERNS.items() if pattern.fullmatch(name)), None)


def splits_named(names: Iterable[str]) -> dict[str, Split]:
    """Return the split of each name that has one. "cars_train" has one only beside the like of "cars_test"."""
    found: dict[str, Split] = {}
    by_rest: dict[tuple[str, ...], dict[str, Split]] = defaultdict(dict)
    for name in names:
        if split := split_named(name):
            found[name] = split
        words = re.findall(r"[^\W_]+", name.lower())
        for place, word in enumerate(words):
            if split := split_named(word):
                by_rest[*words[:place], "", *words[place + 1 :]][name] = split
    for alike in by_rest.values():
        if {"train"} < set(alike.values()) - {"pool"}:
            found |= alike
    return found


def splits_of(paths: Sequence[Path], root: Path, skipped_folders: int = 0) -> list[Split | None] | None:
    """Return each file's split by its folders under `root`, or None unless they lie in a training split and another."""

    @lru_cache(maxsize=1024)
    def split_of(folder: Path) -> Split | None:
        parts = folder.relative_to(root).parts[skipped_folders:] if folder.is_relative_to(root) else ()
        return next(filter(None, map(split_named, parts)), None)

    splits = [split_of(path.parent) for path in paths]
    is_divided = {"train"} < set(splits) - {None, "pool"}
    return splits if is_divided and splits.count(None) <= (1 - LEAST_SHARE_IN_SPLITS) * len(splits) else None
