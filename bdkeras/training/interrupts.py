"""Turning Ctrl-C and SIGTERM into a request that the training loop answers between steps."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from bdscreen.common.signals import on_signal


class Interrupted(KeyboardInterrupt):
    """Training stopped on a signal, after saving."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yield the list of signals received so far. A second one acts at once, as it would have."""
    received: list[int] = []

    def note(number: int) -> None:
        received.append(number)
        handlers.close()

    with ExitStack() as handlers:
        for number in (signal.SIGINT, signal.SIGTERM):
            handlers.enter_context(on_signal(number, partial(note, number)))
        yield received
