"""Which pool images to label next: some drawn at random, and the rest by uncertainty herding.

An image is *covered* as far as it resembles a labelled one. Each pick is the image that adds the most cover, where
an image counts by how unsure the model is of it. So a pick is typical of many uncertain images, and never a stray.
In a pool so large that the rare is what nobody has seen, a few picks go to the strangest images all the same.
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
# Given each image's strangeness, one chosen pick in this many goes by that alone.
STRAY_EVERY = 5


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


def nearly_flagged(novelty: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return how unsure a model of one class or of small defects is of each image: the stranger, the more.

    Each image counts as its weight in the ranking.
    """
    order = np.argsort(novelty)
    ranks = np.cumsum(weights[order])[np.argsort(order)] / weights.sum()
    return ranks**STRANGE_POWER


def pick(
    embeddings: np.ndarray,
    features: np.ndarray,
    uncertainty: np.ndarray,
    labeled_count: int,
    count: int,
    weights: np.ndarray | None = None,
    strangeness: np.ndarray | None = None,
) -> list[Pick]:
    """Return up to `count` picks, in the order in which to label them. None repeats a label or another pick.

    Args:
        embeddings: Unit vectors: first the labelled images', and then the pool's in its draw order.
        features: Those by which to tell near-duplicates, in the same order.
        uncertainty: How much it counts to cover each image.
        labeled_count: The number of labelled images.
        count: The number wanted.
        weights: The number of the pool's images that each one represents, if these are only some of them.
        strangeness: Above 0 for the images that may be picked though they are typical of nothing.
    """
    vectors = compared_features(features, len(features))
    distinct = first_of_duplicates(vectors, DuplicateConfig().similarity)
    pool = distinct[distinct >= labeled_count]
    count = min(count, len(pool))
    if not count:
        return []
    drawn = list(range(round(count / RANDOM_EVERY)))
    strays: list[int] = []
    if strangeness is not None:
        # These are sought among all the images, as one with a small defect may well be a near-duplicate of a good one.
        places = round((count - len(drawn)) / STRAY_EVERY)
        rows = _strangest(vectors[labeled_count:], strangeness[labeled_count:], pool[drawn] - labeled_count, places)
        rows = [labeled_count + row for row in rows]
        pool = np.concatenate([pool, np.setdiff1d(rows, pool).astype(int)])
        strays = np.flatnonzero(np.isin(pool, rows)).tolist()
    weights = np.ones(len(pool)) if weights is None else weights[pool]
    likeness = _likeness(embeddings[pool], embeddings[pool])
    earlier = _likeness(embeddings[pool], embeddings[:labeled_count]).max(axis=1, initial=0)
    worth, taken = (uncertainty[pool] * weights).astype(np.float32), drawn + strays
    chosen = _herded(likeness, worth, earlier, taken, count - len(taken)) + strays

    picked = drawn + chosen
    owners = np.vstack([likeness[picked], earlier]).argmax(axis=0)
    sizes = np.bincount(owners, weights, count + 1).round()
    picks = [Pick(int(pool[row]), turn < len(drawn), int(sizes[turn])) for turn, row in enumerate(picked)]
    # The draws are spread among the others, so that someone who stops early has labelled some of each.
    turns = [(RANDOM_EVERY - 1) * number + 0.5 for number in drawn] + list(range(len(chosen)))
    return [picks[number] for number in np.argsort(turns)]


def unlikeness(vectors: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return 0 for each unit vector that is a near-duplicate of one of the `others`, and up to 1 if it is like none."""
    return (1 - (vectors @ others.T).max(axis=1, initial=0) / DuplicateConfig().similarity).clip(0)


def _strangest(vectors: np.ndarray, strangeness: np.ndarray, taken: np.ndarray, count: int) -> list[int]:
    """Return up to `count` strange images beside those `taken`. Each counts for less as it resembles an earlier one."""
    earlier = taken[strangeness[taken] > 0].tolist()
    strays: list[int] = []
    for _ in range(count):
        gains = strangeness * unlikeness(vectors, vectors[earlier + strays])
        gains[earlier + strays] = 0
        if gains.max() <= 0:
            break
        strays.append(int(gains.argmax()))
    return strays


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
