"""Which pool images to label next: some drawn at random, and the rest by uncertainty herding.

An image is *covered* as far as it resembles a labelled one. Each pick is the image that adds the most cover, where
an image counts by how unsure the model is of it. So a pick is typical of many uncertain images, and never a stray.
"""

from dataclasses import dataclass

import numpy as np

from bdkeras.calibration.config import DuplicateConfig
from bdkeras.calibration.duplicates import compared_features, first_of_duplicates
from bdkeras.screener.config import SmoothingConfig
from bdkeras.screener.smoothing import Smoother
from bdkeras.vectors import unit_length

# Chosen labels cannot measure a model, so one pick in this many is drawn at random.
RANDOM_EVERY = 3
# Two images count as exp(SHARPNESS × (cosine − 1)) alike.
SHARPNESS = 2.0
# Keeps images that the model is sure of from counting for nothing.
LEAST_UNCERTAINTY = 0.001
EXPLAINED_FLAG = 0.02
# An image that is stranger than nine in ten then counts for an eighth.
STRANGE_POWER = 20
GAINS_AT_ONCE = 256


@dataclass(frozen=True)
class Pick:
    """An image to label. `stands_for` counts the pool images that are more like it than like any other label."""

    index: int
    at_random: bool
    stands_for: int


def smoothed_embeddings(embeddings: np.ndarray) -> np.ndarray:
    """Return unit vectors in which to pick further labels: a model's own, each drawn towards its neighbours."""
    centered = unit_length(embeddings - embeddings.mean(axis=0))
    return unit_length(Smoother(SmoothingConfig(), centered)(centered))


def uncertainties(scores: np.ndarray, flagged: np.ndarray, beside_examples: np.ndarray) -> np.ndarray:
    """Return how unsure a model is of each image, from 0 to 1: 1 if two classes tie, or if it is flagged.

    A flag is nearly certain if the nearest labelled image is an example of "none of these".
    """
    second, best = np.sort(np.pad(scores, ((0, 0), (1, 0))), axis=1)[:, -2:].T  # A lone class's rival has 0.
    between_classes = np.maximum((1 - (best - second)) ** 4, LEAST_UNCERTAINTY)
    return np.where(flagged, np.where(beside_examples, EXPLAINED_FLAG, 1), between_classes)


def nearly_flagged(novelty: np.ndarray) -> np.ndarray:
    """Return how unsure a model of one class or of small defects is of each image: the stranger, the more."""
    ranks = (np.argsort(np.argsort(novelty)) + 1) / len(novelty)
    return ranks**STRANGE_POWER


def pick(
    embeddings: np.ndarray, features: np.ndarray, uncertainty: np.ndarray, labeled_count: int, count: int
) -> list[Pick]:
    """Return up to `count` picks, in the order in which to label them. None repeats a label or another pick.

    Args:
        embeddings: Unit vectors: first the labelled images', and then the pool's in its draw order.
        features: Those by which to tell near-duplicates, in the same order.
        uncertainty: Each image's weight.
        labeled_count: The number of labelled images.
        count: The number wanted.
    """
    distinct = first_of_duplicates(compared_features(features, len(features)), DuplicateConfig().similarity)
    pool = distinct[distinct >= labeled_count]
    count = min(count, len(pool))
    if not count:
        return []
    drawn = list(range(round(count / RANDOM_EVERY)))
    likeness = _likeness(embeddings[pool], embeddings[pool])
    earlier = _likeness(embeddings[pool], embeddings[:labeled_count]).max(axis=1, initial=0)
    chosen = _herded(likeness, uncertainty[pool].astype(np.float32), earlier, drawn, count - len(drawn))

    picked = drawn + chosen
    owners = np.vstack([likeness[picked], earlier]).argmax(axis=0)
    sizes = np.bincount(owners, minlength=count + 1)
    picks = [Pick(int(pool[row]), turn < len(drawn), int(sizes[turn])) for turn, row in enumerate(picked)]
    # The draws are spread among the others, so that someone who stops early has labelled some of each.
    turns = [(RANDOM_EVERY - 1) * number + 0.5 for number in drawn] + list(range(len(chosen)))
    return [picks[number] for number in np.argsort(turns)]


def _likeness(embeddings: np.ndarray, others: np.ndarray) -> np.ndarray:
    likeness = embeddings @ others.T
    likeness -= 1  # In place, as it may take hundreds of megabytes.
    likeness *= SHARPNESS
    return np.exp(likeness, out=likeness)


def _herded(
    likeness: np.ndarray, uncertainty: np.ndarray, cover: np.ndarray, taken: list[int], count: int
) -> list[int]:
    """Return the `count` images that, one after another, add the most to the `cover` and to that of those `taken`."""
    cover = np.maximum(cover, likeness[taken].max(axis=0, initial=0))
    # A gain only ever falls, so an old one is a bound, and only the highest need working out again.
    gains = np.full(len(likeness), np.inf)
    gains[taken] = -np.inf
    chosen = []
    for _ in range(count):
        stale = gains > -np.inf
        while stale[best := int(gains.argmax())]:
            rows = np.flatnonzero(stale)
            rows = rows[np.argsort(-gains[rows], kind="stable")[:GAINS_AT_ONCE]]
            gains[rows], stale[rows] = np.maximum(likeness[rows] - cover, 0) @ uncertainty, False
        chosen.append(best)
        gains[best], cover = -np.inf, np.maximum(cover, likeness[best])
    return chosen
