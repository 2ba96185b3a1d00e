"""Lists of names within messages."""

from collections.abc import Iterable

NAMES_IN_A_SENTENCE = 20


def some_of(names: Iterable[str], joiner: str = "and") -> str:
    """Return quoted names as "'a', 'b' and 'c'", with only a count of those past the first few."""
    quoted = [f"'{name}'" for name in names]
    if len(quoted) > NAMES_IN_A_SENTENCE:
        quoted[NAMES_IN_A_SENTENCE:] = [f"{len(quoted) - NAMES_IN_A_SENTENCE:,} more"]
    return f"{', '.join(quoted[:-1])} {joiner} {quoted[-1]}" if len(quoted) > 1 else "".join(quoted)
