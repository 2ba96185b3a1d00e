"""Nearest neighbours by cosine similarity, in bounded memory."""

import numpy as np
from scipy import sparse

ROWS_AT_ONCE = 1024
# The neighbour graph: its degree, and the principal components in which neighbours are sought.
NEIGHBORS = 10
GRAPH_DIMENSIONS = 64
# In each round of smoothing, this share of a feature comes from its neighbours.
SMOOTHING = 0.5
SMOOTHING_ROUNDS = 6


def unit_length(vectors: np.ndarray) -> np.ndarray:
    """Return the vectors scaled to length 1 along the last axis."""
    return vectors / np.sqrt(np.sum(vectors * vectors, axis=-1, keepdims=True) + 1e-12)


def whole_image_features(tokens: np.ndarray) -> np.ndarray:
    """Return each image's first token, which describes the whole image, at unit length: (N, T, D) to (N, D)."""
    return unit_length(tokens[:, 0].astype(np.float32))


def nearest_others(vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and similarities, each (N, count), of every unit vector's nearest others, nearest first."""
    indices, similarities = [], []
    for start in range(0, len(vectors), ROWS_AT_ONCE):
        block = vectors[start : start + ROWS_AT_ONCE] @ vectors.T
        np.fill_diagonal(block[:, start:], -np.inf)  # A vector is not its own neighbour.
        nearest = np.argpartition(block, -count, axis=1)[:, -count:]
        order = np.argsort(-np.take_along_axis(block, nearest, axis=1), axis=1)
        nearest = np.take_along_axis(nearest, order, axis=1)
        indices.append(nearest)
        similarities.append(np.take_along_axis(block, nearest, axis=1))
    return np.concatenate(indices), np.concatenate(similarities)


def smoothed(features: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return each image's features mixed with those of its neighbours, which are sought among unit vectors `places`."""
    averaging = _neighbor_averaging(places)
    result = features
    for _ in range(SMOOTHING_ROUNDS):
        result = SMOOTHING * (averaging @ result) + (1 - SMOOTHING) * features
    return result


def _neighbor_averaging(vectors: np.ndarray) -> sparse.csr_array:
    """Return the matrix that replaces each image by a weighted mean of its neighbours."""
    size = len(vectors)
    # In a small set, ten neighbours would reach into other classes.
    count = max(1, min(NEIGHBORS, size // 50))
    indices, similarities = nearest_others(vectors, count)
    gap_to_nearest = similarities[:, :1] - similarities
    weights = np.exp(-2 * gap_to_nearest / (gap_to_nearest[:, -1:] + 1e-6))
    row_starts = np.arange(size + 1) * count
    graph = sparse.csr_array((weights.ravel(), indices.ravel(), row_starts), shape=(size, size))
    graph = graph + graph.T
    return sparse.csr_array(graph / graph.sum(axis=1)[:, None], dtype=np.float32)
