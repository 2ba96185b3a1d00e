"""File names, and writing files so that a crash loses nothing."""

import errno
import hashlib
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

from bdscreen.common.errors import Error

StrPath = str | os.PathLike[str]

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
NO_RIGHT = (errno.EACCES, errno.EPERM, errno.EROFS)


@contextmanager
def writing_to(place: StrPath, advice: str = "") -> Iterator[None]:
    """Make an OSError of the block name `place`, with the way out as its note: `advice`, or else the usual one.

    As it comes, it may name nothing, a temporary file or the source of a copy. Of nested blocks, the innermost counts.
    """
    try:
        yield
    except OSError as error:
        if not hasattr(error, "__notes__"):
            error.strerror = error.strerror or f"Writing failed: {error}"  # NumPy gives no errno for a full disk.
            error.filename = os.fspath(place)
            del error.filename2
            remedy = "Make that place writable" if error.errno in NO_RIGHT else "Make room there"
            if advice or error.errno in (*NO_ROOM, *NO_RIGHT, None):
                error.add_note(advice or f"{remedy}, or choose another place.")
        raise
    except Exception as error:
        if isinstance(error, Error) or not is_for_want_of_room(error):
            raise
        with writing_to(place, advice):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error


def is_for_want_of_room(error: Exception) -> bool:
    """Tell whether an exception quotes a full disk, as TensorFlow and other native libraries do in their own kinds."""
    return any(os.strerror(number) in str(error) for number in NO_ROOM)


def beside(path: Path, ending: str) -> Path:
    """Return the path of a hidden file that goes with this one, such as its lock."""
    # The name is cut to stay legal, so a checksum keeps it distinct.
    return path.with_name(f".{path.stem[:32]}-{zlib.crc32(os.fsencode(path.name)):x}.{ending}")


def has_gone(path: StrPath) -> bool:
    """Tell whether a file is no longer there, and not merely out of reach."""
    try:
        os.stat(path)  # noqa: PTH116
    except (OSError, ValueError) as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError | ValueError)
    return False


def copy_permissions(source: Path, target: Path) -> None:
    """Give `target` the mode, access lists and owner of `source`, if that exists and as far as the system allows."""
    with suppress(OSError):  # A file system may have no permissions, as on a memory card.
        status = source.stat()
        if hasattr(os, "chown"):
            with suppress(PermissionError):  # Only root may give a file away.
                os.chown(target, -1, status.st_gid)
                os.chown(target, status.st_uid, -1)
        own = target.stat()
        shutil.copystat(source, target)
        os.utime(target, ns=(own.st_atime_ns, own.st_mtime_ns))


def copy_folder_permissions(source: Path, target: Path) -> None:
    """Give a folder, and all within it, the permissions of what has the same place in `source`."""
    for entry in (*target.rglob("*"), target):
        copy_permissions(source / entry.relative_to(target), entry)


@contextmanager
def replacing(path: Path, like: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block succeeds.

    The new file has the permissions of the one that it replaces, or of `like`.
    """
    temporary = beside(path, f"partial{path.suffix[:16]}")  # Keras and NumPy go by the suffix.
    like = like or path
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary.unlink(missing_ok=True)
            if like.exists():
                temporary.touch(0o600)  # Until it is whole, nobody else may read it.
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            copy_permissions(like, temporary)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


class AppendedFile:
    """A file that grows at its end, unbuffered, so that what has been appended outlasts `kill -9`.

    A failure to write names the file. A new file that stays empty is removed again.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with writing_to(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._is_new = not path.exists()
            self._open()

    def _open(self) -> None:
        self.descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o666)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        unused = self._is_new and not os.fstat(self.descriptor).st_size
        os.close(self.descriptor)
        if unused:
            self.path.unlink(missing_ok=True)

    def from_start(self) -> BinaryIO:
        """Return a reader of the file, which shares its descriptor."""
        os.lseek(self.descriptor, 0, os.SEEK_SET)
        return os.fdopen(self.descriptor, "rb", closefd=False)

    def cut_to(self, size: int) -> None:
        """Drop whatever follows the first `size` bytes."""
        status = os.fstat(self.descriptor)
        if not size and status.st_size and status.st_nlink > 1:  # The file's other names must keep their content.
            with self.rewritten():
                pass
        elif status.st_size > size:
            os.ftruncate(self.descriptor, size)

    @contextmanager
    def rewritten(self) -> Iterator[BinaryIO]:
        """Yield a new file that takes this one's place if the block succeeds. Later writing goes to that."""
        is_closed = False
        try:
            with replacing(self.path.resolve()) as temporary, temporary.open("wb") as file:
                yield file
                os.close(self.descriptor)  # Windows replaces no open file.
                is_closed = True
        finally:
            if is_closed:
                self._open()

    def append(self, content: bytes) -> None:
        """Write at the end of the file."""
        self._write(content, os.SEEK_END)

    def replace_start(self, content: bytes) -> None:
        """Write over the first bytes of the file, such as its header."""
        self._write(content, os.SEEK_SET)

    def _write(self, content: bytes, where: int) -> None:
        with writing_to(self.path):
            os.lseek(self.descriptor, 0, where)
            while content:
                content = content[os.write(self.descriptor, content) :]


def path_hash(path: str) -> int:
    """Return a hash of a path that is the same in every process, for drawing repeatable random samples."""
    name = os.fsencode(os.path.normpath(path))
    return int.from_bytes(hashlib.blake2b(name, digest_size=6).digest())


def portable(path: str) -> str:
    """Return a path as the text whose UTF-8 encoding is the path's own bytes, whatever the locale.

    It changes nothing under UTF-8. Elsewhere, a path that was written without it would not be known again on resuming.
    """
    return os.fsencode(path).decode("utf-8", "surrogateescape")


def native(text: str) -> str:
    """Return the path that `portable` turned into this text."""
    return os.fsdecode(text.encode("utf-8", "surrogateescape"))


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file, whole or not at all."""
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="surrogateescape", newline="")
