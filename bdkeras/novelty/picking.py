"""Which pool images to label next: some drawn at random, and the rest by uncertainty herding.

An image is *covered* as far as it resembles a labelled one. Each pick is the image that adds the most cover, where
an image counts by how unsure the model is of it. So a pick is typical of many doubtful images, and never a stray.
"""

from dataclasses import dataclass

import numpy as np

from bdkeras.novelty.folds import first_of_duplicates
from bdkeras.novelty.mix import unlabeled_places
from bdkeras.novelty.neighbors import smoothed, unit_length

# Chosen labels cannot measure a model, so one pick in this many is drawn at random.
RANDOM_EVERY = 3
# Two images count as exp(SHARPNESS × (cosine − 1)) alike.
SHARPNESS = 2.0
# The mix of blocks before there are labels to choose it by. See `novelty.mix`.
REACH = 0.55
# Keeps images that the model is sure of from counting for nothing.
LEAST_DOUBT = 0.001
EXPLAINED_FLAG = 0.02
GAINS_AT_ONCE = 256


@dataclass(frozen=True)
class Pick:
    """An image to label. `stands_for` counts the pool images that are more like it than like any other label."""

    index: int
    at_random: bool
    stands_for: int


def places_without_a_model(summaries: np.ndarray) -> np.ndarray:
    """Return unit vectors in which to pick the first labels, given `summaries_of` the images."""
    return unlabeled_places(summaries, REACH)


def places_by_a_model(embeddings: np.ndarray) -> np.ndarray:
    """Return unit vectors in which to pick further labels. Each image is drawn towards its nearest neighbours."""
    places = unit_length(embeddings - embeddings.mean(axis=0))
    return unit_length(smoothed(places, places))


def doubts(scores: np.ndarray, flagged: np.ndarray, beside_examples: np.ndarray) -> np.ndarray:
    """Return how unsure a model is of each image, from 0 to 1: 1 if two classes tie, or if it is flagged.

    A flag is in little doubt if the nearest labelled image is an example of "none of these".
    """
    second, best = np.sort(scores, axis=1)[:, -2:].T
    between_classes = np.maximum((1 - (best - second)) ** 4, LEAST_DOUBT)
    return np.where(flagged, np.where(beside_examples, EXPLAINED_FLAG, 1), between_classes)


def pick(places: np.ndarray, looks: np.ndarray, doubt: np.ndarray, labeled_count: int, count: int) -> list[Pick]:
    """Return up to `count` picks, in the order in which to label them. None repeats a label or another pick.

    Args:
        places: Unit vectors: first the labelled images', and then the pool's in its draw order.
        looks: Features by which to tell near-duplicates, in the same order.
        doubt: Each image's weight.
        labeled_count: The number of labelled images.
        count: The number wanted.
    """
    distinct = first_of_duplicates(unit_length(looks - looks.mean(axis=0)))
    pool = distinct[distinct >= labeled_count]
    count = min(count, len(pool))
    if not count:
        return []
    drawn = list(range(round(count / RANDOM_EVERY)))
    likeness = _likeness(places[pool], places[pool])
    earlier = _likeness(places[pool], places[:labeled_count]).max(axis=1, initial=0)
    chosen = _herded(likeness, doubt[pool].astype(np.float32), earlier, drawn, count - len(drawn))

    picked = drawn + chosen
    owners = np.vstack([likeness[picked], earlier]).argmax(axis=0)
    sizes = np.bincount(owners, minlength=count + 1)
    picks = [Pick(int(pool[row]), turn < len(drawn), int(sizes[turn])) for turn, row in enumerate(picked)]
    # The draws are spread among the others, so that someone who stops early has labelled some of each.
    turns = [(RANDOM_EVERY - 1) * number + 0.5 for number in drawn] + list(range(len(chosen)))
    return [picks[number] for number in np.argsort(turns)]


def _likeness(places: np.ndarray, others: np.ndarray) -> np.ndarray:
    likeness = places @ others.T
    likeness -= 1  # In place, as it may take hundreds of megabytes.
    likeness *= SHARPNESS
    return np.exp(likeness, out=likeness)


def _herded(likeness: np.ndarray, doubt: np.ndarray, cover: np.ndarray, taken: list[int], count: int) -> list[int]:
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
            gains[rows], stale[rows] = np.maximum(likeness[rows] - cover, 0) @ doubt, False
        chosen.append(best)
        gains[best], cover = -np.inf, np.maximum(cover, likeness[best])
    return chosen
