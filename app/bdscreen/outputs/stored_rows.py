"""Rows that go to a URL. A store cannot append, so they grow in a local file that is uploaded whole now and then."""

import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from time import monotonic

from bdscreen import storage
from bdscreen.errors import Error
from bdscreen.images.formats import suffix_of
from bdscreen.outputs.row_files import JOURNAL_ENDING, RowFile, journal_of, open_rows
from bdscreen.outputs.rows import Columns, Prediction

SECONDS_BETWEEN_UPLOADS = 10
# As the file grows, so does the wait: it is at least this many times as long as the last upload.
WAIT_PER_UPLOAD = 20


def _journal_url(url: str) -> str:
    return url + JOURNAL_ENDING if suffix_of(url) == ".parquet" else url


def has_stored_rows(url: str) -> bool:
    """Return whether an earlier job left rows for this output."""
    return any(map(storage.details, {url, _journal_url(url)}))


class StoredRows:
    """A `RowFile` whose content is kept at a URL too."""

    def __init__(self, rows: RowFile, journal: Path, url: str) -> None:
        self.earlier = rows.earlier
        self.unsaved = False
        self._rows = rows
        self._journal = journal
        self._url = url
        self._due = 0.0
        self._timer: threading.Timer | None = None
        self._lock = threading.RLock()

    def begin(self) -> None:
        """Start the file, and upload it, so that a place that cannot be written is refused before the work."""
        self._rows.begin()
        self.save()

    def write(self, rows: Sequence[Prediction]) -> None:
        """Append rows, and upload the file now or when that is due, even if no more rows come."""
        with self._lock:
            self._rows.write(rows)
            self.unsaved = True
            if (wait := self._due - monotonic()) <= 0:
                self.save()
            elif self._timer is None:
                self._timer = threading.Timer(wait, self._save_when_due)
                self._timer.daemon = True
                self._timer.start()

    def save(self) -> None:
        """Upload the rows that there are so far."""
        with self._lock:
            self.close()
            began = monotonic()
            storage.upload(self._journal, self._url)
            self.unsaved = False
            self._due = monotonic() + max(SECONDS_BETWEEN_UPLOADS, WAIT_PER_UPLOAD * (monotonic() - began))

    def close(self) -> None:
        """Call off the upload that is planned, and wait for one that has begun."""
        with self._lock:
            if self._timer:
                self._timer.cancel()
            self._timer = None

    def _save_when_due(self) -> None:
        with self._lock, suppress(Error):  # The next `write` tries again, and reports it.
            if self._timer is threading.current_thread():
                self.save()


@contextmanager
def open_stored_rows(url: str, resume: bool, columns: Columns) -> Iterator[StoredRows]:
    """Open an output at a URL. Whatever stops the job, the rows so far are uploaded, or else kept and named."""
    folder = Path(tempfile.mkdtemp(prefix="bdscreen-"))
    file = folder / f"rows{suffix_of(url)}"
    journal, journal_url = journal_of(file), _journal_url(url)
    stored, kept = None, None
    try:
        for source, copy in {url: file, journal_url: journal}.items() if resume else ():
            storage.download(source, copy)
        # Windows would keep the upload from reading a locked file.
        with open_rows(file, resume, columns, locked=False) as rows:
            stored = StoredRows(rows, journal, journal_url)
            with closing(stored):
                yield stored
        storage.upload(file, url)
        stored.unsaved = False
        if journal_url != url:
            storage.remove(journal_url)
    except BaseException as error:
        if stored and stored.unsaved and journal.exists():
            with suppress(Error, KeyboardInterrupt):
                stored.save()
        if stored and stored.unsaved:
            kept, place = (journal, journal_url) if journal.exists() else (file, url)
            raise Error(
                f"{str(error) or 'Stopped.'} The latest rows could not be uploaded, and are in {kept}. "
                f"Copy that to {place} before you --resume, or their images are screened again."
            ) from error
        if isinstance(error, Error):  # The user knows the URL, and not the local copy.
            error.args = (str(error).replace(str(journal), journal_url).replace(str(file), url),)
        raise
    finally:
        if kept is None:
            shutil.rmtree(folder, ignore_errors=True)
