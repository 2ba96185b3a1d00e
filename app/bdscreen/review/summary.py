"""What a review list holds, in counts and in words."""

from collections import Counter
from dataclasses import dataclass, field

from bdscreen.common.console import counted
from bdscreen.model.metadata import Metadata
from bdscreen.model.thresholds import calibration_images
from bdscreen.outputs.summary import Review, Screening
from bdscreen.review.false_alarms import FalseAlarms, false_alarms
from bdscreen.review.ranking import Reason

REASONS: dict[Reason, str] = {
    "novel": "flagged",
    "defect": "taken for a defect",
    "referred": "of a referred class",
    "borderline": "nearly flagged",
}
# The calibration speaks only for these.
BY_NOVELTY: tuple[Reason, ...] = ("novel", "borderline")
# A range that spans more of the flagged places than this says nothing.
WIDEST_RANGE = 0.9
FEWEST_FAIR_IMAGES = 10


@dataclass
class Tally:
    """What was counted on the way to a list.

    Attributes:
        top, fill: As in `predict`.
        images: The readable images that are new to the list.
        candidates: Those of them that need a person.
        labeled: Those candidates that were left out, as the run has their labels.
        places: The list's places, by their reason.
        near_duplicates: The further images that those stand for, by the same.
        cut: The lowest novelty among the places that were given by novelty.
    """

    top: int | None
    fill: bool
    images: int = 0
    candidates: int = 0
    labeled: int = 0
    places: Counter[Reason] = field(default_factory=Counter)
    near_duplicates: Counter[Reason] = field(default_factory=Counter)
    cut: float = float("inf")


def review_of(tally: Tally, result: Screening, metadata: Metadata) -> Review:
    """Return the counts and the sentences for a finished list."""
    listed, repeats = tally.places.total(), tally.near_duplicates.total()
    fillers = tally.places["borderline"] + tally.near_duplicates["borderline"]
    waiting = tally.candidates - tally.labeled - (listed + repeats - fillers)
    new = "new " * bool(result.resumed)
    if listed:
        kinds = ", ".join(f"{tally.places[name]:,} {words}" for name, words in REASONS.items() if tally.places[name])
        line = f"To review: {counted(listed, f'{new}image')}, the most urgent first ({kinds})."
    else:
        line = f"To review: no {new}image needs a person."
    line += f" The list also stands for {counted(repeats, 'near-duplicate')}." * bool(repeats)
    line += f" Beyond --top {listed}: {counted(waiting, 'more image')}." * bool(waiting)
    line += f" Left out, as the run has their labels: {tally.labeled:,}." * bool(tally.labeled)
    if tally.top and listed < tally.top and not tally.fill and tally.images > tally.candidates:
        line += " With --fill, the spare places go to the images that were nearly flagged."
    alarms, sentence = _false_alarms(tally, result, metadata)
    return Review(
        listed=listed,
        near_duplicates=repeats,
        beyond_top=waiting,
        false_alarms=alarms.count if alarms else None,
        false_alarm_range=(alarms.low, alarms.high) if alarms else None,
        lines=[line, sentence] if listed else [line],
    )


def _false_alarms(tally: Tally, result: Screening, metadata: Metadata) -> tuple[FalseAlarms | None, str]:
    flagged, repeats = (sum(counts[name] for name in BY_NOVELTY) for counts in (tally.places, tally.near_duplicates))
    others = tally.places.total() - flagged
    sample = calibration_images(metadata)
    too_few = f"the threshold rests on only {counted(sample, 'known image')}. `bdkeras calibrate` takes more"
    if not flagged:
        cause = "the calibration covers only flags, and not mistakes between classes"
    elif not metadata.known_novelty:
        cause = "the model is not calibrated"
    elif result.drift and result.drift.images_changed:
        cause = "the images have changed since training, so the calibration may not hold"
    elif sample < FEWEST_FAIR_IMAGES:
        cause = too_few
    else:
        alarms = false_alarms(metadata, tally.cut, tally.images, flagged + repeats, flagged)
        if alarms.high - alarms.low <= max(WIDEST_RANGE * flagged, 2):
            count = f"about {alarms.count:,} of {flagged:,} (90% range: {alarms.low:,} to {alarms.high:,})"
            return (
                alarms,
                f"False alarms: {count}." + f" Cannot tell for the {others:,} that are there by class." * bool(others),
            )
        cause = too_few
    return None, f"False alarms: cannot tell, as {cause}."
