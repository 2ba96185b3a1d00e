"""Progress and warnings. They go to standard error, so that standard output holds results alone."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from pathlib import Path
from time import monotonic
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from bdscreen.common.printing import on_one_line, printable

Item = TypeVar("Item")

NAMED_AT_MOST = 10
NAMES_IN_A_SENTENCE = 20
SECONDS_BETWEEN_LOG_LINES = 30

# File and class names pass through here, so nothing may be read as markup.
_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_warned: ContextVar[set[str]] = ContextVar("warned")


def say(message: str) -> None:
    """Print a message to standard error."""
    _console.print(printable(message))


def warn(message: str) -> None:
    """Print a warning to standard error."""
    _console.print(f"Warning: {printable(message)}", style="yellow")


def warn_once(message: str) -> None:
    """Print a warning, unless it has been printed already within `no_repeats`."""
    warned = _warned.get(set())
    if message not in warned:
        warned.add(message)
        warn(message)


@contextmanager
def no_repeats() -> Iterator[None]:
    """Mark one command, in which several steps may come upon the same damaged file."""
    token = _warned.set(set())
    try:
        yield
    finally:
        _warned.reset(token)


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in "1 file" or "1,200 files"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: Iterable[str], joiner: str = "and") -> str:
    """Return quoted names as "'a', 'b' and 'c'", with only a count of those past the first few."""
    quoted = [f"'{name}'" for name in names]
    if len(quoted) > NAMES_IN_A_SENTENCE:
        quoted[NAMES_IN_A_SENTENCE:] = [f"{len(quoted) - NAMES_IN_A_SENTENCE:,} more"]
    return f"{', '.join(quoted[:-1])} {joiner} {quoted[-1]}" if len(quoted) > 1 else "".join(quoted)


def duration(seconds: float) -> str:
    """Return seconds as "H:MM:SS"."""
    return str(timedelta(seconds=round(seconds)))


def warn_unreadable(reasons: Mapping[str, str] | Mapping[Path, str], total: int | None = None) -> None:
    """Warn of skipped files, if any, and name the first few. `reasons` may hold just those, if `total` is given."""
    total = len(reasons) if total is None else total
    if not total:
        return
    named = list(reasons.items())[:NAMED_AT_MOST]
    lines = [f"skipped {counted(total, 'unreadable file')}:"]
    lines += [f"  {on_one_line(str(path))}: {reason}" for path, reason in named]
    if total > len(named):
        lines.append(f"  and {total - len(named):,} more")
    warn("\n".join(lines))


@contextmanager
def progress(description: str, total: int | None, done: int = 0) -> Iterator[Callable[..., None]]:
    """Show the progress of a task, and yield `advance(count=1, note="")` to report it with.

    A terminal gets a bar; a log file gets a line now and then. `total` is None if it is not known.
    """
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=_console,
        transient=True,
        redirect_stdout=False,
        disable=not _console.is_terminal,
    )
    task_id = bar.add_task(description, total=total, completed=done, note="")
    last_line = monotonic()

    def advance(count: int = 1, note: str = "") -> None:
        nonlocal last_line
        bar.update(task_id, advance=count, note=note)
        if bar.disable and monotonic() - last_line > SECONDS_BETWEEN_LOG_LINES:
            last_line = monotonic()
            task = bar.tasks[0]
            left = "" if task.time_remaining is None else f" of {total:,}, {duration(task.time_remaining)} left"
            say(f"{description}: {task.completed:,.0f}{left}  {note}".rstrip())

    with bar:
        yield advance


def tracked(description: str, total: int, items: Iterable[Item]) -> Iterator[Item]:
    """Yield the items, and show how far they have come."""
    with progress(description, total) as advance:
        for item in items:
            yield item
            advance()
