"""Pool seeding: soft targets for the binary problems, from the pool's structure. docs/novelty.md explains it.

Self-training cannot tell a head that an outlier is a negative unless the head already thinks so. Here the evidence
is that the pool has many images where the labelled ones are absent.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax
from scipy.stats import beta

from bdkeras.novelty.folds import duplicate_groups
from bdkeras.novelty.neighbors import nearest_others, unit_length

NEIGHBORS = 10
GRAPH_DIMENSIONS = 64
SMOOTHING = 0.5
SHRINKAGE = 1.5
GROWTH_ROUNDS = 2
CROWDING = 2.0
SCALE_PRIOR = 2
LABELED_WEIGHT = 0.3
# Seeding a few known images as novel costs less than missing a novel category, so it acts on modest evidence.
SEEDING_CONFIDENCE = 0.8
# Affinities are 0 for the average image and 1 for a typical member of the class; these are on that scale.
MEMBER_AFFINITY = 0.4
EDGE_WIDTH = 0.05
CLASS_TEMPERATURE = 0.1


@dataclass(frozen=True)
class Seeds:
    """`targets` is (N, K) in [0, 1]; a row sums to the chance that the image is of a known class."""

    targets: np.ndarray
    novel_share: float


def seed_pool(features: np.ndarray, labels: np.ndarray, num_classes: int) -> Seeds:
    """`features` has the labelled images first, then the pool; `labels` are those of the first rows."""
    count = len(labels)
    labeled = np.zeros((len(features), num_classes), dtype=np.float32)
    labeled[np.arange(count), labels] = 1
    if count == len(features):
        return Seeds(labeled, 0.0)
    weights = balancing_weights(features, labels)
    contrast = _Contrast(features, weights)
    affinity = contrast.affinities(labeled)
    groups = duplicate_groups(features[:count])
    affinity, held_out = _on_one_scale(affinity, *contrast.held_out_affinities(labels, groups, affinity[:count]))
    pool = (affinity[count:].max(axis=1), weights[count:])
    acted_on = estimate_novel_share(*pool, held_out, SEEDING_CONFIDENCE)
    # A claim to the user needs more evidence, and more labels can give it.
    claimed = estimate_novel_share(*pool, held_out, max(0.95, 1 - 0.5 / max(len(held_out), 1)))

    # Four labels give a noisy class mean, so the pool images that plainly belong join in.
    edge = float(np.median(held_out)) if len(held_out) else MEMBER_AFFINITY
    for _ in range(GROWTH_ROUNDS):
        members = (affinity == affinity.max(axis=1, keepdims=True)) * expit((affinity - edge) / EDGE_WIDTH)
        members[:count] = 0
        weight = np.maximum(1, LABELED_WEIGHT / (1 - LABELED_WEIGHT) * members.sum(axis=0) / labeled.sum(axis=0))
        affinity, edge = contrast.affinities(members + weight * labeled), MEMBER_AFFINITY

    best = affinity.max(axis=1)

    def boundary(share: float) -> float:
        return np.quantile(best[count:], share, weights=weights[count:], method="inverted_cdf") if share else -np.inf

    targets = softmax(affinity / CLASS_TEMPERATURE, axis=1) * expit((best - boundary(acted_on)) / EDGE_WIDTH)[:, None]
    targets[:count] = labeled[:count]
    return Seeds(targets.astype(np.float32), float(np.mean(best[count:] < boundary(claimed))))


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


def balancing_weights(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Weights, summing to 1, that thin out a class with far more pool images for each label than is typical.

    Otherwise a class that fills the pool would be the average image itself, and look like nothing in particular.
    """
    counts = np.bincount(labels)
    means = _sums_by(labels, features[: len(labels)]) / counts[:, None]
    middle = means.mean(axis=0)
    closest = ((features - middle) @ unit_length(means - middle).T).argmax(axis=1)
    per_label = np.maximum(np.bincount(closest, minlength=len(counts)), 1) / counts
    weights = np.minimum(1, CROWDING * np.quantile(per_label, 0.5, method="lower") / per_label)[closest]
    return (weights / weights.sum()).astype(np.float32)


