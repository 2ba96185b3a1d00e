"""Why a model flags an image or keeps it, in words."""

from bisect import bisect_left
from collections.abc import Collection
from typing import TypedDict

import numpy as np

from bdscreen.model.file import Outputs
from bdscreen.model.metadata import Metadata

SCORES_SHOWN = 3
GOOD_FIT = 0.5
# A second class whose score is at least this share of the best one's is named as a rival.
CLOSE_SECOND = 0.6


class Explanation(TypedDict):
    """A verdict with its reasons. `scores` are the highest, each with its class."""

    flagged: bool
    novelty: float
    verdict: str
    reason: str
    strangeness: str
    scores: list[tuple[str, float]]


def explain(outputs: Outputs, metadata: Metadata, threshold: float, refer: Collection[str] = ()) -> Explanation:
    """Return the model's verdict on one image. `refer` has the classes that go to a person."""
    order = np.argsort(-outputs["scores"], kind="stable")[:SCORES_SHOWN]
    scores = [(metadata.class_names[number], float(outputs["scores"][number])) for number in order]
    novelty, closest = float(outputs["novelty"]), scores[0][0]
    flagged = novelty > threshold
    verdict = "Flagged as novel" if flagged else f"Known: {closest}"
    if not flagged and closest in refer:
        verdict += ", which is referred to a person"
    # Near the threshold, two digits could show both numbers as the same.
    digits = next((count for count in (2, 4) if round(novelty, count) != round(threshold, count)), 6)
    side = "above" if flagged else "not above"
    rule = f"Its novelty, {novelty:.{digits}f}, is {side} the threshold of {threshold:.{digits}f}."
    return {
        "flagged": flagged,
        "novelty": novelty,
        "verdict": verdict,
        "reason": f"{_fit(scores, flagged)} {rule}",
        "strangeness": _strangeness(novelty, metadata.known_novelty),
        "scores": [(name, round(score, 2)) for name, score in scores],
    }


def _fit(scores: list[tuple[str, float]], flagged: bool) -> str:
    (best, score), (second, second_score) = scores[:2]
    if flagged and score < GOOD_FIT:
        return f"It fits none of the classes well. The closest is {best}."
    if flagged:
        return f"It resembles {best}, but is too unlike the known images to pass."
    if score < GOOD_FIT:
        return f"It fits {best} best, though not well. It is not strange enough to be flagged."
    if second_score >= CLOSE_SECOND * score:
        return f"It fits {best}, and {second} nearly as well."
    return f"It fits {best} well."


def _strangeness(novelty: float, known: list[float]) -> str:
    if not known:
        return "The model is not calibrated, so how strange that is among known images is unknown."
    below, images = bisect_left(known, novelty), f"{len(known):,} known images that the model was checked on"
    if below == len(known):
        return f"It is stranger than all {images}."
    return f"It is stranger than {f'{below:,}' if below else 'none'} of the {images}."
