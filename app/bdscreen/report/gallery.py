"""`predict --report`: the page that shows a screening, and collects new labels."""

from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import TypedDict

import numpy as np

from bdscreen.common import console
from bdscreen.common.urls import public
from bdscreen.images.reading import Unreadable
from bdscreen.model.examples import examples_of
from bdscreen.model.file import ModelFile
from bdscreen.model.metadata import Metadata
from bdscreen.model.thresholds import expected_false_flags
from bdscreen.outputs.protocol import Resumed, Screened, ScreeningOutput
from bdscreen.outputs.summary import Screening, defects, drift, flags, headline, referrals
from bdscreen.report.deck import Card, Deck, Judge, Shown
from bdscreen.report.grouping import group_by_similarity
from bdscreen.report.page import page_kind, write_page
from bdscreen.report.sample import Sample, SampledImage
from bdscreen.review.short_list import ShortList

BINS = 100
CLASSES_SHOWN = 30
GALLERY = page_kind("a screening report", "Screening report")

# Takes a row's path to where its image can be read, if anywhere.
SourceOf = Callable[[str], str | None]


class _Histogram(TypedDict):
    """`stops` are the slider's thresholds, and `start` is the index of the one that was used."""

    stops: list[float]
    start: int
    bars: list[int]
    class_bars: list[list[int]]
    false_flags: list[float | None]


class Gallery(ScreeningOutput):
    """Keeps a sample of the rows as they pass, and writes the gallery page at the end."""

    def __init__(
        self, path: Path, model: ModelFile, result: Screening, source_of: SourceOf, short_list: ShortList
    ) -> None:
        self._short_list = short_list
        self.arrays_needed = model.outputs_shown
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
        """Write one self-contained page with the screening's histogram and the images of its sample."""
        sample, result, model, source_of = self._sample, self._result, self._model, self._source_of
        metadata = model.metadata
        classes = sorted(result.known, key=lambda name: -result.known[name])[:CLASSES_SHOWN]
        flagged = sample.flagged.in_order()
        most_novel = sample.most_novel.in_order()
        borderline = sample.just_flagged.in_order()[::-1] + sample.just_kept.in_order()
        by_class = {name: sample.by_class[name].in_order() for name in classes}
        _fill_in_outputs(list(chain(most_novel, borderline, *by_class.values(), flagged)), model, source_of)
        deck = Deck(Judge(metadata, result.threshold, examples_of(model), result.refer))

        def cards_of(images: list[SampledImage]) -> list[Card]:
            shown = (Shown(image.row.path, image.outputs, source=source_of(image.row.path)) for image in images)
            return deck.cards([image for image in shown if image.outputs])

        candidates = cards_of(flagged)
        groups, ungrouped = _grouped(candidates)
        write_page(
            self._path,
            "bdscreen.report",
            "gallery.html",
            result=result,
            metadata=metadata,
            headline=headline(result),
            remarks=defects(result) + referrals(result) + flags(result),
            drift=drift(result),
            histogram=_histogram(sample, metadata, classes),
            groups=groups,
            ungrouped=ungrouped,
            candidates=len(candidates),
            most_novel=cards_of(most_novel),
            borderline=cards_of(borderline),
            by_class={name: cards_of(images) for name, images in by_class.items()},
            errors=sample.errors,
            data=deck.data(),  # Last, once all the cards are made.
        )
        console.say(f"Wrote {self._path}.")


def _fill_in_outputs(images: list[SampledImage], model: ModelFile, source_of: SourceOf) -> None:
    """Run the model again on the images of an earlier job, whose rows hold no scores or embedding."""
    missing = list(filter(None, {source_of(image.row.path) for image in images if image.outputs is None}))
    results = console.tracked("Preparing the report", len(missing), model.run_files(missing, model.outputs_shown))
    found = {public(path): outputs for path, outputs in results if not isinstance(outputs, Unreadable)}
    for image in images:
        image.outputs = image.outputs or found.get(image.row.path)


def _grouped(cards: list[Card]) -> tuple[dict[int, list[Card]], list[Card]]:
    """Return the groups of similar images by their numbers, and the images that are in none."""
    if not cards:
        return {}, []
    embeddings = [card.shown.outputs["embedding"] for card in cards if card.shown.outputs]
    groups, rest = group_by_similarity(np.stack(embeddings))
    numbered = {number: [cards[index] for index in group] for number, group in enumerate(groups, 1)}
    return numbered, [cards[index] for index in rest]


def _histogram(sample: Sample, metadata: Metadata, classes: list[str]) -> _Histogram:
    """Count the images by novelty. Bar i goes from above stop i − 1 up to stop i, so the slider's counts are exact."""
    novelty = np.asarray(sample.novelty)
    closest = np.asarray(sample.closest)
    stops, start = _slider_stops(novelty, sample.threshold)
    bar_of_image = np.searchsorted(stops, novelty)

    def counts(bars: np.ndarray) -> list[int]:
        return np.bincount(bars, minlength=len(stops) + 1).tolist()

    return {
        "stops": stops.tolist(),
        "start": start,
        "bars": counts(bar_of_image),
        "class_bars": [counts(bar_of_image[closest == metadata.class_names.index(name)]) for name in classes],
        "false_flags": [expected_false_flags(metadata, stop) for stop in stops],
    }


def _slider_stops(novelty: np.ndarray, threshold: float) -> tuple[np.ndarray, int]:
    """Return evenly spaced thresholds that cover the novelty and include `threshold`, and the index of that one."""
    # The outermost bars take the far tails, which would otherwise squeeze all the rest into a few.
    low, high = np.quantile(novelty, [0.002, 0.98]) if len(novelty) else (threshold - 1, threshold + 1)
    low, high = min(low, threshold), max(high, threshold)
    exact_step = max(high - low, 0.01) / (BINS - 4)  # Two spare stops at each end.
    step = float(f"{exact_step:.2g}")
    start = int(np.ceil((threshold - low) / step)) + 2
    steps_from_threshold = np.arange(max(BINS, start + 3)) - start
    stops = np.round(threshold + step * steps_from_threshold, 6)
    stops[start] = threshold
    return stops, start
