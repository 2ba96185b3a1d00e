"""Object storage and other places that fsspec reaches by a URL: listing, reading and writing, with retries."""

import errno
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from bdscreen.errors import Error, UsageError, first_line

Result = TypeVar("Result")

URL = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://")
NO_EXTRA = 'URLs need an extra: pip install ".[s3]", or "./app[s3]" for bdscreen alone.'
# The clients of the large stores retry within each of these.
ATTEMPTS = 3
FIRST_WAIT_SECONDS = 0.5
WORDS_QUOTED = 40


class StorageError(Error):
    """The store cannot be reached, or refuses this client. It says nothing about any one file."""


class UnreachableError(StorageError):
    """A failure that may pass, unlike a refusal."""


def is_url(path: object) -> bool:
    """Tell whether this is a URL. A `Path` never is, as it does not keep the two slashes."""
    return isinstance(path, str) and URL.match(path) is not None


def require_local(path: object, what: str) -> None:
    """Raise a UsageError for a URL, which `Path` would take for a folder named "s3:"."""
    if is_url(path):
        raise UsageError(f"{what} must be on this machine, and {path} is a URL.")


def details(url: str) -> dict[str, Any] | None:
    """Return the `type`, "file" or "directory", and the `size` of what is at a URL, or None if nothing is."""
    try:
        return _ask("read", url, lambda store: store.info(url))
    except FileNotFoundError:
        return None
    except PermissionError as error:
        raise _failure("read", url, error) from error


def names_in(folder: str) -> list[str]:
    """Return a folder's names in order, with "/" after each subfolder's."""

    def listing(store: Any) -> list[dict[str, Any]]:
        try:
            return store.ls(folder, detail=True)
        finally:
            store.invalidate_cache()  # It would keep every listing, and answer the next job from an old one.

    try:
        entries = _ask("list", folder, listing)
    except PermissionError as error:
        raise _failure("list", folder, error) from error
    names = set()
    for entry in entries:
        if entry["type"] == "directory":
            names.add(entry["name"].removesuffix("/").rpartition("/")[2] + "/")
        elif not entry["name"].endswith("/"):  # Web consoles make a folder by storing such an empty object.
            names.add(entry["name"].rpartition("/")[2])
    return sorted(names)


def size_of(url: str) -> int | None:
    """Return an object's length, if its store tells. An OSError is about this object alone."""
    found = _of_one_object(url, lambda store: store.info(url))
    if found["type"] == "directory":
        raise IsADirectoryError(errno.EISDIR, "a folder, whose URL needs a / at its end in a list")
    return found["size"]


def read(url: str, length: int | None) -> bytes:
    """Return an object's first `length` bytes, or all of them. An OSError is about this object alone."""
    if length == 0:  # S3 refuses any range of an empty object.
        return b""
    return _of_one_object(url, lambda store: store.cat_file(url, start=0 if length else None, end=length))


def download(url: str, file: Path) -> None:
    """Copy an object to a file, if there is such an object."""
    if details(url):
        _transfer("read", url, lambda store: store.get_file(url, str(file)))


def upload(file: Path, url: str) -> None:
    """Replace an object by a file's content."""

    def put(store: Any) -> None:
        if not store.async_impl:  # Object stores have no folders, and would make a bucket of a mistyped name.
            store.makedirs(url.rpartition("/")[0], exist_ok=True)
        store.put_file(str(file), url)

    _transfer("write", url, put)


def remove(url: str) -> None:
    """Delete an object, if it is there."""
    if details(url):
        _transfer("remove", url, lambda store: store.rm_file(url))


def _transfer(verb: str, url: str, action: Callable[[Any], object]) -> None:
    try:
        _ask(verb, url, action)
    except (FileNotFoundError, PermissionError) as error:
        raise _failure(verb, url, error) from error


def _of_one_object(url: str, action: Callable[[Any], Result]) -> Result:
    try:
        return _ask("read", url, action)
    except PermissionError as error:
        # Keys that have expired would give every remaining file an error row, which --resume then keeps.
        details(url.rpartition("/")[0])
        raise PermissionError(errno.EACCES, first_line(error)) from error


def _ask(verb: str, url: str, action: Callable[[Any], Result]) -> Result:
    """Call `action` with the URL's file system, again if that fails, and raise a StorageError in the end.

    "Not found" and "forbidden" are answers, so they are passed on at once.
    """
    try:
        import fsspec
        import tenacity
    except ModuleNotFoundError:
        raise UsageError(NO_EXTRA) from None

    scheme, _, rest = url.partition("://")
    try:
        fsspec.get_filesystem_class(scheme)
    except (ValueError, ImportError) as error:
        advice = NO_EXTRA if scheme == "s3" else f"{first_line(error)}."
        raise UsageError(f"Cannot {verb} {url}. {advice}") from error

    def attempt() -> Result:
        # By the host or bucket alone, as fsspec would take "::" in an object's name for a chain of URLs.
        return action(fsspec.url_to_fs(f"{scheme}://{rest.partition('/')[0]}")[0])

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, Exception) and not _is_answer(error)),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=tenacity.wait_random_exponential(FIRST_WAIT_SECONDS, min=FIRST_WAIT_SECONDS / 2),
        reraise=True,
    )
    try:
        return retrying(attempt)
    except Exception as error:  # Each store's client has its own kinds.
        if _is_answer(error):
            raise
        raise _failure(verb, url, error) from error


def _is_answer(error: BaseException) -> bool:
    """Tell whether the store has said "not found" or "forbidden". fsspec calls a failed HTTP request the former too."""
    if isinstance(error, FileNotFoundError):
        cause = error.__cause__
        return isinstance(cause, FileNotFoundError) or not (
            isinstance(cause, OSError) or getattr(cause, "status", 404) >= 429
        )
    return isinstance(error, PermissionError)


def _failure(verb: str, url: str, error: Exception) -> StorageError:
    if _is_answer(error):
        advice = " Check the keys, and what they allow." if isinstance(error, PermissionError) else ""
        return StorageError(f"Cannot {verb} {url}: {first_line(error)}.{advice}")
    cause = error.__cause__ if isinstance(error, FileNotFoundError) else error
    words = " ".join(str(cause).split()[:WORDS_QUOTED]).rstrip(".") or type(cause).__name__
    return UnreachableError(f"Cannot {verb} {url}: {words}.")
