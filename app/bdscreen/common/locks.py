"""Locks between processes, which the system frees when their holder dies."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


class LockedError(Exception):
    """Another process holds the lock."""


@contextmanager
def holding(lock_file: Path, wait: bool = False) -> Iterator[None]:
    """Hold a lock, or unless it is to `wait`, raise a LockedError. Its file and any folder made for it go after."""
    new_folders = [folder for folder in lock_file.parents if not folder.exists()]
    descriptor = _acquired(lock_file, wait)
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


def is_held(lock_file: Path) -> bool:
    """Tell whether a process holds a lock. The file that a killed one has left is removed."""
    try:
        with holding(lock_file):
            return False
    except LockedError:
        return True


def _acquired(lock_file: Path, wait: bool) -> int:
    from filelock import lock_descriptor  # Slow to import, and rows on standard output need no lock.

    while True:
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        # A killed job's file may be another user's.
        may_write = os.access(lock_file, os.W_OK) or not lock_file.exists()
        descriptor = os.open(lock_file, os.O_CREAT | (os.O_RDWR if may_write else os.O_RDONLY), 0o666)
        try:
            is_ours = lock_descriptor(descriptor, blocking=wait)
        except OSError:  # Some network file systems have no locks.
            return descriptor
        with suppress(FileNotFoundError):  # Its last holder may have removed it since it was opened.
            if is_ours and os.path.samestat(os.fstat(descriptor), lock_file.stat()):
                return descriptor
        os.close(descriptor)
        if not is_ours:
            raise LockedError
