"""Grouping flagged images by similarity. In NumPy, because scikit-learn would double the app's size."""

from collections.abc import Iterator

import numpy as np

MOST_GROUPS = 12
SMALLEST_GROUP = 3
# Two groups can be given one name, but a mixed group has to be sorted by hand. So near ties go to the finer split.
NEAR_THE_BEST = 0.8


def group_by_similarity(embeddings: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Indices of the groups, largest first and each with its most typical image first; then those of the rest."""
    vectors = embeddings.astype(np.float64)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12
    squared = (2 - 2 * vectors @ vectors.T).clip(0)
    most = min(MOST_GROUPS, len(vectors) // SMALLEST_GROUP)
    splits = [labels for labels in _ward_splits(squared) if 2 <= len(np.unique(labels)) <= most]
    scores = [_silhouette(squared, labels) for labels in splits]
    good = [labels for labels, score in zip(splits, scores, strict=True) if score >= NEAR_THE_BEST * max(scores) > 0]
    labels = good[0] if good else np.zeros(len(vectors), int)
    members = sorted((np.flatnonzero(labels == label) for label in np.unique(labels)), key=len, reverse=True)
    ordered = [group[np.argsort(squared[np.ix_(group, group)].sum(axis=1), kind="stable")] for group in members]
    rest = [index for group in ordered if len(group) < SMALLEST_GROUP for index in group]
    return [group for group in ordered if len(group) >= SMALLEST_GROUP], np.array(rest, int)


def _ward_splits(squared: np.ndarray) -> Iterator[np.ndarray]:
    """Each image's group after every merge of Ward's method, by the Lance-Williams update."""
    cost, sizes, labels = squared.copy(), np.ones(len(squared)), np.arange(len(squared))
    np.fill_diagonal(cost, np.inf)
    for _ in range(len(squared) - 1):
        a, b = np.unravel_index(cost.argmin(), cost.shape)
        merged = (sizes[a] + sizes) * cost[a] + (sizes[b] + sizes) * cost[b] - sizes * cost[a, b]
        cost[a] = cost[:, a] = merged / (sizes[a] + sizes[b] + sizes)
        cost[b] = cost[:, b] = np.inf
        sizes[a] += sizes[b]
        yield (labels := np.where(labels == b, a, labels))


def _silhouette(distances: np.ndarray, labels: np.ndarray) -> float:
    member = labels[:, None] == np.unique(labels)
    sums, sizes = distances @ member, member.sum(axis=0)
    others = member @ sizes - 1
    within, nearest = sums[member] / np.maximum(others, 1), np.where(member, np.inf, sums / sizes).min(axis=1)
    return float(np.mean((others > 0) * (nearest - within) / np.maximum(np.maximum(within, nearest), 1e-9)))