def estimate_novel_share(pool: np.ndarray, weights: np.ndarray, known: np.ndarray, confidence: float) -> float:
    """How much more of the pool scores low than of known images; 0 unless chance cannot explain it."""
    count = len(known)
    ranks = np.arange(1, count // 3 + 1)
    if not len(ranks):
        return 0.0
    order = np.argsort(pool)
    cumulative = np.concatenate([[0], np.cumsum(weights[order], dtype=float)])
    pool_below = cumulative[np.searchsorted(pool[order], np.sort(known)[ranks - 1])] / cumulative[-1]

    def excess(known_below: np.ndarray) -> np.ndarray:
        return (pool_below - known_below) / (1 - known_below)

    # The share of all known images below the r-th lowest of n is Beta(r, n + 1 − r).
    surely = excess(beta.ppf(confidence, ranks, count + 1 - ranks))
    return float(excess(ranks / (count + 1))[surely.argmax()]) if surely.max() > 0 else 0.0


class _Contrast:
    """For each class, the linear discriminant between its members and all images, smoothed over neighbours."""

    def __init__(self, features: np.ndarray, weights: np.ndarray) -> None:
        self.centered = features - weights @ features
        variances, axes = np.linalg.eigh((self.centered.T * weights) @ self.centered)
        variances = np.maximum(variances, 0) + 1e-9
        self.precision = (axes / (variances + SHRINKAGE * variances.mean())) @ axes.T
        averaging = _neighbor_averaging(unit_length(self.centered @ axes[:, -GRAPH_DIMENSIONS:]))
        self.smoothed = self.centered
        for _ in range(6):
            self.smoothed = SMOOTHING * (averaging @ self.smoothed) + (1 - SMOOTHING) * self.centered

    def _directions(self, means: np.ndarray) -> np.ndarray:
        directions = means @ self.precision
        return directions / (np.sum(directions * means, axis=1, keepdims=True) + 1e-9)

    def affinities(self, members: np.ndarray) -> np.ndarray:
        means = members.T @ self.centered / members.sum(axis=0)[:, None]
        return self.smoothed @ self._directions(means).T

    def held_out_affinities(
        self, labels: np.ndarray, groups: np.ndarray, affinity: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each group of near-duplicates' best affinity had it been in the pool, and its label.

        A group that is a whole class is left out.
        """
        _, rows, pair_of = np.unique(np.stack([groups, labels]), axis=1, return_index=True, return_inverse=True)
        own, labeled = labels[rows], self.centered[: len(labels)]
        rest = np.bincount(labels)[own] - np.bincount(pair_of)
        sums = _sums_by(labels, labeled)[own] - _sums_by(pair_of, labeled)
        directions = self._directions(sums / np.maximum(rest, 1)[:, None])
        affinity = affinity[rows]
        affinity[np.arange(len(rows)), own] = np.sum(self.smoothed[rows] * directions, axis=1)
        return affinity.max(axis=1)[rest > 0], own[rest > 0]


def _sums_by(numbers: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    sums = np.zeros((numbers.max() + 1, vectors.shape[1]), vectors.dtype)
    np.add.at(sums, numbers, vectors)
    return sums


def _neighbor_averaging(vectors: np.ndarray) -> sparse.csr_array:
    """The matrix that replaces each image by a weighted mean of its neighbours."""
    size = len(vectors)
    # In a small set, ten neighbours would reach into other classes.
    count = max(1, min(NEIGHBORS, size // 50))
    indices, similarities = nearest_others(vectors, count)
    behind = similarities[:, :1] - similarities
    weights = np.exp(-2 * behind / (behind[:, -1:] + 1e-6))
    graph = sparse.csr_array((weights.ravel(), indices.ravel(), np.arange(size + 1) * count), (size, size))
    graph = graph + graph.T
    return sparse.csr_array(graph / graph.sum(axis=1)[:, None], dtype=np.float32)
