"""Why a model flags an image or keeps it, in words."""

from bisect import bisect_left
from collections.abc import Collection
from typing import TypedDict

import numpy as np

from bdscreen.model.anomaly_map import grey_levels
from bdscreen.model.file import ANOMALY_MAP, Outputs
from bdscreen.model.metadata import Metadata

SCORES_SHOWN = 3
GOOD_FIT = 0.5
# A second class whose score is at least this share of the best one's is named as a rival.
CLOSE_SECOND = 0.6
# The grey levels of a map from which a spot is worth a mention, and from which it alone about gets an image flagged.
UNUSUAL, STRANGE = 64, 128
# With more than this share of its map strange, an image has no one spot to point at.
WIDESPREAD = 1 / 3
THIRDS = (
    ("at the top left", "at the top", "at the top right"),
    ("on the left", "in the middle", "on the right"),
    ("at the bottom left", "at the bottom", "at the bottom right"),
)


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
    if not flagged and closest in (metadata.defect_classes or ()):
        verdict = f"Known defect: {closest}"
    if not flagged and closest in refer:
        verdict += ", which is referred to a person"
    reasons = [_fit(scores, flagged)]
    if ANOMALY_MAP in outputs and metadata.map_range:
        reasons.append(_where(outputs[ANOMALY_MAP], metadata.map_range, flagged))
    # Near the threshold, two digits could show both numbers as the same.
    digits = next((count for count in (2, 4) if round(novelty, count) != round(threshold, count)), 6)
    side = "above" if flagged else "not above"
    rule = f"Its novelty, {novelty:.{digits}f}, is {side} the threshold of {threshold:.{digits}f}."
    return {
        "flagged": flagged,
        "novelty": novelty,
        "verdict": verdict,
        "reason": " ".join([*reasons, rule]),
        "strangeness": _strangeness(novelty, metadata.known_novelty),
        "scores": [(name, round(score, 2)) for name, score in scores],
    }


def _fit(scores: list[tuple[str, float]], flagged: bool) -> str:
    if len(scores) == 1:  # With no rival, the novelty says all that the score does.
        likeness = "too unlike" if flagged else "enough like"
        return f"It is {likeness} the known images of {scores[0][0]} to pass."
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


def _where(values: np.ndarray, map_range: list[float], flagged: bool) -> str:
    """Return a sentence on where an image is strange, from its map."""
    levels = grey_levels(values, *map_range)
    if levels.max() < UNUSUAL:
        return "No one spot stands out, so it is the image as a whole." if flagged else "No spot stands out."
    if np.mean(levels >= STRANGE) > WIDESPREAD:
        return "Much of it is strange, and not just one spot."
    cell = np.unravel_index(values.argmax(), values.shape)  # Several cells may be white.
    row, column = (int(3 * (index + 0.5) / count) for index, count in zip(cell, levels.shape, strict=True))
    if levels.max() < STRANGE:
        return f"Its most unusual spot is {THIRDS[row][column]}, and is only mildly so."
    return f"Its strangest spot is {THIRDS[row][column]}."


def _strangeness(novelty: float, known: list[float]) -> str:
    if not known:
        return "The model is not calibrated, so how strange that is among known images is unknown."
    below, images = bisect_left(known, novelty), f"{len(known):,} known images that the model was checked on"
    if below == len(known):
        return f"It is stranger than all {images}."
    return f"It is stranger than {f'{below:,}' if below else 'none'} of the {images}."
