"""Knowing a page that bdkeras wrote, and which of its pages it is."""

import re
from pathlib import Path

from bdscreen.common.destinations import Kind

TITLE_WITHIN_BYTES = 1024


def page_kind(name: str, title: str) -> Kind:
    """Return the kind of the pages whose titles match the regular expression `title`."""
    pattern = re.compile(f"<title>{title} · bdkeras</title>".encode())

    def recognizes(path: Path) -> bool:
        with path.open("rb") as file:
            return pattern.search(file.read(TITLE_WITHIN_BYTES)) is not None

    return Kind(name, (".html",), recognizes)
