"""Globs, matched one level of folders at a time, so that a folder which cannot match is never listed."""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from bdscreen.images.formats import IMAGE_SUFFIXES, suffix_of

WILDCARD = re.compile(r"[*?[]")

# What is left of a glob to match, one part for each level of folders. With no part left, everything matches.
Pattern = tuple[str, ...]
EVERYTHING: frozenset[Pattern] = frozenset({()})


def is_glob(path: str) -> bool:
    """Return whether an input is a glob. A name that exists stands for itself, whatever characters it holds."""
    return bool(WILDCARD.search(path)) and not os.path.lexists(path)


def split_glob(glob: str) -> tuple[Path, Pattern]:
    """Split a glob into the folder before its first wildcard, and the pattern from there on."""
    parts = PurePath(glob).parts
    fixed = next(index for index in range(len(parts)) if is_glob(str(PurePath(*parts[: index + 1]))))
    return Path(*parts[:fixed]), parts[fixed:]


def after(patterns: frozenset[Pattern], name: str) -> frozenset[Pattern]:
    """Return what is left of the patterns once a file or folder of this name has been matched."""
    if () in patterns:
        return EVERYTHING
    remaining: set[Pattern] = set()
    for pattern in patterns:
        if pattern[0] == "**":
            remaining |= {pattern} | after(frozenset({pattern[1:]}), name)
        elif fnmatchcase(_lower_suffix(name), _lower_suffix(pattern[0])) or fnmatchcase(name, pattern[0]):
            remaining.add(pattern[1:])
    return EVERYTHING if () in remaining else frozenset(remaining)


def is_named(name: str, patterns: frozenset[Pattern]) -> bool:
    """Return whether a glob spells out this name as its next part, and does not merely match it."""
    return any(name in pattern[:2] if pattern[:1] == ("**",) else name in pattern[:1] for pattern in patterns)


def _lower_suffix(name: str) -> str:
    suffix = suffix_of(name)
    return name[: -len(suffix)] + suffix if suffix in IMAGE_SUFFIXES else name
