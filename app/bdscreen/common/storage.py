"""Object storage and other places that fsspec reaches by a URL: listing, reading and writing, with retries."""

import errno
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from bdscreen.common.errors import Error, UsageError, first_line
from bdscreen.common.urls import is_on_the_web, is_url, public, split_query, without_secrets

Result = TypeVar("Result")

NO_EXTRA = 'URLs need an extra: pip install ".[s3]", or "./app[s3]" for bdscreen alone.'
DOWNLOADS_AT_ONCE = 32
# The clients of the large stores retry within each of these.
ATTEMPTS = 3
FIRST_WAIT_SECONDS = 0.5
WORDS_QUOTED = 40
# The stores' clients would drop this, and read the newest version.
VERSION = re.compile(r"[?&](versionId|generation)=", re.IGNORECASE)
NO_VERSIONS = "a URL cannot name a version of an object; copy that version to a name of its own"
# S3's codes for a refusal that is about one object or prefix. Any other is about the keys.
ABOUT_THE_OBJECT = ("AccessDenied", "InvalidObjectState")

# The object that was last read from each bucket. It shows whether the keys still work when another is refused.
_last_read: dict[str, str] = {}


class StorageError(Error):
    """The store cannot be reached, or refuses this client. It says nothing about any one file."""


class UnreachableError(StorageError):
    """A failure that may pass, unlike a refusal."""


class ForbiddenError(StorageError):
    """A refusal, which may be of this client or of one object or folder."""


def require_local(path: object, what: str) -> None:
    """Raise a UsageError for a URL, which `Path` would take for a folder named "s3:"."""
    if is_url(path):
        raise UsageError(f"{what} must be on this machine, and {public(str(path))} is a URL.")


def details(url: str) -> dict[str, Any] | None:
    """Return the `type`, "file" or "directory", and the `size` of what is at a URL, or None if nothing is."""
    try:
        return _ask("read", url, lambda store: store.info(url))
    except FileNotFoundError:
        return None
    except PermissionError as error:
        raise _failure("read", url, error) from _cause(error, url)


def visible(url: str) -> dict[str, Any] | None:
    """Return an object's `details`, or None also if they are refused, as S3 does of a missing one to some keys."""
    try:
        return details(url)
    except ForbiddenError:
        return None


def entries_in(folder: str) -> dict[str, dict[str, Any]]:
    """Return the `details` of a store's folder's entries by name, in order, with "/" after each subfolder's."""

    def listing(store: Any) -> list[dict[str, Any]]:
        try:
            return store.ls(folder, detail=True)
        finally:
            store.invalidate_cache()  # It would keep every listing, and answer the next job from an old one.

    try:
        listed = _ask("list", folder, listing)
    except PermissionError as error:
        raise _failure("list", folder, error) from _cause(error, folder)
    entries = {}
    for entry in listed:
        if entry["type"] == "directory":
            entries[entry["name"].removesuffix("/").rpartition("/")[2] + "/"] = entry
        elif not entry["name"].endswith("/"):  # Web consoles make a folder by storing such an empty object.
            entries[entry["name"].rpartition("/")[2]] = entry
    return dict(sorted(entries.items()))


def size_of(url: str) -> int | None:
    """Return an object's length, if its store tells. An OSError is about this object alone."""
    found = _of_one_object(url, lambda store: store.info(url))
    if found["type"] == "directory":
        raise IsADirectoryError(errno.EISDIR, "a folder")
    return found["size"]


def read(url: str, length: int | None) -> bytes:
    """Return an object's first `length` bytes, or all of them. An OSError is about this object alone."""
    if length == 0:  # S3 refuses any range of an empty object.
        return b""
    content = _of_one_object(url, lambda store: store.cat_file(url, start=0 if length else None, end=length))
    if not is_on_the_web(url):
        _last_read[_root_of(url)] = url
    return content


def download(url: str, file: Path) -> None:
    """Copy an object to a file, if there is such an object."""
    if visible(url):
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
    if visible(url):
        _transfer("remove", url, lambda store: store.rm_file(url))


def _transfer(verb: str, url: str, action: Callable[[Any], object]) -> None:
    try:
        _ask(verb, url, action)
    except (FileNotFoundError, PermissionError) as error:
        raise _failure(verb, url, error) from _cause(error, url)


def _of_one_object(url: str, action: Callable[[Any], Result]) -> Result:
    if names_a_version(url):
        raise OSError(errno.EINVAL, NO_VERSIONS)
    try:
        return _ask("read", url, action)
    except PermissionError as error:
        # Keys or links that have expired would give every remaining file an error row, and the job status 0.
        if not _is_forbidden_alone(url, error):
            raise _failure("read", url, error) from _cause(error, url)
        raise PermissionError(errno.EACCES, _words(error, url)) from _cause(error, url)


