"""`--refer`: known classes whose images go to a person, as novel ones do."""

import unicodedata
from collections.abc import Iterable

from bdscreen.common.errors import UsageError, suggestion
from bdscreen.common.files import portable


def referred_classes(given: str | Iterable[str], class_names: list[str]) -> list[str]:
    """Return the classes that `--refer` names, in the model's order, or raise a UsageError for a name that is none."""
    typed = [given] if isinstance(given, str) else given
    names = [name if name in class_names else unicodedata.normalize("NFC", portable(name)) for name in typed]
    for name in names:
        if name not in class_names:
            raise UsageError(f"--refer takes one of the model's classes, not '{name}'; {suggestion(name, class_names)}")
    return [name for name in class_names if name in names]
