"""What a screening found, in counts and in words."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NoReturn

from bdscreen.common.console import NAMED_AT_MOST, counted, duration, say, warn, warn_unreadable
from bdscreen.common.errors import Error
from bdscreen.inputs.left_out import LeftOut
from bdscreen.inputs.masks import MaskSample
from bdscreen.model.drift import Drift
from bdscreen.model.metadata import Metadata
from bdscreen.model.shares import falls_short
from bdscreen.model.thresholds import calibration_images, expected_false_flags
from bdscreen.outputs.protocol import Resumed, Screened, ScreeningOutput
from bdscreen.outputs.rows import Prediction

CLASSES_LISTED = 20
STANDARD_ERRORS_OF_TOO_MANY = 3

# Rows, counted by their `label` and `is_novel`.
Verdicts = Counter[tuple[str | None, bool | None]]


@dataclass(frozen=True, kw_only=True)
class Review:
    """What the review list holds.

    Attributes:
        listed: Its number of places.
        near_duplicates: The further images that those stand for.
        beyond_top: The images that need a person, and for which `top` left no place.
        false_alarms, false_alarm_range: How many of its flagged images are likely to be known ones, and the 90% range.
            None if that is unknown.
        lines: The same in words.
    """

    listed: int
    near_duplicates: int
    beyond_top: int
    false_alarms: int | None
    false_alarm_range: tuple[int, int] | None
    lines: list[str]


@dataclass(kw_only=True)
class Screening:
    """What `predict` found. The counts include resumed rows; `rows` stays empty when they were written to `out`.

    `drift` and `review` are of the newly screened images. `dropped` counts the earlier rows whose files have gone.
    `inherited` counts those resumed rows that a model before an `update` wrote, and `former_classes` counts those of
    them whose class this model lacks. `new` has the counts of the newly screened images alone.
    """

    threshold: float
    known: dict[str, int]
    novel: int = 0
    errors: int = 0
    resumed: int = 0
    inherited: int = 0
    former_classes: dict[str, int] = field(default_factory=dict)
    dropped: int = 0
    unlisted_folders: int = 0
    expected_novel_rate: float | None = None
    max_novel_rate: float | None = None
    provider: str = ""
    seconds: float = 0.0
    refer: list[str] = field(default_factory=list)
    defect_classes: list[str] = field(default_factory=list)
    drift: Drift | None = None
    review: Review | None = None
    rows: list[Prediction] = field(default_factory=list, repr=False)
    _calibration_images: int = field(default=0, repr=False)
    _resumed: Verdicts = field(default_factory=Counter, repr=False)
    _inherited: Verdicts = field(default_factory=Counter, repr=False)

    @property
    def new(self) -> "Screening":
        """The result without the resumed rows."""
        return self._without(self._resumed)

    @property
    def novel_rate(self) -> float | None:
        """The flagged share of the readable images."""
        return self.novel / self._readable if self._readable else None

    @property
    def referred(self) -> int:
        """The number of images for a person to see: novel, unreadable, or of a class in `refer`."""
        return self.novel + self.errors + sum(self.known[name] for name in self.refer)

    @property
    def defective(self) -> int:
        """The number of images that are flagged, or taken for one of the `defect_classes`."""
        return self.novel + sum(self.known[name] for name in self.defect_classes)

    @property
    def too_many_novel(self) -> bool:
        """Whether the flagged share of this model's rows, old and new, is above `max_novel_rate`."""
        rate = self._without(self._inherited).novel_rate
        return self.max_novel_rate is not None and (rate or 0) > self.max_novel_rate

    @property
    def too_few_flags(self) -> bool:
        """Whether clearly fewer of the newly screened images are flagged than false alarms alone would give."""
        if self.expected_novel_rate is None:
            return False
        new = self.new
        return falls_short(new.novel, new._readable, self.expected_novel_rate, max(1, self._calibration_images))

    @property
    def _readable(self) -> int:
        return self.novel + sum(self.known.values()) + sum(self.former_classes.values())

    def _without(self, verdicts: Verdicts) -> "Screening":
        """Return the counts less some earlier rows, which include the inherited ones."""
        rest = replace(self, known=dict(self.known), resumed=0, inherited=0, _resumed=Counter(), _inherited=Counter())
        rest.former_classes = dict(self.former_classes)
        for (label, is_novel), rows in verdicts.items():
            _count(rest, label, is_novel, -rows)
        rest.former_classes.clear()
        return rest

    def __str__(self) -> str:
        new = self.new
        remarks = [*flags(self), *drift(self), *(self.review.lines if self.review else [])]
        if not self.resumed:
            return "\n".join([headline(self), *_by_class(self), *remarks, self._speed()])
        tonight = [f"New in this job: {_counts(new)}", *_by_class(new)]
        if not new._readable:  # Unreadable files are tried again by every job, so they need not be new.
            unreadable = f"no readable image. {counted(new.errors, 'file')} could not be read, and will be tried again."
            tonight = [f"New in this job: {unreadable if new.errors else 'no image.'}"]
        if new.too_many_novel and not self.too_many_novel:
            remarks.append("The new images alone are above --max-novel-rate, which goes by the earlier rows too.")
        share = f" Flagged: {self.novel_rate:.1%}." if self._readable else ""
        all_nights = [f"With earlier jobs: {headline(self)}{share}", *_by_class(self), *inheritance(self)]
        return "\n".join([*tonight, *remarks, *all_nights, self._speed()])

    def _speed(self) -> str:
        new = self._readable + self.errors - self.resumed
        earlier = (
            f"; {counted(self.resumed, 'row')} {'was' if self.resumed == 1 else 'were'} there already"
            if self.resumed
            else ""
        )
        earlier += f"; dropped {counted(self.dropped, 'row')} with no file any more" if self.dropped else ""
        rate = f"{new / max(self.seconds, 1e-6):,.1f} images/s"
        return f"Screened {new:,} in {duration(self.seconds)}, {rate} on {self.provider}{earlier}."