def names_a_version(url: str) -> bool:
    """Tell whether a store's URL asks for one version of an object. A web server gets its whole query."""
    return not is_on_the_web(url) and VERSION.search(url) is not None


def _is_forbidden_alone(url: str, refusal: PermissionError) -> bool:
    """Tell whether a refusal is about one object, while this client can still read others."""
    if _status_of(refusal) == 401:
        return False
    if is_on_the_web(url):
        return not split_query(url)[1] and visible(url.rpartition("/")[0] + "/") is not None
    try:
        # The answer to a request for details has no body, and so no code that says why.
        _ask("read", url, lambda store: store.cat_file(url, start=0, end=1))
    except OSError as error:
        response = getattr(error.__cause__, "response", None)
        if isinstance(response, dict) and response["Error"]["Code"] not in ABOUT_THE_OBJECT:
            return False
    witness = _last_read.get(_root_of(url), url)
    return witness == url or visible(witness) is not None


def _root_of(url: str) -> str:
    """Return a URL as far as its host or bucket."""
    return "/".join(url.split("/", 3)[:3])


def _ask(verb: str, url: str, action: Callable[[Any], Result]) -> Result:
    """Call `action` with the URL's file system, again if that fails, and raise a StorageError in the end.

    "Not found" and "forbidden" are answers, so they are passed on at once.
    """
    try:
        import fsspec
        import tenacity
    except ModuleNotFoundError:
        raise UsageError(NO_EXTRA) from None

    scheme = url.partition("://")[0]
    try:
        fsspec.get_filesystem_class(scheme)
    except (ValueError, ImportError) as error:
        advice = NO_EXTRA if scheme == "s3" else f"{first_line(error)}."
        raise UsageError(f"Cannot {verb} {public(url)}. {advice}") from error

    options = {}
    if scheme == "s3":  # Its client would otherwise open only ten connections.
        configured = fsspec.config.conf.get(scheme, {}).get("config_kwargs", {})
        options["config_kwargs"] = {"max_pool_connections": DOWNLOADS_AT_ONCE, **configured}

    def attempt() -> Result:
        # By the host or bucket alone, as fsspec would take "::" in an object's name for a chain of URLs.
        return action(fsspec.url_to_fs(_root_of(url), **options)[0])

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, Exception) and not _is_answer(error)),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=tenacity.wait_random_exponential(FIRST_WAIT_SECONDS, min=FIRST_WAIT_SECONDS / 2),
        reraise=True,
    )
    try:
        return retrying(attempt)
    except Exception as error:  # Each store's client has its own kinds.
        if _status_of(error) in (401, 403) and not isinstance(error, PermissionError):
            raise PermissionError(_words(error, url)) from error
        if _is_answer(error):
            raise
        raise _failure(verb, url, error) from _cause(error, url)


def _status_of(error: BaseException | None) -> int | None:
    """Return the HTTP status behind a failure, where a client gives it away."""
    if error is None:
        return None
    if type(error) is OSError and str(error).startswith("Forbidden"):  # gcsfs has only the word.
        return 403
    statuses = (getattr(error, name, None) for name in ("status", "status_code", "code"))
    return next((status for status in statuses if isinstance(status, int)), None) or _status_of(error.__cause__)


def _is_answer(error: BaseException) -> bool:
    """Tell whether the store has said "not found" or "forbidden". fsspec calls a failed HTTP request the former too."""
    if isinstance(error, PermissionError) or _status_of(error) in (401, 403):
        return True
    if not isinstance(error, FileNotFoundError):
        return False
    cause, status = error.__cause__, _status_of(error) or 404
    # 400 is S3's answer to a link whose keys have expired.
    return isinstance(cause, FileNotFoundError) or not (isinstance(cause, OSError) or status == 400 or status >= 429)


def _failure(verb: str, url: str, error: Exception) -> StorageError:
    said = f"Cannot {verb} {public(url)}: {_words(error, url)}."
    if isinstance(error, PermissionError):
        checked = "password, and whether the link has expired" if is_on_the_web(url) else "keys, and what they allow"
        return ForbiddenError(f"{said} Check the {checked}.")
    return StorageError(said) if _is_answer(error) else UnreachableError(said)


def _words(error: BaseException, url: str) -> str:
    """Return the start of a client's message, without the URL's secrets."""
    cause = error.__cause__ if isinstance(error, FileNotFoundError) and error.__cause__ else error
    if is_on_the_web(url) and (status := _status_of(cause)):
        return f"the server answered with status {status}"
    return " ".join(without_secrets(str(cause), url).split()[:WORDS_QUOTED]).rstrip(".") or type(cause).__name__


def _cause(error: Exception, url: str) -> Exception | None:
    """Return the cause for a traceback to show, unless it would quote a secret."""
    return error if public(url) == url else None
