"""Answering a signal, such as SIGTERM, by which containers and batch jobs are stopped."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def on_signal(number: int, action: Callable[[], None]) -> Iterator[None]:
    """Call `action` on a signal during the block. Outside the main thread, which alone gets signals, do nothing."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(number, lambda *_: action())
    try:
        yield
    finally:
        signal.signal(number, signal.SIG_DFL if earlier is None else earlier)
