"""Choosing how much each of a backbone's blocks counts for one task.

Early blocks keep colour and texture, which tell cells or land uses apart and only distract from everyday objects.
A mix has one number, its *reach*: each block counts that many times as much as the next later one.
"""

import numpy as np
from scipy.special import logsumexp, softmax

from bdkeras.novelty.classes import sums_by
from bdkeras.novelty.neighbors import unit_length
from bdkeras.novelty.space import fit_standardizer, neighbor_scatter, principal_projection, whitening

REACHES = np.array([0.25, 0.4, 0.63, 1.0, 1.6])
# The last block's grid mostly repeats its token for the whole image.
GRID_WEIGHT = 0.5
# The trials are small, so that they cost the same for any task.
TRIAL_LABELS, TRIAL_POOL, TRIAL_DIMENSIONS = 600, 600, 128
SHARPNESSES = (3, 5, 7, 10, 14)


def summary_weights(reach: float, blocks: int) -> np.ndarray:
    """Return a weight for each summary, in the order of `summaries_of`."""
    earlier = reach ** np.arange(blocks - 1, 0, -1.0)
    return np.concatenate([[1, GRID_WEIGHT], np.repeat(earlier, 2)])


def block_shares(weights: np.ndarray) -> np.ndarray:
    """Return each block's share of the distance between two images, from the earliest block to the last."""
    squared = np.roll((weights**2).reshape(-1, 2).sum(axis=1), -1)
    return squared / squared.sum()


def choose_weights(standardized: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the `summary_weights` that suit these images, of which the first have `labels`.

    The reaches are averaged by their likelihood, because a few labels cannot be sure of the best one.
    """
    blocks = standardized.shape[1] // 2
    if blocks == 1:
        return summary_weights(1, blocks)
    labeled = trial_labels(labels, TRIAL_LABELS)
    sample = standardized[np.concatenate([labeled, np.arange(len(labels), len(standardized))[:TRIAL_POOL]])]
    _, classes = np.unique(labels[labeled], return_inverse=True)
    likelihoods = [_log_likelihood(_trial_places(sample, reach), classes) for reach in REACHES]
    return summary_weights(float(np.exp(softmax(likelihoods) @ np.log(REACHES))), blocks)


def trial_labels(labels: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` indices, in order: as many from each class, and from few enough classes to have several."""
    each = max(10, count // (labels.max() + 1))
    return np.sort(np.concatenate([np.flatnonzero(labels == label)[:each] for label in np.unique(labels)])[:count])


def left_out_accuracy(summaries: np.ndarray, labels: np.ndarray) -> float:
    """Return the share of labelled images that are nearest to the rest of their class, at the best of the reaches."""
    standardized = fit_standardizer(summaries)(summaries)
    _, classes = np.unique(labels, return_inverse=True)
    has_others = np.bincount(classes)[classes] > 1
    closest = (_left_out_similarities(_trial_places(standardized, reach), classes).argmax(axis=1) for reach in REACHES)
    return max(float(np.mean((answers == classes)[has_others])) for answers in closest)


def unlabeled_places(summaries: np.ndarray, reach: float) -> np.ndarray:
    """Return unit vectors for some images' summaries, in a space of this reach that needs no labels."""
    return _trial_places(fit_standardizer(summaries)(summaries), reach)


def _trial_places(standardized: np.ndarray, reach: float) -> np.ndarray:
    """Return the images' places in a small space that has this reach, and that is fitted without labels."""
    weights = summary_weights(reach, standardized.shape[1] // 2)
    vectors = standardized.reshape(len(standardized), -1) @ principal_projection(
        standardized, weights, TRIAL_DIMENSIONS
    )
    vectors = unit_length(vectors - vectors.mean(axis=0))
    return unit_length(vectors @ whitening(neighbor_scatter(vectors)))


def _left_out_similarities(places: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each image's cosine to each class's mean, (N, K). A labelled image is left out of its own class's."""
    count = len(labels)
    sums = sums_by(labels, places[:count])
    similarities = places @ unit_length(sums).T
    own = np.sum(places[:count] * unit_length(sums[labels] - places[:count]), axis=1)
    similarities[np.arange(count), labels] = own
    return similarities


def _log_likelihood(places: np.ndarray, labels: np.ndarray) -> float:
    """Return how well each labelled image is picked out from all the images by the rest of its class.

    That rewards a space which parts the known classes from novel images, and not only from each other.
    """
    similarities = _left_out_similarities(places, labels)
    rows = np.flatnonzero(np.bincount(labels)[labels] > 1)
    own = similarities[rows, labels[rows]]
    return max(
        float(np.sum(sharpness * own - logsumexp(sharpness * similarities, axis=0)[labels[rows]]))
        for sharpness in SHARPNESSES
    )
