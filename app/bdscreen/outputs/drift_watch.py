"""Drift as an output of a screening."""

import random
from collections.abc import Sequence

from bdscreen.errors import Error
from bdscreen.images.reading import Unreadable
from bdscreen.model.drift import NO_SUMMARY, Observed, judge
from bdscreen.model.file import ModelFile
from bdscreen.model.training_summary import summary_of
from bdscreen.outputs.protocol import Screened, ScreeningOutput
from bdscreen.outputs.summary import Screening

IMAGES_JUDGED = 500


class DriftWatch(ScreeningOutput):
    """Keeps a fair sample of the newly screened images, and at the end sets the result's `drift`."""

    def __init__(self, model: ModelFile, result: Screening) -> None:
        self._summary = summary_of(model)
        self.arrays_needed = ("embedding",) if self._summary else ()
        self._result = result
        self._sample: list[Observed] = []
        self._seen = 0
        self._random = random.Random(0)

    def add(self, batch: Sequence[Screened]) -> None:
        """Offer the batch's images to the sample, in which each image so far has the same chance to be."""
        for _, arrays in batch if self._summary else ():
            if isinstance(arrays, Unreadable):
                continue
            self._seen += 1
            if len(self._sample) < IMAGES_JUDGED:
                self._sample.append(Observed.of(arrays))
            elif (place := int(self._random.random() * self._seen)) < IMAGES_JUDGED:
                self._sample[place] = Observed.of(arrays)

    def finish(self) -> None:
        """Judge the sample."""
        result = self._result
        result.drift = judge(self._summary, self._sample, list(result.known), result.threshold)

    def require_verdict(self) -> None:
        """Raise an Error if nothing could have shown drift, since a pipeline would take status 0 for an all-clear."""
        if self._summary is None:
            raise Error(f"All output is written, but --fail-on-drift has nothing to go by. {NO_SUMMARY}")
        if self._result.errors and self._result.novel_rate is None:
            raise Error("No image could be read, so --fail-on-drift has nothing to go by.")
