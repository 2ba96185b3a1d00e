"""What a page carries on from the one that it is written over, so that the browser's labels for that are not lost."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from bdscreen.common.files import native, portable
from bdscreen.images.video.names import frame_in

MOVES_KEPT = 20
_SCRIPT = re.compile(r'<script type="application/json" id="(replaced|data)">(.*)</script>')
_CARD = re.compile(r'<figure class="card" data-image="(\d+)">')


class Numbering(TypedDict):
    """A page's model, its images' paths by their numbers, and (image, group) for those that are in a group."""

    model: str
    paths: list[str]
    grouped: list[tuple[int, int]]


def numbering_in(page: Path) -> Numbering | None:
    """Return the numbering that the gallery at this path uses or carries, if there is one.

    An early gallery stored its labels by its images' numbers, and only that page says which image has which.
    """
    grouped: list[tuple[int, int]] = []
    groups, is_in_group = 0, False
    try:
        with page.open(encoding="utf-8") as lines:
            for line in lines:
                if line.startswith(('<section class="group">', "</section>")):
                    is_in_group = line.startswith("<section")
                    groups += is_in_group
                elif is_in_group and (card := _CARD.match(line)):
                    grouped.append((int(card[1]), groups - 1))
                elif script := _SCRIPT.match(line):
                    data = json.loads(script[2])
                    if script[1] == "replaced":
                        return data
                    return {
                        "model": data["model"],
                        "paths": [each["path"] for each in data["images"]],
                        "grouped": grouped,
                    }
    except (OSError, ValueError, KeyError, TypeError):  # No page, or one whose labels name their images.
        pass
    return None


class Move(TypedDict):
    """A page that was moved, and then replaced. Its files' paths that started with `old`, if any, start with `new`."""

    page: str
    old: str
    new: str


def moves_of(path: Path, page: str) -> list[Move]:
    """Return the moves that led to the page with the id `page`, which is about to be written at `path`."""
    with suppress(OSError, ValueError, KeyError, TypeError):  # No page, or one of an earlier release.
        with path.open(encoding="utf-8") as lines:
            scripts = filter(None, map(_SCRIPT.match, lines))
            data = json.loads(next((script[2] for script in scripts if script[1] == "data"), "{}"))
        if data["page"] == page:
            return data["moves"]
        old, new = _moved_folder(path, Path(native(data["folder"])))
        move: Move = {"page": data["page"], "old": portable(old), "new": portable(new)}
        return [*data["moves"], move][-MOVES_KEPT:]
    return []


def _moved_folder(page: Path, written_in: Path) -> tuple[str, str]:
    """Return the old and the new path of the folder that was moved with a page, or two empty ones if it went alone.

    The page's path does not tell how many of the folders above it went along, but its images do.
    """
    pairs = [(written_in, folder_of(page))]
    while pairs[-1][0].name and pairs[-1][0].name == pairs[-1][1].name:
        pairs.append((pairs[-1][0].parent, pairs[-1][1].parent))
    starts = [(str(old).rstrip(os.sep) + os.sep, str(new).rstrip(os.sep) + os.sep) for old, new in pairs]
    widest = -1 if written_in.exists() else 0
    for file in _files_on(page):
        level = next((level for level, (old, _) in enumerate(starts) if file.startswith(old)), -1)
        if level > widest and Path(file.replace(*starts[level], 1)).exists():
            widest = level
    return starts[widest] if widest >= 0 else ("", "")


def _files_on(page: Path) -> Iterator[str]:
    with page.open(encoding="utf-8") as lines:
        for line in lines:
            if line.startswith(('{"', ',{"')):  # block.html gives each card a line.
                name = native(json.loads(line.lstrip(","))["path"])
                yield frame[0] if (frame := frame_in(name)) else name


def folder_of(page: Path) -> Path:
    """Return a page's folder with its links unresolved, as they are in its images' paths."""
    return Path(os.path.normpath(page.absolute().parent))
