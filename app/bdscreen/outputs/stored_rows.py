"""Rows that go to a URL. A store cannot append, so they grow in a local file that is uploaded whole now and then."""

import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from time import monotonic

import numpy as np

from bdscreen.common import storage
from bdscreen.common.errors import Error
from bdscreen.common.files import AppendedFile, beside
from bdscreen.common.urls import public
from bdscreen.images.formats import suffix_of
from bdscreen.inputs.stamps import stamp_of
from bdscreen.outputs.row_files import JOURNAL_ENDING, RowFile, journal_of, open_rows
from bdscreen.outputs.row_formats import RowFormat
from bdscreen.outputs.rows import Columns, Prediction

SECONDS_BETWEEN_UPLOADS = 10
# As the file grows, so does the wait: it is at least this many times as long as the last upload.
WAIT_PER_UPLOAD = 20
STAMPS_ENDING = "stamps"


class StoredCopy:
    """A local copy of the rows at a URL, with their journal and their stamps.

    Attributes:
        written: When the rows there were last written, or 0 if that is not known.
        kept: Whether its folder has rows that could not be uploaded, and so must stay.
    """

    def __init__(self, url: str, folder: Path, resume: bool) -> None:
        self.file = folder / f"rows{suffix_of(url)}"
        self.journal = journal_of(self.file)
        self.kept = False
        self._stamps = beside(self.file.resolve(), STAMPS_ENDING)
        parent, _, name = url.rpartition("/")
        self._urls = {self.journal: url + JOURNAL_ENDING, self.file: url}
        self._urls[self._stamps] = f"{parent}/.{name}.{STAMPS_ENDING}"
        self._last_seen = {file: stamp_of(self._urls[file]) for file in {self.file, self.journal}}
        self.written = min((stamp.changed or 0 for stamp in self._last_seen.values() if stamp), default=0)
        for file in self._urls if resume else [self.file]:
            storage.download(self._urls[file], file)

    def upload(self, file: Path) -> None:
        """Upload the rows or their journal, and the stamps. A store has no locks, so another writer is looked for."""
        url, before = self._urls[file], self._last_seen.get(file)
        # After a failure it is unknown what has arrived.
        if file in self._last_seen and (now := stamp_of(url)) and now != before:
            raise Error(f"Another job has written {public(url)} since this one began. Give each job its own --out.")
        self._last_seen.pop(file, None)
        storage.upload(file, url)
        self._last_seen[file] = stamp_of(url)
        if self._stamps.exists():
            storage.upload(self._stamps, self._urls[self._stamps])

    @contextmanager
    def open(self, resume: bool, columns: Columns) -> Iterator[RowFile]:
        """Open the rows. Whatever stops the job, those so far are uploaded, or else kept and named."""
        stored = None
        try:
            make = partial(StoredRows, upload=partial(self.upload, self.journal))
            with open_rows(self.file, resume, columns, make) as rows:
                assert isinstance(rows, StoredRows)
                stored = rows
                with closing(stored):
                    yield stored
            stored.unsaved = True
            self.upload(self.file)
            stored.unsaved = False
            if self.journal != self.file:
                storage.remove(self._urls[self.journal])
        except BaseException as error:
            if stored and stored.unsaved and self.journal.exists():
                with suppress(Error, KeyboardInterrupt):
                    stored.save()
            if stored and stored.unsaved:
                self.kept, file = True, self.journal if self.journal.exists() else self.file
                raise Error(
                    f"{str(error) or 'Stopped.'} The latest rows could not be uploaded, and are in {file}. "
                    f"Copy that to {public(self._urls[file])} before you --resume, or their images are screened again."
                ) from error
            if isinstance(error, Error):  # The user knows the URL, and not the local copy.
                for file in (self.journal, self.file):
                    error.args = (str(error).replace(str(file), public(self._urls[file])),)
            raise


@contextmanager
def stored_copy(url: str, resume: bool) -> Iterator[StoredCopy]:
    """Download what is at a URL to a temporary folder."""
    folder, copy = Path(tempfile.mkdtemp(prefix="bdscreen-")), None
    try:
        yield (copy := StoredCopy(url, folder, resume))
    finally:
        if not (copy and copy.kept):
            shutil.rmtree(folder, ignore_errors=True)


class StoredRows(RowFile):
    """A `RowFile` that calls `upload` now and then."""

    def __init__(self, file: AppendedFile, row_format: RowFormat, upload: Callable[[], None]) -> None:
        super().__init__(file, row_format)
        self.unsaved = False
        self._upload = upload
        self._due = 0.0
        self._timer: threading.Timer | None = None
        self._lock = threading.RLock()

    def begin(self, keep: bool = False) -> None:
        """Start the file, and upload it, so that a place that cannot be written is refused before the work."""
        super().begin(keep)
        self.save()

    def write(self, rows: Sequence[Prediction]) -> None:
        """Append rows, and upload the file now or when that is due, even if no more rows come."""
        with self._lock:
            super().write(rows)
            self.unsaved = True
            if (wait := self._due - monotonic()) <= 0:
                self.save()
            elif self._timer is None:
                self._timer = threading.Timer(wait, self._save_when_due)
                self._timer.daemon = True
                self._timer.start()

    def keep_only(self, numbers: np.ndarray, mend: Callable[[Prediction], Prediction] | None = None) -> None:
        """Rewrite the file, with no upload under way."""
        self.close()
        self.unsaved = True
        super().keep_only(numbers, mend)

    def save(self) -> None:
        """Upload the rows that there are so far."""
        with self._lock:
            self.close()
            began = monotonic()
            self._upload()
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
