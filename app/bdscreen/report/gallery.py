"""`predict --report`: the page that shows a screening, and collects new labels."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import TypedDict

import numpy as np

from bdscreen.common import console
from bdscreen.common.urls import public
from bdscreen.images.reading import Unreadable
from bdscreen.model.examples import examples_of
from bdscreen.model.file import ModelFile, Outputs
from bdscreen.model.metadata import Metadata
from bdscreen.model.thresholds import expected_false_flags
from bdscreen.outputs.frame_files import FrameFolder
from bdscreen.outputs.protocol import Resumed, Screened, ScreeningOutput
from bdscreen.outputs.rows import Prediction, image_of
from bdscreen.outputs.summary import Screening, defects, drift, flags, headline, referrals
from bdscreen.report.deck import Deck, Judge, Shown, Verdict
from bdscreen.report.grouping import group_by_similarity
from bdscreen.report.page import page_kind, write_page
from bdscreen.report.replaced import numbering_in
from bdscreen.report.sample import AllFlagged, Sample, SampledImage
from bdscreen.review.ranking import Entry, Ranking
from bdscreen.review.short_list import ShortList
from bdscreen.review.summary import REASONS

BINS = 100
CLASSES_SHOWN = 30
LISTED_IN_LARGE = 240
GALLERY = page_kind("a screening report", "Screening report")

# Takes the name of a row's image to where that can be read, if anywhere.
SourceOf = Callable[[str], str | None]


class _Histogram(TypedDict):
    """`stops` are the slider's thresholds, and `start` is the index of the one that was used."""

    stops: list[float]
    start: int
    bars: list[int]
    class_bars: list[list[int]]
    false_flags: list[float | None]


class Gallery(ScreeningOutput):
    """Keeps what the gallery shows of the rows as they pass, and writes the page at the end.

    `command` screens the same images again, and lacks only a threshold. `saved_frames` has the short list's frames.
    """

    def __init__(
        self,
        path: Path,
        model: ModelFile,
        result: Screening,
        source_of: SourceOf,
        short_list: ShortList,
        command: str,
        saved_frames: FrameFolder | None,
    ) -> None:
        self.arrays_needed = model.outputs_shown
        self._path = path
        self._model = model
        self._result = result
        self._source_of = source_of
        self._short_list = short_list
        self._command = command
        self._saved_frames = saved_frames
        self._for_a_person = {name for name, reason in Ranking.of(result).reasons.items() if reason}
        self._sample = Sample(model.metadata.class_names, result.threshold)
        self._all_flagged = AllFlagged()

    def add_earlier(self, resumed: Resumed) -> None:
        """Take the rows of an earlier job too."""
        for row in resumed.kept():
            self._add(row, None)

    def add(self, batch: Sequence[Screened]) -> None:
        """Take the batch's images."""
        for row, arrays in batch:
            self._add(row, arrays)

    def _add(self, row: Prediction, arrays: Outputs | Unreadable | None) -> None:
        is_inherited = row.model != self._model.metadata.model_id
        if not is_inherited:
            self._sample.add(row, arrays)
        if row.is_novel or row.closest_class in self._for_a_person:
            self._all_flagged.add(row, is_inherited)

    def finish(self) -> None:
        """Write one page with the short list, all the flagged images, the histogram and the sample's images."""
        sample, result, model = self._sample, self._result, self._model
        metadata = model.metadata
        classes = sorted(result.known, key=lambda name: -result.known[name])[:CLASSES_SHOWN]
        flagged = sample.flagged.in_order()
        most_novel = sample.most_novel.in_order()
        borderline = sample.just_flagged.in_order()[::-1] + sample.just_kept.in_order()
        by_class = {name: sample.by_class[name].in_order() for name in classes}
        _fill_in_outputs(list(chain(most_novel, borderline, *by_class.values(), flagged)), model, self._source_of)
        deck = Deck(self._path, Judge(metadata, result.threshold, examples_of(model), result.refer))

        def shown(images: Iterable[SampledImage]) -> list[Shown]:
            return [self._shown(image_of(image.row), image.outputs) for image in images if image.outputs]

        candidates = shown(flagged)
        groups, ungrouped = _grouped(candidates)
        explained = {image.path: image for image in shown(most_novel)}
        everything = (
            explained.get(name) or self._shown(name, note="by an earlier model" * is_inherited, verdict=verdict)
            for name, verdict, is_inherited in self._all_flagged
        )
        write_page(
            self._path,
            "bdscreen.report",
            "gallery.html",
            replaced=numbering_in(self._path),
            result=result,
            metadata=metadata,
            headline=headline(result),
            remarks=defects(result) + referrals(result) + flags(result),
            drift=drift(result),
            histogram=_histogram(sample, metadata, classes),
            command=self._command,
            groups={number: cards for number, group in groups.items() if (cards := deck.cards(group))},
            ungrouped=deck.cards(ungrouped),
            candidates=len(candidates),
            own_flags=sample.flags,
            borderline=deck.cards(shown(borderline)),
            by_class={name: deck.cards(shown(images)) for name, images in by_class.items()},
            errors=sample.errors,
            # These are made as the page is written.
            short_list=deck.long_list(map(self._listed, self._short_list.entries()), LISTED_IN_LARGE),
            all_flagged=deck.long_list(everything, len(explained)),
            flagged_count=self._all_flagged.count,
            data=deck.data,
        )
        console.say(f"Wrote {self._path}.")

    def _listed(self, entry: Entry) -> Shown:
        name = image_of(entry.row)
        file = self._saved_frames.file_of(name) if self._saved_frames and name != entry.row.path else None
        return Shown(name, entry.outputs, _note(entry), source=self._source_of(name), file=file)

    def _shown(
        self, name: str, outputs: Outputs | None = None, note: str = "", verdict: Verdict | None = None
    ) -> Shown:
        return Shown(name, outputs, note, source=self._source_of(name), verdict=verdict)


def _note(entry: Entry) -> str:
    """Return what a card on the short list says besides its verdict."""
    parts = [REASONS[entry.reason]] * (entry.reason != "novel")
    parts += [f"stands for {console.counted(entry.near_duplicates, 'near-duplicate')}"] * bool(entry.near_duplicates)
    return "; ".join(parts)


def _fill_in_outputs(images: list[SampledImage], model: ModelFile, source_of: SourceOf) -> None:
    """Run the model again on the sampled images of an earlier job, whose rows hold no scores or embedding."""
    missing = list(filter(None, {source_of(image_of(image.row)) for image in images if image.outputs is None}))
    results = console.tracked("Preparing the report", len(missing), model.run_files(missing, model.outputs_shown))
    found = {public(path): outputs for path, outputs in results if not isinstance(outputs, Unreadable)}
    for image in images:
        image.outputs = image.outputs or found.get(image_of(image.row))


def _grouped(images: list[Shown]) -> tuple[dict[int, list[Shown]], list[Shown]]:
    """Return the groups of similar images by their numbers, and the images that are in none."""
    if not images:
        return {}, []
    groups, rest = group_by_similarity(np.stack([image.outputs["embedding"] for image in images if image.outputs]))
    numbered = {number: [images[index] for index in group] for number, group in enumerate(groups, 1)}
    return numbered, [images[index] for index in rest]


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
