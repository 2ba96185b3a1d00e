"""What becomes of the list that is already at the place of a new one."""

from collections.abc import Collection
from datetime import date
from itertools import chain, count
from pathlib import Path

from bdscreen.common.console import say
from bdscreen.common.content import content_key
from bdscreen.common.destinations import Kind
from bdscreen.review.label_studio import is_blank_tasks
from bdscreen.review.label_table import is_blank_table


def is_json(path: Path) -> bool:
    """Tell whether a list's name asks for Label Studio's tasks."""
    return path.suffix.lower() == ".json"


def review_kind(learned: Collection[str]) -> Kind:
    """Return the kind of output that a list is. A file with one of the `learned` content keys is in the model."""

    def may_give_way(path: Path) -> bool:
        return _is_blank(path) or content_key(path).hex() in learned

    return Kind("a review list without answers", (".csv", ".json"), may_give_way)


def set_aside(path: Path, resume: bool) -> None:
    """Put the date in the name of a list that has answers, or whose images a resumed job will never list again."""
    if not path.is_file() or not path.stat().st_size or (_is_blank(path) and not (resume and _has_entries(path))):
        return
    day = date.fromtimestamp(path.stat().st_mtime)
    names = (path.with_stem(f"{path.stem}-{day}{ending}") for ending in chain([""], (f"-{n}" for n in count(2))))
    say(f"The last list is now {path.rename(next(name for name in names if not name.exists()))}.")


def _is_blank(path: Path) -> bool:
    return (is_blank_tasks if is_json(path) else is_blank_table)(path)


def _has_entries(path: Path) -> bool:
    with path.open("rb") as lines:
        return sum(map(bool, map(bytes.strip, lines))) > (2 if is_json(path) else 1)
