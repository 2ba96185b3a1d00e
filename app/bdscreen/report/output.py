"""`predict --report` as an output of a screening."""

from collections.abc import Callable, Sequence
from pathlib import Path

from bdscreen.model.file import OUTPUTS, ModelFile
from bdscreen.outputs.protocol import Resumed, Screened, ScreeningOutput
from bdscreen.outputs.summary import Screening
from bdscreen.report.page_kinds import page_kind
from bdscreen.report.sample import Sample

GALLERY = page_kind("a screening report", "Screening report")


class Gallery(ScreeningOutput):
    """Keeps a sample of the rows as they pass, and writes the gallery page at the end."""

    def __init__(self, path: Path, model: ModelFile, result: Screening, source_of: Callable[[str], str | None]) -> None:
        self.arrays_needed = OUTPUTS
        self._path = path
        self._model = model
        self._result = result
        self._source_of = source_of
        self._sample = Sample(model.metadata.class_names, result.threshold)

    def add_earlier(self, resumed: Resumed) -> None:
        """Sample the rows of an earlier job too."""
        for row in resumed.kept():
            self._sample.add(row, None)

    def add(self, batch: Sequence[Screened]) -> None:
        """Offer the batch's images to the sample."""
        for row, arrays in batch:
            self._sample.add(row, arrays)

    def finish(self) -> None:
        """Write the page."""
        # Imported here, so that a screening with no report does not wait for Jinja.
        from bdscreen.report.gallery import write_gallery

        write_gallery(self._path, self._sample, self._result, self._model, self._source_of)
