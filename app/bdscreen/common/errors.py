"""The failures that a user can cause and mend."""

import difflib
from collections.abc import Collection, Iterable

from bdscreen.common.urls import without_secrets


class Error(Exception):
    """A failure whose message is all that the user needs; the command line shows no traceback for it."""

    exit_status = 1

    def __init__(self, message: object) -> None:
        super().__init__(without_secrets(str(message)))


class UsageError(Error):
    """A wrong argument or setting."""

    exit_status = 2


def suggestion(given: str, valid: Iterable[str], otherwise: str = "") -> str:
    """Return the end of a sentence about a wrong name: the nearest valid one, or `otherwise`, or all of them."""
    names = list(valid)
    if nearest := difflib.get_close_matches(given, names, n=1):
        return f"did you mean '{nearest[0]}'?"
    return otherwise or f"choose from {', '.join(names)}."


def require_among(kind: str, given: str, valid: Collection[str]) -> None:
    """Raise a UsageError unless a name is one of the valid ones of its kind, such as "device"."""
    if given not in valid:
        raise UsageError(f"Unknown {kind} '{given}'; {suggestion(given, valid)}")


def in_words(error: OSError) -> str:
    """Return a sentence with an OSError's cause and its file, followed by any advice that was noted on it."""
    place = f" ({error.filename})" if error.filename else ""
    return " ".join([f"{error.strerror or error}{place}.", *getattr(error, "__notes__", [])])


def first_line(error: BaseException) -> str:
    """Return the first line of a library's exception, to quote within a sentence."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__
