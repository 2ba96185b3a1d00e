"""Drift as an output of a screening."""

import random
from collections.abc import Callable, Sequence

from bdscreen.images.reading import Unreadable
from bdscreen.model.drift import FEWEST_IMAGES, Observed, judge
from bdscreen.model.file import OUTPUTS, ModelFile, Outputs
from bdscreen.model.training_summary import summary_of
from bdscreen.outputs.protocol import Resumed, Screened, ScreeningOutput
from bdscreen.outputs.rows import image_of
from bdscreen.outputs.summary import Screening, fail

IMAGES_JUDGED = 500
EARLIER_IMAGES_JUDGED = 50


class DriftWatch(ScreeningOutput):
    """Keeps a fair sample of the newly screened images, and at the end sets the result's `drift`.

    If it `insists`, a resumed job with too few new images is judged on the latest earlier ones too. Otherwise a
    pipeline that has failed on drift would pass when it is merely run again.
    """

    def __init__(
        self, model: ModelFile, result: Screening, insists: bool, source_of: Callable[[str], str | None]
    ) -> None:
        self._summary = summary_of(model)
        self.arrays_needed = ("embedding",) if self._summary else ()
        self._model = model
        self._result = result
        self._insists = insists
        self._source_of = source_of
        self._latest_earlier: list[str] = []
        self._sample: list[Observed] = []
        self._seen = 0
        self._random = random.Random(0)

    def add_earlier(self, resumed: Resumed) -> None:
        """Note the latest images of an earlier job, if they may be needed."""
        if self._insists and self._summary and self._seen < FEWEST_IMAGES:
            self._latest_earlier = [image_of(row) for row in resumed.latest(EARLIER_IMAGES_JUDGED) if not row.error]

    def add(self, batch: Sequence[Screened]) -> None:
        """Offer the batch's images to the sample."""
        if self._summary:
            for _, arrays in batch:
                self._offer(arrays)

    def finish(self) -> None:
        """Judge the sample."""
        if earlier := list(filter(None, map(self._source_of, self._latest_earlier))):
            for _, arrays in self._model.run_files(earlier, OUTPUTS):
                self._offer(arrays)
        result = self._result
        result.drift = judge(self._summary, self._sample, list(result.known), result.threshold)

    def require_verdict(self) -> None:
        """Raise an Error if no number of these images could show drift: a pipeline takes status 0 for an all-clear."""
        if self._summary is None:
            fail(self._result, "All output is written, but with this model file --fail-on-drift has nothing to go by.")

    def _offer(self, arrays: Outputs | Unreadable) -> None:
        """Keep an image or not, so that each one so far has the same chance to be in the sample."""
        if isinstance(arrays, Unreadable):
            return
        self._seen += 1
        if len(self._sample) < IMAGES_JUDGED:
            self._sample.append(Observed.of(arrays))
        elif (place := int(self._random.random() * self._seen)) < IMAGES_JUDGED:
            self._sample[place] = Observed.of(arrays)
