"""A linear discriminant for each class, between its members and all the images.

An image's discriminant score is 0 for the average image, and 1 for a typical member. No image counts towards the mean
that it is scored against, or among many small classes it would raise its own score.
"""

import numpy as np

from bdkeras.screener.config import PseudoLabelConfig
from bdkeras.screener.smoothing import Smoother
from bdkeras.vectors import TINY, sums_by, unit_length, whitening


class Discriminants:
    """Scores some weighted images against classes, with each image smoothed over its neighbours.

    `bound` has the only class that each image may join, or -1 for any.
    """

    def __init__(
        self, config: PseudoLabelConfig, embeddings: np.ndarray, weights: np.ndarray, bound: np.ndarray
    ) -> None:
        self._bound = bound
        self._config = config
        centered = embeddings - weights @ embeddings
        self._white = centered @ whitening((centered.T * weights) @ centered)
        self.smoother = Smoother(config.smoothing, unit_length(centered))
        self._smoothed = self.smoother(self._white)

    def scores(self, labels: np.ndarray, labeled: np.ndarray) -> np.ndarray:
        """Return all the images' scores, (N, K), for classes that grow from the `labeled` ones.

        The first images have the `labels`. A few labels give a noisy class mean, so the pool images that plainly
        belong join in.
        """
        count, total = len(labels), len(self._white)
        classes = np.pad(labels, (0, total - count))
        is_member = np.isin(np.arange(total), labeled)
        scores = self._scores_given(classes, is_member)

        best = scores.max(axis=1)
        with_others = labeled[np.bincount(labels[labeled])[labels[labeled]] > 1]
        if len(with_others) > 1:
            classes[count:] = scores[count:].argmax(axis=1)
            is_member[count:] = best[count:] > np.quantile(best[with_others], self._config.atypical_share)
            is_member[count:] &= ((self._bound < 0) | (self._bound == classes))[count:]
        return self._scores_given(classes, is_member)

    def _scores_given(self, classes: np.ndarray, is_member: np.ndarray) -> np.ndarray:
        """Return the images' scores, given each one's class and whether it counts towards that class's mean."""
        rows = np.flatnonzero(is_member)
        own = classes[rows]
        sums, sizes = sums_by(own, self._white[rows]), np.bincount(own).astype(np.float32)[:, None]
        scores = self._smoothed @ _direction_of(sums / sizes).T
        others = (sums[own] - self._white[rows]) / np.maximum(sizes[own] - 1, 1)
        scores[rows, own] = np.sum(self._smoothed[rows] * _direction_of(others), axis=1)
        return scores


def _direction_of(vectors: np.ndarray) -> np.ndarray:
    """Return for each vector the one whose product with it is 1."""
    return vectors / (np.sum(vectors * vectors, axis=1, keepdims=True) + TINY)
