"""Drift as an output of a screening."""

import random
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import chain

from bdscreen.console import say
from bdscreen.errors import Error
from bdscreen.images.reading import Unreadable
from bdscreen.model.drift import FEWEST_IMAGES, Observed, judge
from bdscreen.model.file import OUTPUTS, ModelFile, Outputs
from bdscreen.model.training_summary import summary_of
from bdscreen.outputs.protocol import Screened, ScreeningOutput
from bdscreen.outputs.rows import Prediction
from bdscreen.outputs.summary import Screening

IMAGES_JUDGED = 500
EARLIER_IMAGES_JUDGED = 50


class DriftWatch(ScreeningOutput):
    """Keeps a fair sample of the newly screened images, and at the end sets the result's `drift`.

    If it `insists`, a resumed job with too few new images is judged on the latest earlier ones too. Otherwise a
    pipeline that has failed on drift would pass when it is merely run again.
    """

    def __init__(self, model: ModelFile, result: Screening, insists: bool) -> None:
        self._summary = summary_of(model)
        self.arrays_needed = ("embedding",) if self._summary else ()
        self._model = model
        self._result = result
        self._insists = insists
        self._latest_earlier: deque[str] = deque(maxlen=EARLIER_IMAGES_JUDGED)
        self._sample: list[Observed] = []
        self._seen = 0
        self._random = random.Random(0)

    def start(self, earlier: Iterable[Prediction]) -> None:
        """Note the latest images of an earlier job, if they may be needed."""
        if self._insists and self._summary:
            self._latest_earlier.extend(row.path for row in earlier if row.status == "ok")

    def add(self, batch: Sequence[Screened]) -> None:
        """Offer the batch's images to the sample."""
        if self._summary:
            for _, arrays in batch:
                self._offer(arrays)

    def finish(self) -> None:
        """Judge the sample."""
        if self._latest_earlier and self._seen < FEWEST_IMAGES:
            for _, arrays in chain.from_iterable(self._model.run_batches(self._latest_earlier, OUTPUTS)):
                self._offer(arrays)
        result = self._result
        result.drift = judge(self._summary, self._sample, list(result.known), result.threshold)

    def require_verdict(self) -> None:
        """Raise an Error if no number of these images could show drift: a pipeline takes status 0 for an all-clear."""
        if self._summary is None:
            say(str(self._result))  # The caller gets no result to print.
            raise Error("All output is written, but with this model file --fail-on-drift has nothing to go by.")
        if self._result.errors and self._result.novel_rate is None:
            raise Error("No image could be read, so --fail-on-drift has nothing to go by.")

    def _offer(self, arrays: Outputs | Unreadable) -> None:
        """Keep an image or not, so that each one so far has the same chance to be in the sample."""
        if isinstance(arrays, Unreadable):
            return
        self._seen += 1
        if len(self._sample) < IMAGES_JUDGED:
            self._sample.append(Observed.of(arrays))
        elif (place := int(self._random.random() * self._seen)) < IMAGES_JUDGED:
            self._sample[place] = Observed.of(arrays)
