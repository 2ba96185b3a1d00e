"""Grouping flagged images by similarity. In NumPy, because scikit-learn would double the app's size."""

from collections.abc import Iterator

import numpy as np

MOST_GROUPS = 12
SMALLEST_GROUP = 3
# Two groups can be given one name, but a mixed group has to be sorted by hand. So near ties go to the finer split.
NEAR_THE_BEST = 0.8
# An image counts as its own first neighbour. Among few images there are fewer, as they would reach into other groups.
NEIGHBORS, IMAGES_A_NEIGHBOR = 6, 15


def group_by_similarity(embeddings: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Cluster embeddings (N, D) by Ward's method, and return the indices in each group and those in none.

    The largest group comes first, and within a group the most typical image.
    """
    vectors = _unit_length(embeddings.astype(np.float64) - embeddings.mean(axis=0))
    # Neighbours mostly share their object and differ in the rest, so their mean keeps the object.
    nearest = np.argsort(-vectors @ vectors.T, axis=1)[:, : min(NEIGHBORS, 1 + len(vectors) // IMAGES_A_NEIGHBOR)]
    vectors = _unit_length(vectors[nearest].mean(axis=1))
    squared_distances = (2 - 2 * vectors @ vectors.T).clip(0)
    labels = _best_clustering(squared_distances)
    clusters = [_typical_first(np.flatnonzero(labels == label), squared_distances) for label in np.unique(labels)]
    clusters.sort(key=len, reverse=True)
    groups = [cluster for cluster in clusters if len(cluster) >= SMALLEST_GROUP]
    rest = [index for cluster in clusters if len(cluster) < SMALLEST_GROUP for index in cluster]
    return groups, np.array(rest, int)


def _unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)


def _best_clustering(squared_distances: np.ndarray) -> np.ndarray:
    """Return each image's cluster in the finest clustering that scores near the best, or one cluster if none helps."""
    count = len(squared_distances)
    most = min(MOST_GROUPS, count // SMALLEST_GROUP, round(count**0.5))
    clusterings = [labels for labels in _ward_merges(squared_distances) if 2 <= len(np.unique(labels)) <= most]
    scores = [_silhouette(squared_distances, labels) for labels in clusterings]
    for labels, score in zip(clusterings, scores, strict=True):
        if score >= NEAR_THE_BEST * max(scores) > 0:
            return labels
    return np.zeros(count, int)


def _typical_first(members: np.ndarray, squared_distances: np.ndarray) -> np.ndarray:
    distance_to_others = squared_distances[np.ix_(members, members)].sum(axis=1)
    return members[np.argsort(distance_to_others, kind="stable")]


def _ward_merges(squared_distances: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each image's cluster after every merge of Ward's method, by the Lance-Williams update."""
    count = len(squared_distances)
    labels = np.arange(count)
    sizes = np.ones(count)
    cost = squared_distances.copy()
    np.fill_diagonal(cost, np.inf)
    for _ in range(count - 1):
        a, b = np.unravel_index(cost.argmin(), cost.shape)  # Cluster b joins cluster a.
        merged = (sizes[a] + sizes) * cost[a] + (sizes[b] + sizes) * cost[b] - sizes * cost[a, b]
        cost[a] = cost[:, a] = merged / (sizes[a] + sizes[b] + sizes)
        cost[b] = cost[:, b] = np.inf
        sizes[a] += sizes[b]
        labels = np.where(labels == b, a, labels)
        yield labels


def _silhouette(distances: np.ndarray, labels: np.ndarray) -> float:
    """Return the mean silhouette: how much nearer an image is to its own cluster than to the next, from −1 to 1."""
    is_member = labels[:, None] == np.unique(labels)
    sums = distances @ is_member
    sizes = is_member.sum(axis=0)
    companions = is_member @ sizes - 1
    to_own = sums[is_member] / np.maximum(companions, 1)
    to_next = np.where(is_member, np.inf, sums / sizes).min(axis=1)
    scale = np.maximum(np.maximum(to_own, to_next), 1e-9)
    return float(np.mean((companions > 0) * (to_next - to_own) / scale))
