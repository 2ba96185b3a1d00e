"""Results in plain words are (name, value) lines, for the terminal and the pages alike. These are their parts."""

from collections.abc import Sequence

from bdscreen.common.files import StrPath
from bdscreen.common.printing import shell_line

Lines = list[tuple[str, str]]

GAP = ("", "")
NAMES_LISTED = 30


def aligned(lines: Lines) -> str:
    """Return the lines as two columns of text."""
    width = max(len(name) for name, _ in lines)
    return "\n".join(f"{name:<{width}}  {value}".rstrip() for name, value in lines)


def under(name: str, values: Sequence[str]) -> Lines:
    """Return a line for each value, with the name before the first alone."""
    return [("" if index else name, value) for index, value in enumerate(values)]


def percent(share: float | None) -> str:
    """Return a share as "12.3%", or "n/a" for None."""
    return "n/a" if share is None else f"{share:.1%}"


def between(bounds: Sequence[float]) -> str:
    """Return a range of shares as "12% to 34%"."""
    return f"{bounds[0]:.0%} to {bounds[1]:.0%}"


def listed(items: Sequence[str]) -> str:
    """Join some items with commas, and only count those past the first NAMES_LISTED."""
    rest = [f"and {len(items) - NAMES_LISTED:,} more"] if len(items) > NAMES_LISTED else []
    return ", ".join([*items[:NAMES_LISTED], *rest])


def command(*words: StrPath) -> str:
    """Return a `bdkeras` command, quoted for this system's shell."""
    return shell_line(["bdkeras", *map(str, words)])
