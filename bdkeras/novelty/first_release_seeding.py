"""Pool seeding as version 0.1.0 did it, which `frozen.features=first-release` repeats. Today's is in seeding.py.

An image's *affinity* to a class is its linear discriminant score: 0 for the average image, and 1 for a typical member.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax
from scipy.stats import beta

from bdkeras.novelty.classes import balancing_weights, sums_by
from bdkeras.novelty.folds import duplicate_groups
from bdkeras.novelty.neighbors import GRAPH_DIMENSIONS, smoothed, unit_length

# This multiple of the mean variance is added to the variance in every direction.
SHRINKAGE = 1.5
GROWTH_ROUNDS = 2
# A class's scale is estimated as if it had this many more images, of average affinity.
SCALE_PRIOR = 2
# The labelled images keep at least this share of the weight in their class's mean.
LABELED_WEIGHT = 0.3
# Seeding a few known images as novel costs less than missing a novel category, so it acts on modest evidence.
SEEDING_CONFIDENCE = 0.8
# These three are on the scale of affinities.
MEMBER_AFFINITY = 0.4
EDGE_WIDTH = 0.05
CLASS_TEMPERATURE = 0.1


@dataclass(frozen=True)
class Seeds:
    """Soft targets for the images, and the estimated share of novel ones in the pool.

    `targets` is (N, K) in [0, 1]. A row sums to the chance that the image is of a known class.
    """

    targets: np.ndarray
    novel_share: float


def seed_pool(features: np.ndarray, labels: np.ndarray, num_classes: int) -> Seeds:
    """Return soft targets for every image: its label, its likely class, or all zeros if it seems novel.

    `features` has unit vectors, the labelled images' first and then the pool's. `labels` are those of the first rows.
    """
    count = len(labels)
    one_hot = np.zeros((len(features), num_classes), dtype=np.float32)
    one_hot[np.arange(count), labels] = 1
    if count == len(features):
        return Seeds(one_hot, 0.0)

    # 1. Score every image against each class.
    weights = balancing_weights(features, labels)
    discriminants = _Discriminants(features, weights)
    affinity = discriminants.affinities(one_hot)

    # 2. Estimate the novel share, by comparing the pool's scores with those of held-out labelled images.
    groups = duplicate_groups(features[:count])
    held_out, held_out_labels = discriminants.held_out_affinities(labels, groups, affinity[:count])
    affinity, held_out = _on_one_scale(affinity, held_out, held_out_labels)
    pool_affinity = affinity[count:].max(axis=1)
    pool_weights = weights[count:]
    share_to_seed = estimate_novel_share(pool_affinity, pool_weights, held_out, SEEDING_CONFIDENCE)
    # A claim to the user needs more evidence, and more labels can give it.
    reporting_confidence = max(0.95, 1 - 0.5 / max(len(held_out), 1))
    share_to_report = estimate_novel_share(pool_affinity, pool_weights, held_out, reporting_confidence)

    # 3. A few labels give a noisy class mean, so the pool images that plainly belong join in.
    joining_affinity = float(np.median(held_out)) if len(held_out) else MEMBER_AFFINITY
    for _ in range(GROWTH_ROUNDS):
        affinity = discriminants.affinities(_grown_classes(affinity, joining_affinity, one_hot, count))
        joining_affinity = MEMBER_AFFINITY

    # 4. The novel share of the pool that scores lowest becomes negatives for every class.
    best = affinity.max(axis=1)

    def cutoff(share: float) -> float:
        return np.quantile(best[count:], share, weights=pool_weights, method="inverted_cdf") if share else -np.inf

    chance_known = expit((best - cutoff(share_to_seed)) / EDGE_WIDTH)
    targets = softmax(affinity / CLASS_TEMPERATURE, axis=1) * chance_known[:, None]
    targets[:count] = one_hot[:count]
    novel_share = float(np.mean(best[count:] < cutoff(share_to_report)))
    return Seeds(targets.astype(np.float32), novel_share)


def _grown_classes(
    affinity: np.ndarray, joining_affinity: float, one_hot: np.ndarray, labeled_count: int
) -> np.ndarray:
    """Return each image's weight in each class's mean, (N, K): the labelled images, and pool images that score high."""
    is_closest = affinity == affinity.max(axis=1, keepdims=True)
    joined = is_closest * expit((affinity - joining_affinity) / EDGE_WIDTH)
    joined[:labeled_count] = 0
    label_weight = np.maximum(1, LABELED_WEIGHT / (1 - LABELED_WEIGHT) * joined.sum(axis=0) / one_hot.sum(axis=0))
    return joined + label_weight * one_hot


def _on_one_scale(affinity: np.ndarray, held_out: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Divide each class's affinities by how high its held-out images score, or a loose class would look novel.

    A held-out image takes no part in its own divisor.
    """
    if not len(held_out) or held_out.mean() <= 0:
        return affinity, held_out
    relative = np.maximum(held_out, 0) / held_out.mean()
    sums = np.bincount(labels, relative, affinity.shape[1]) + SCALE_PRIOR
    counts = np.bincount(labels, minlength=affinity.shape[1]) + SCALE_PRIOR
    return affinity * counts / sums, held_out * (counts[labels] - 1) / (sums[labels] - relative)