class IncompleteError(Error):
    """A job has written all its output, but that is no all-clear. `screening` is what `predict` would have returned."""

    screening: Screening


def fail(result: Screening, reason: str) -> NoReturn:
    """Print a job's summary, as its caller gets none to print, and raise an IncompleteError."""
    say(str(result))
    error = IncompleteError(reason)
    error.screening = result
    raise error


class Summary(ScreeningOutput):
    """Counts the rows in a `Screening`, and at the end names the files that were unreadable or passed over."""

    def __init__(self, result: Screening, left_out: LeftOut) -> None:
        self._result = result
        self._left_out = left_out
        self._unreadable: dict[str, str] = {}
        self._sample = MaskSample()
        self._has_read_any = False
        self._inputs_are_new = True

    def add(self, batch: Sequence[Screened]) -> None:
        """Count the batch's rows."""
        for row, _ in batch:
            count_row(self._result, row)
            self._sample.add(row.path)
            self._has_read_any |= not row.error
            if row.error and len(self._unreadable) < NAMED_AT_MOST:
                self._unreadable[row.path] = row.error

    def add_earlier(self, resumed: Resumed) -> None:
        """Count the rows that are kept."""
        result = self._result
        for (label, is_novel), rows in resumed.verdicts.items():
            _count(result, label, is_novel, rows)
            result.resumed += rows
        result._resumed, result._inherited = resumed.verdicts, resumed.inherited_verdicts
        result.inherited = resumed.inherited_verdicts.total()
        result.dropped = resumed.gone
        self._inputs_are_new = resumed.inputs_are_new

    def finish(self) -> None:
        """Name the files that were skipped."""
        self._result.unlisted_folders = len(self._left_out.unlisted)
        if self._unreadable:
            warn_unreadable(self._unreadable, self._result.new.errors)
        if note := self._left_out.other_files.sentence():
            say(note)
        if masks := self._sample.masks():
            warn(f"some files look like masks, such as {min(masks)}, and were screened too. A glob can leave them out.")

    def require_complete(self) -> None:
        """Raise an Error if a folder could not be listed or no image read: a pipeline takes status 0 for all clear."""
        if unlisted := self._left_out.unlisted_sentence():
            fail(self._result, f"{unlisted} All other images have their rows.")
        read_nothing = self._unreadable and not self._has_read_any and self._inputs_are_new
        if read_nothing or (self._result.errors and self._result.novel_rate is None):
            fail(self._result, "No image could be read, so there is nothing to go by.")


def empty_screening(metadata: Metadata, threshold: float, max_novel_rate: float | None, refer: list[str]) -> Screening:
    """Return the result of a screening that has seen no image yet."""
    return Screening(
        threshold=threshold,
        known=dict.fromkeys(metadata.class_names, 0),
        expected_novel_rate=expected_false_flags(metadata, threshold),
        max_novel_rate=max_novel_rate,
        refer=refer,
        defect_classes=list(metadata.defect_classes or ()),
        _calibration_images=calibration_images(metadata),
    )


