"""Sums, means, clusters and weights of feature vectors, class by class."""

import numpy as np

from bdkeras.novelty.neighbors import unit_length

# A class is thinned out once it has this many times the median number of images for each label.
CROWDING = 2.0
# A head starts with a logit of half this at its class's mean, and of minus half this at the average image.
STARTING_SPAN = 8.0
CLUSTERING_ROUNDS = 8


def sums_by(numbers: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return an array whose row i is the sum of the vectors numbered i."""
    sums = np.zeros((numbers.max() + 1, vectors.shape[1]), vectors.dtype)
    np.add.at(sums, numbers, vectors)
    return sums


def clusters(places: np.ndarray, count: int) -> np.ndarray:
    """Return each unit vector's cluster by spherical k-means, which starts from the first vectors."""
    centers = places[:count]
    for _ in range(CLUSTERING_ROUNDS):
        closest = (places @ centers.T).argmax(axis=1)
        centers = unit_length(sums_by(closest, places))
    return closest


def balancing_weights(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return image weights, summing to 1, that thin out a class with unusually many pool images for each label.

    Otherwise a class that fills the pool would be the average image itself, and look like nothing in particular.
    """
    counts = np.bincount(labels)
    means = sums_by(labels, features[: len(labels)]) / counts[:, None]
    middle = means.mean(axis=0)
    closest = ((features - middle) @ unit_length(means - middle).T).argmax(axis=1)
    per_label = np.maximum(np.bincount(closest, minlength=len(counts)), 1) / counts
    typical = np.quantile(per_label, 0.5, method="lower")
    weights = np.minimum(1, CROWDING * typical / per_label)[closest]
    return (weights / weights.sum()).astype(np.float32)


def starting_heads(features: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the kernel, (K, e), and the bias of heads that point at each class's mean of centred features."""
    means = targets.T @ features / targets.sum(axis=0)[:, None]
    squared = np.sum(means * means, axis=1, keepdims=True)
    # A class that has most of the labels lies near their mean, and its direction must not be blown up.
    kernel = STARTING_SPAN * means / (np.maximum(squared, np.median(squared)) + 1e-6)
    return kernel, np.full(len(means), -STARTING_SPAN / 2, np.float32)
