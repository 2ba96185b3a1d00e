"""A linear discriminant for each class, between its members and all the images.

An image's discriminant score is 0 for the average image, and 1 for a typical member. No image counts towards the mean
that it is scored against, or among many small classes it would raise its own score.
"""

import numpy as np
from scipy import sparse
from scipy.special import expit

from bdkeras.screener.config import PseudoLabelConfig
from bdkeras.screener.smoothing import smoothed
from bdkeras.vectors import TINY, sums_by, unit_length, whitening


def balancing_weights(config: PseudoLabelConfig, embeddings: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return image weights, summing to 1, that weigh down a class with unusually many pool images for each label.

    Otherwise a class that fills the pool would be the average image itself, and look like nothing in particular.
    """
    counts = np.bincount(labels)
    means = sums_by(labels, embeddings[: len(labels)]) / counts[:, None]
    middle = means.mean(axis=0)
    closest = ((embeddings - middle) @ unit_length(means - middle).T).argmax(axis=1)
    per_label = np.maximum(np.bincount(closest, minlength=len(counts)), 1) / counts
    typical = np.quantile(per_label, 0.5, method="lower")
    weights = np.minimum(1, config.crowding * typical / per_label)[closest]
    return (weights / weights.sum()).astype(np.float32)


class Discriminants:
    """Scores some weighted images against classes, with each image smoothed over its neighbours."""

    def __init__(self, config: PseudoLabelConfig, embeddings: np.ndarray, weights: np.ndarray) -> None:
        self._config = config
        centered = embeddings - weights @ embeddings
        white = whitening((centered.T * weights) @ centered, config.shrinkage)
        leading_axes = unit_length(white.T[-config.graph_dimensions :])
        self._white = centered @ white
        self._smoothed = smoothed(config.smoothing, self._white, unit_length(centered @ leading_axes.T))

    def scores(self, labels: np.ndarray, labeled: np.ndarray, scored: np.ndarray) -> np.ndarray:
        """Return the `scored` images' scores, (N, K), for classes that grow from the `labeled` ones.

        The first images have the `labels`. A few labels give a noisy class mean, so the pool images that plainly
        belong join in.
        """
        config, count, total, num_classes = self._config, len(labels), len(self._white), labels.max() + 1
        classes = np.pad(labels, (0, total - count))
        membership = np.zeros(total, np.float32)
        membership[labeled] = 1
        scores = self._scores_given(classes, membership, np.arange(total))

        best = scores.max(axis=1)
        label_counts = np.bincount(labels[labeled], minlength=num_classes)
        with_others = labeled[label_counts[labels[labeled]] > 1]
        if len(with_others) > 1:
            typical = best[with_others]
            width = config.joining_width * typical.std() + 1e-6
            classes[count:] = scores[count:].argmax(axis=1)
            membership[count:] = expit((best[count:] - np.quantile(typical, config.joining_quantile)) / width)
            joined = np.bincount(classes[count:], membership[count:], num_classes)
            odds = config.labeled_weight / (1 - config.labeled_weight)
            membership[labeled] = np.maximum(1, odds * joined / label_counts)[labels[labeled]]
        return self._scores_given(classes, membership, scored)

    def _scores_given(self, classes: np.ndarray, membership: np.ndarray, scored: np.ndarray) -> np.ndarray:
        """Return the `scored` images' scores, given each image's class and its weight in that class's mean."""
        total = len(classes)
        members = sparse.csr_array((membership, (classes, np.arange(total))), shape=(classes.max() + 1, total))
        sums, sizes = members @ self._white, members.sum(axis=1)[:, None]
        scores = self._smoothed[scored] @ direction_of(sums / sizes).T

        rows = np.flatnonzero(membership[scored])
        images = scored[rows]
        own, weight = classes[images], membership[images, None]
        others = (sums[own] - weight * self._white[images]) / np.maximum(sizes[own] - weight, 1e-6)
        scores[rows, own] = np.sum(self._smoothed[images] * direction_of(others), axis=1)
        return scores


def direction_of(vectors: np.ndarray) -> np.ndarray:
    """Return for each vector the one whose product with it is 1."""
    return vectors / (np.sum(vectors * vectors, axis=1, keepdims=True) + TINY)