def estimate_novel_share(pool: np.ndarray, weights: np.ndarray, known: np.ndarray, confidence: float) -> float:
    """Return the pool's excess of low affinities over known images, or 0 if chance could explain it.

    Args:
        pool: Each pool image's highest affinity.
        weights: The pool images' weights.
        known: The highest affinities of held-out labelled images.
        confidence: How sure it must be that there is an excess.
    """
    count = len(known)
    ranks = np.arange(1, count // 3 + 1)
    if not len(ranks):
        return 0.0
    order = np.argsort(pool)
    cumulative = np.concatenate([[0], np.cumsum(weights[order], dtype=float)])
    lowest_known = np.sort(known)[ranks - 1]
    pool_below = cumulative[np.searchsorted(pool[order], lowest_known)] / cumulative[-1]

    def excess(known_below: np.ndarray) -> np.ndarray:
        return (pool_below - known_below) / (1 - known_below)

    # The share of all known images below the r-th lowest of n is Beta(r, n + 1 − r).
    lower_bounds = excess(beta.ppf(confidence, ranks, count + 1 - ranks))
    estimates = excess(ranks / (count + 1))
    return float(estimates[lower_bounds.argmax()]) if lower_bounds.max() > 0 else 0.0


class _Discriminants:
    """For each class, the linear discriminant between its members and all images, smoothed over neighbours."""

    def __init__(self, features: np.ndarray, weights: np.ndarray) -> None:
        self.centered = features - weights @ features
        covariance = (self.centered.T * weights) @ self.centered
        variances, axes = np.linalg.eigh(covariance)
        variances = np.maximum(variances, 0) + 1e-9
        self.precision = (axes / (variances + SHRINKAGE * variances.mean())) @ axes.T
        self.smoothed = smoothed(self.centered, unit_length(self.centered @ axes[:, -GRAPH_DIMENSIONS:]))

    def _directions(self, means: np.ndarray) -> np.ndarray:
        directions = means @ self.precision
        return directions / (np.sum(directions * means, axis=1, keepdims=True) + 1e-9)

    def affinities(self, members: np.ndarray) -> np.ndarray:
        """Return every image's affinity to each class, (N, K), given each image's weight in each class's mean."""
        means = members.T @ self.centered / members.sum(axis=0)[:, None]
        return self.smoothed @ self._directions(means).T

    def held_out_affinities(
        self, labels: np.ndarray, groups: np.ndarray, affinity: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the best affinity that each group of near-duplicates would have had in the pool, and its label.

        A group that is a whole class is left out.
        """
        # A group with several labels counts as one group for each. Its first image stands for it.
        pairs = np.stack([groups, labels])
        _, first_rows, pair_of_image = np.unique(pairs, axis=1, return_index=True, return_inverse=True)
        own_class = labels[first_rows]
        labeled = self.centered[: len(labels)]
        count_of_others = np.bincount(labels)[own_class] - np.bincount(pair_of_image)
        sum_of_others = sums_by(labels, labeled)[own_class] - sums_by(pair_of_image, labeled)
        directions = self._directions(sum_of_others / np.maximum(count_of_others, 1)[:, None])
        affinity = affinity[first_rows]
        affinity[np.arange(len(first_rows)), own_class] = np.sum(self.smoothed[first_rows] * directions, axis=1)
        has_others = count_of_others > 0
        return affinity.max(axis=1)[has_others], own_class[has_others]
