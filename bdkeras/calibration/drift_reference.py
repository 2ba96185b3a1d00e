"""Making the summary of the training images that `bdscreen` judges drift against."""

from collections.abc import Sequence

import numpy as np

from bdscreen.model.drift import Observed
from bdscreen.model.training_summary import TrainingSummary, residuals, squared_shift

FEWEST_LANDMARKS, LANDMARKS_A_CLASS, MOST_LANDMARKS = 400, 10, 1000
SMALLEST_GROUP = 4
# A class's shift is measured on images that the features were fitted to, so a lower figure is not trusted.
SMALLEST_CLASS_SHIFT = 0.06
# The shift of a class that has no landmark at all is about as large as the spread.
UNMEASURED_CLASS_SHIFT = 1.0
CLASS_QUANTILE = 0.9


def summarize(
    model_id: str, labeled: Sequence[Observed], pool: Sequence[Observed], num_classes: int, threshold: float
) -> TrainingSummary | None:
    """Return the summary of some labelled images and a fair sample of the pool, or None if no two of them differ."""
    images = [image for image in [*pool, *labeled] if np.isfinite(image.embedding).all()]
    if len(images) < 2:
        return None
    order = np.random.default_rng(0).permutation(len(images))
    embeddings, closest, novelty = (np.array(values)[order] for values in zip(*images, strict=True))
    if not np.ptp(embeddings, axis=0).any():
        return None
    # The novel images that resemble a class are a group apart from it.
    groups = closest + num_classes * (novelty > threshold)
    count = int(np.clip(LANDMARKS_A_CLASS * len(np.unique(groups)), FEWEST_LANDMARKS, MOST_LANDMARKS))
    _, mix_closest, mix_novelty = map(np.array, zip(*(pool if len(pool) >= len(labeled) else images), strict=True))
    return TrainingSummary(
        model_id=model_id,
        landmarks=embeddings[_landmarks(groups, count)],
        class_shift=_class_shift(embeddings.astype(float), groups, count),
        closest=mix_closest,
        novelty=mix_novelty,
    )


def _landmarks(groups: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` indices: the first few of each group, so that a rare class has some, and then any."""
    ranks = np.empty(len(groups), int)
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        ranks[members] = np.arange(len(members))
    return np.argsort(np.minimum(ranks, LANDMARKS_A_CLASS), kind="stable")[:count]


def _class_shift(embeddings: np.ndarray, groups: np.ndarray, count: int) -> float:
    """Return the squared shift that nearly every group stays within, with each half of the images against the other."""
    halves = np.array_split(np.arange(len(groups)), 2)
    shifts = []
    for known, new in (halves, halves[::-1]):
        landmarks = embeddings[known[_landmarks(groups[known], count)]]
        found = residuals(embeddings[new], landmarks)
        found = (found - found.mean(axis=0)) / (np.sqrt(found.var(axis=0).sum()) or 1)
        members = (found[groups[new] == group] for group in np.unique(groups))
        shifts += [squared_shift(group) for group in members if len(group) >= SMALLEST_GROUP]
    if not shifts:
        return UNMEASURED_CLASS_SHIFT
    return max(SMALLEST_CLASS_SHIFT, float(np.quantile(shifts, CLASS_QUANTILE)))
