"""Keeping the labels of a gallery that stored them in the browser by its images' numbers, when it is written over.

Only that page says which image has which number, so each page that replaces it carries that on.
"""

import json
import re
from pathlib import Path
from typing import TypedDict

_SCRIPT = re.compile(r'<script type="application/json" id="(replaced|data)">(.*)</script>')
_CARD = re.compile(r'<figure class="card" data-image="(\d+)">')


class Numbering(TypedDict):
    """A page's model, its images' paths by their numbers, and (image, group) for those that are in a group."""

    model: str
    paths: list[str]
    grouped: list[tuple[int, int]]


def numbering_in(page: Path) -> Numbering | None:
    """Return the numbering that the gallery at this path uses or carries, if there is one."""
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
