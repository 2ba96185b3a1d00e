"""Judging whether images have changed since training, and apart from that whether the mix of classes has.

docs/deploying/drift.md explains the method, and has the measurements.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bdscreen.model.file import Outputs
from bdscreen.model.training_summary import TrainingSummary, residuals, squared_shift

FEWEST_IMAGES = 10
# Squared shifts are shares of the residuals' spread. One below this is not reported, however many images show it.
SMALLEST_SHIFT = 0.02
STANDARD_ERRORS = 5
# Residuals this close, as a share of the spread, are of the same scene. Those of two scenes are about 2 apart.
SAME_SCENE = 0.2
# The share of the images that must have moved between classes, beyond this multiple of what chance moves.
SMALLEST_MIX_CHANGE, TIMES_CHANCE = 0.15, 1.5
MOVES_NAMED = 3
TINY = 1e-12

NO_SUMMARY = (
    "Drift: this model file cannot tell whether the images have changed, as it has no summary of its training "
    "images. A new `bdkeras fit` stores one."
)


class Observed(NamedTuple):
    """What is kept of an image to judge drift by."""

    embedding: np.ndarray
    closest: int
    novelty: float

    @classmethod
    def of(cls, outputs: Outputs) -> "Observed":
        """Take it from the model's outputs. A row of an array would keep its whole batch alive, so that is copied."""
        return cls(outputs["embedding"].copy(), int(outputs["scores"].argmax()), float(outputs["novelty"]))


@dataclass(frozen=True, kw_only=True)
class Drift:
    """How some images compare with a model's training images. What cannot be told is None.

    Attributes:
        images: The number that were judged.
        change: The size of the change in the images, as a multiple of the largest that is put down to chance or to
            their classes. It is above 1 if `images_changed`.
        mix_changed: Whether the classes, and "novel", have other shares than they had.
        lines: The same in words.
    """

    images: int
    change: float | None = None
    mix_changed: bool | None = None
    lines: tuple[str, ...]

    @property
    def images_changed(self) -> bool | None:
        """Whether the images look different from the training images, whatever their classes."""
        return None if self.change is None else self.change > 1


def judge(
    summary: TrainingSummary | None, sample: Sequence[Observed], class_names: Sequence[str], threshold: float
) -> Drift:
    """Compare a sample of images with the training images."""
    if summary is None:
        return Drift(images=len(sample), lines=(NO_SUMMARY,))
    if len(sample) < FEWEST_IMAGES:
        too_few = f"Drift: cannot tell. That takes {FEWEST_IMAGES} newly screened images, and there are {len(sample)}."
        return Drift(images=len(sample), lines=(too_few,))
    embeddings, closest, novelty = map(np.array, zip(*sample, strict=True))
    novel = len(class_names)
    labels = np.where(novelty > threshold, novel, closest)
    usual_labels = np.where(summary.novelty > threshold, novel, summary.closest)
    change = _image_change(summary, embeddings, labels, novel)
    now, then = (np.bincount(values, minlength=novel + 1) for values in (labels, usual_labels))
    mix_changed = _mix_changed(now, then)
    lines = [_image_line(change)]
    if mix_changed:
        lines.append(_mix_line(now, then, [*class_names, "flagged as novel"], images_changed=change > 1))
    return Drift(images=len(sample), change=change, mix_changed=mix_changed, lines=tuple(lines))


def _image_change(summary: TrainingSummary, embeddings: np.ndarray, labels: np.ndarray, novel: int) -> float:
    """Return the shift of the images' mean residual, as a multiple of the limit. Flagged images have label `novel`."""
    landmarks = summary.landmarks.astype(float)
    usual = residuals(landmarks, landmarks, leave_out_own=True)
    found = residuals(embeddings.astype(float), landmarks) - usual.mean(axis=0)
    usual_spread = usual.var(axis=0).sum()
    counted = _counted(found, SAME_SCENE * usual_spread)
    found, labels = found[counted], labels[counted]
    count = len(found)
    # Near-duplicates among the training images would make their spread too small.
    found /= math.sqrt(max(usual_spread, found.var(axis=0).sum(), TINY))

    centered = found - found.mean(axis=0)
    products = centered @ centered.T
    np.fill_diagonal(products, 0)
    standard_error = math.sqrt(2 * np.sum(products**2)) / (count * (count - 1))
    # Each class has a small shift of its own, and those cancel out as far as the classes are mixed.
    by_classes = summary.class_shift * _concentration(np.bincount(labels, minlength=novel + 1) / count)
    limit = math.hypot(SMALLEST_SHIFT + by_classes, STANDARD_ERRORS * standard_error)
    return math.sqrt(max(squared_shift(found), 0) / limit)


def _concentration(shares: np.ndarray) -> float:
    """Return the highest chance that two images are of one class, given each class's share and, last, that flagged.

    A novel class is partly flagged and partly passes for another, so the flagged images count with the largest.
    """
    known = shares[:-1].copy()
    known[known.argmax()] += shares[-1]
    return float(np.sum(known**2))


def _counted(vectors: np.ndarray, squared_distance: float) -> np.ndarray:
    """Return which images count: the first frame of each scene, as a burst must not pass for many images that agree.

    If one scene fills half of them, or there are hardly any others, they all count. That is how a covered lens looks.
    """
    lengths = np.sum(vectors**2, axis=1)
    is_near = lengths[:, None] + lengths - 2 * vectors @ vectors.T < squared_distance
    is_first = ~np.tril(is_near, -1).any(axis=1)
    is_stuck = is_near.mean(axis=1).max() >= 0.5 or is_first.sum() < FEWEST_IMAGES
    return is_first | is_stuck


def _mix_changed(now: np.ndarray, then: np.ndarray) -> bool:
    moved = np.abs(now / now.sum() - then / then.sum()).sum() / 2
    pooled = (now + then) / (now.sum() + then.sum())
    deviations = np.sqrt(pooled * (1 - pooled) * (1 / now.sum() + 1 / then.sum()))
    by_chance = math.sqrt(2 / math.pi) * deviations.sum() / 2
    return bool(moved > SMALLEST_MIX_CHANGE + TIMES_CHANCE * by_chance)


def _image_line(change: float) -> str:
    if change <= 1:
        shown = math.floor(change * 10) / 10
        return f"Drift: no change in the images was found (change {shown:.1f}, where the limit is 1)."
    shown = math.ceil(change * 10) / 10
    return (
        f"Drift: the images have changed since training (change {shown:.1f}, where the limit is 1), so their classes "
        "and flags may be wrong. Look for a change in focus, lighting, camera or compression, or for a new kind of "
        "image."
    )


def _mix_line(now: np.ndarray, then: np.ndarray, names: Sequence[str], images_changed: bool) -> str:
    shares, usual = now / now.sum(), then / then.sum()
    caveat = " The change in the images may be the cause." if images_changed else ""
    if len(names) == 2:  # With one class, the flagged share is all the mix there is.
        move = f"{shares[-1]:.0%} (was {usual[-1]:.0%})"
        return f"The flagged share differs from that of the training images: {move}.{caveat}"
    largest = np.argsort(-np.abs(shares - usual), kind="stable")[:MOVES_NAMED]
    moves = ", ".join(f"{names[index]} {shares[index]:.0%} (was {usual[index]:.0%})" for index in largest)
    return f"The mix of classes differs from that of the training images: {moves}.{caveat}"
