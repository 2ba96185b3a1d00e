"""The ranked list of the images that need a person, as an output of a screening."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import tee

from bdscreen.common.run_folders import labeled_keys
from bdscreen.images.reading import Unreadable
from bdscreen.model.file import MINIATURE, ModelFile, Outputs
from bdscreen.outputs.frame_files import label_key
from bdscreen.outputs.protocol import Resumed, Screened, ScreeningOutput
from bdscreen.outputs.rows import Prediction, image_of
from bdscreen.outputs.summary import Screening
from bdscreen.review.near_duplicates import merged
from bdscreen.review.ranked_store import RankedStore
from bdscreen.review.ranking import Entry, Ranking, Reason
from bdscreen.review.summary import BY_NOVELTY, Tally, review_of
from bdscreen.review.unlisted import Unlisted

__all__ = ["Entry", "ShortList"]

# Some of them will turn out to be near-duplicates.
BORDERLINE_FOR_A_PLACE = 20


class ShortList(ScreeningOutput):
    """Ranks the newly screened images that need a person, and at the end sets the result's `review`.

    Args:
        top: The number of places, or None for as many as are needed.
        fill: Whether spare places go to the images that came nearest to being flagged.
        source_of: Takes a row's image to where it can be read again.
        unlisted: Keeps a stopped job's images for the job that resumes it.
    """

    def __init__(
        self,
        model: ModelFile,
        result: Screening,
        top: int | None,
        fill: bool,
        source_of: Callable[[str], str | None],
        unlisted: Unlisted | None,
    ) -> None:
        self.arrays_needed = (*model.outputs_shown, MINIATURE)
        self._model = model
        self._result = result
        self._top = top
        self._source_of = source_of
        self._unlisted = unlisted
        self._ranking = Ranking.of(result)
        self._labeled = labeled_keys(model.metadata.model_id, model.path.parent)
        self._candidates, self._listed = RankedStore(), RankedStore()
        self._tally = Tally(top=top, fill=fill)
        self._most_borderline = BORDERLINE_FOR_A_PLACE * top if fill and top else 0
        self._borderline: list[float] = []  # The highest novelty among the images that passed, as a heap.

    def add(self, batch: Sequence[Screened]) -> None:
        """Keep those of the batch's images that need a person."""
        for row, arrays in batch:
            self._tally.images += row.status == "ok"
            self._offer(row, arrays)

    def add_earlier(self, resumed: Resumed) -> None:
        """Take the images of a stopped job too. Its rows lack the scores, so the model is run on those that count."""
        for_model, rows = tee(self._needing_a_person(self._unlisted.among(resumed) if self._unlisted else ()))
        results = self._model.run_files((source for _, source in for_model), self.arrays_needed)
        for (_, arrays), (row, _) in zip(results, rows, strict=True):
            self._offer(row, arrays)

    def finish(self) -> None:
        """Fill the list's places, and count its likely false alarms."""
        tally = self._tally
        for entry in merged(self._candidates, self._top):
            self._listed.add(entry)
            tally.places[entry.reason] += 1
            tally.near_duplicates[entry.reason] += entry.near_duplicates
            if entry.reason in BY_NOVELTY:
                tally.cut = min(tally.cut, float(entry.outputs["novelty"]))
        self._result.review = review_of(tally, self._result, self._model.metadata)

    def entries(self) -> Iterator[Entry]:
        """Yield the finished list, the most urgent first."""
        return iter(self._listed)

    def _needing_a_person(self, rows: Iterable[Prediction]) -> Iterator[tuple[Prediction, str]]:
        for row in rows:
            self._tally.images += row.status == "ok"
            if self._reason_for(row) and (source := self._source_of(image_of(row))):
                yield row, source

    def _reason_for(self, row: Prediction) -> Reason | None:
        if (reason := self._ranking.reason_for(row)) or row.novelty is None or not self._most_borderline:
            return reason
        has_room = len(self._borderline) < self._most_borderline
        return "borderline" if has_room or row.novelty > self._borderline[0] else None

    def _offer(self, row: Prediction, arrays: Outputs | Unreadable) -> None:
        if isinstance(arrays, Unreadable) or not (reason := self._reason_for(row)):
            return
        self._tally.candidates += reason != "borderline"
        if self._labeled and label_key(image_of(row)) in self._labeled:
            self._tally.labeled += reason != "borderline"
        else:
            if reason == "borderline":
                push = heapq.heappush if len(self._borderline) < self._most_borderline else heapq.heappushpop
                push(self._borderline, float(arrays["novelty"]))
            outputs = {name: arrays[name] for name in self.arrays_needed}
            self._candidates.add(Entry(row, outputs, reason, self._ranking.urgency_of(outputs)))
