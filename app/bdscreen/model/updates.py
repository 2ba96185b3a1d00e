"""Replacing several files of a run folder as one, so that its models never disagree about the threshold.

The new files are written to a hidden folder, and renaming that folder decides the update. They are then moved into
place: by the writer, or if it was killed, by whoever opens the run next.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bdscreen.common.files import copy_folder_permissions, writing_to

DRAFT, DECIDED = ".bdkeras-update.partial", ".bdkeras-update"


@contextmanager
def updating(folder: Path) -> Iterator[Path]:
    """Yield an empty folder whose files all replace those of `folder` if the block succeeds. Hold the run's lock."""
    finish_update(folder)
    draft = folder / DRAFT
    shutil.rmtree(draft, ignore_errors=True)
    try:
        with writing_to(folder):
            draft.mkdir(0o700)  # Its files get their permissions last.
            try:
                yield draft
            except OSError as error:
                error.filename = folder  # The draft is about to go.
                raise
            copy_folder_permissions(folder, draft)
            draft.replace(folder / DECIDED)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        finish_update(folder)


def finish_update(folder: Path) -> None:
    """Move into place what a decided update has not yet moved. Several processes may do so at once."""
    decided = folder / DECIDED
    if not decided.is_dir():
        return
    advice = "A `calibrate` was stopped there, and any command that may write to that folder completes it."
    with writing_to(folder, advice):
        for file in sorted(Path(parent, name) for parent, _, names in os.walk(decided) for name in names):
            with suppress(FileNotFoundError):  # Another process has moved it, or its place has been removed.
                file.replace(folder / file.relative_to(decided))
    shutil.rmtree(decided, ignore_errors=True)