def count_row(screening: Screening, row: Prediction) -> None:
    """Add a row to the counts."""
    _count(screening, row.label, row.is_novel, 1)


def _count(screening: Screening, label: str | None, is_novel: bool | None, rows: int) -> None:
    if label is None:
        screening.errors += rows
    elif is_novel:
        screening.novel += rows
    elif label in screening.known:
        screening.known[label] += rows
    else:
        screening.former_classes[label] = screening.former_classes.get(label, 0) + rows


def headline(screening: Screening) -> str:
    """Return the numbers of known, novel and unreadable images, and of any folders that could not be listed."""
    folders = screening.unlisted_folders
    return _counts(screening) + f" {counted(folders, 'folder')} could not be listed." * bool(folders)


def _counts(screening: Screening) -> str:
    images, known = counted(screening._readable + screening.errors, "image"), screening._readable - screening.novel
    return f"{images}: {known:,} known, {screening.novel:,} novel, {screening.errors:,} unreadable."


def _by_class(screening: Screening) -> list[str]:
    classes = sorted((screening.known | screening.former_classes).items(), key=lambda pair: -pair[1])
    listed = [f"{name} {count:,}" for name, count in classes[:CLASSES_LISTED]]
    if len(classes) > CLASSES_LISTED:
        listed.append(f"and {len(classes) - CLASSES_LISTED:,} more classes")
    found = f"Known: {', '.join(listed)}."
    if screening.errors and not screening._readable:
        found = "No file could be read, so nothing was classified. Each row's `error` gives the reason."
    return [found, *defects(screening), *referrals(screening)]


def inheritance(screening: Screening) -> list[str]:
    """Return a line that counts the rows from before an `update`, if there are any."""
    if not screening.inherited:
        return []
    return [
        f"Kept {counted(screening.inherited, 'row')} from before the model's update, as the earlier model judged them. "
        "To screen every image with this model, run the same command without --resume."
    ]


def defects(screening: Screening) -> list[str]:
    """Return a line that counts the defective images of every type, if some classes are defects and any was read."""
    if not (screening.defect_classes and screening._readable):
        return []
    parts = [f"{screening.novel:,} novel", *(f"{screening.known[name]:,} {name}" for name in screening.defect_classes)]
    share = screening.defective / screening._readable
    return [f"Flagged or taken for a defect: {screening.defective:,} ({share:.1%}): {', '.join(parts)}."]


def referrals(screening: Screening) -> list[str]:
    """Return a line that counts the images for a person to see, if any class is referred."""
    if not screening.refer:
        return []
    parts = [f"{screening.novel:,} novel", *(f"{screening.known[name]:,} {name}" for name in screening.refer)]
    parts += [f"{screening.errors:,} unreadable"] * bool(screening.errors)
    share = screening.referred / max(screening._readable + screening.errors, 1)
    return [f"Referred to a person: {screening.referred:,} ({share:.1%}): {', '.join(parts)}."]


def drift(screening: Screening) -> list[str]:
    """Return the lines that say whether the images, and the mix of classes, have changed, if any image was read."""
    return list(screening.drift.lines) if screening.drift and screening._readable else []


def flags(screening: Screening) -> list[str]:
    """Return a line that compares the new images' flagged share with the expected false alarms, if any was read."""
    of_which, screening = " of the new images" * bool(screening.resumed), screening.new
    rate, expected = screening.novel_rate, screening.expected_novel_rate
    if rate is None:
        return []
    flagged = f"Flagged: {rate:.1%}{of_which}"
    if expected is None:
        return [f"{flagged}. The model is not calibrated, so its share of false alarms is unknown."]
    # Both shares are estimates, and the calibration's is usually the rougher.
    variance = expected * (1 - expected) * (1 / screening._calibration_images + 1 / screening._readable)
    if screening.too_few_flags:
        verdict = "That is too few, even for false alarms alone. Changed images can hide novel ones, so look at some."
    elif rate > expected + STANDARD_ERRORS_OF_TOO_MANY * math.sqrt(variance):
        verdict = "That is more than false alarms explain: there are novel images, or the known ones have drifted."
        if screening.drift and screening.drift.images_changed is False:
            verdict = "That is more than false alarms explain, so there are probably novel images."
    elif rate > expected:
        verdict = "False alarms alone could explain that, but so could novel images."
    else:
        verdict = "False alarms alone could explain that, but few flags do not show that all is well."
    return [f"{flagged}; calibration expects {expected:.1%} if every image is known. {verdict}"]
