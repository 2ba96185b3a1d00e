"""Locks between processes, which the system frees when their holder dies."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


class LockedError(Exception):
    """Another process holds the lock."""


@contextmanager
def holding(lock_file: Path) -> Iterator[None]:
    """Hold a lock, or raise a LockedError at once. The file, and any folder made for it alone, are removed after."""
    new_folders = [folder for folder in lock_file.parents if not folder.exists()]
    descriptor = _acquired(lock_file)
    try:
        yield
    finally:
        # Removed while it is held, or another process could lock a file that is about to go. Windows needs it closed.
        with suppress(OSError):
            lock_file.unlink()
        os.close(descriptor)
        with suppress(OSError):
            if os.name == "nt":
                lock_file.unlink()
            for folder in new_folders:
                folder.rmdir()


def _acquired(lock_file: Path) -> int:
    from filelock import lock_descriptor  # Slow to import, and rows on standard output need no lock.

    while True:
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        # A killed job's file may be another user's.
        may_write = os.access(lock_file, os.W_OK) or not lock_file.exists()
        descriptor = os.open(lock_file, os.O_CREAT | (os.O_RDWR if may_write else os.O_RDONLY), 0o666)
        try:
            is_held = lock_descriptor(descriptor, blocking=False)
        except OSError:  # Some network file systems have no locks.
            return descriptor
        with suppress(FileNotFoundError):  # Its last holder may have removed it since it was opened.
            if is_held and os.path.samestat(os.fstat(descriptor), lock_file.stat()):
                return descriptor
        os.close(descriptor)
        if not is_held:
            raise LockedError
