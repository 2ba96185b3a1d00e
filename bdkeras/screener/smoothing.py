"""Smoothing features over the graph of nearest neighbours."""

import numpy as np
from scipy import sparse

from bdkeras.screener.config import SmoothingConfig
from bdkeras.vectors import nearest_others


def smoothed(config: SmoothingConfig, features: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
    """Return each image's features mixed with those of its neighbours, which are sought among unit `embeddings`."""
    averaging = _neighbor_averaging(config, embeddings)
    result = features
    for _ in range(config.rounds):
        result = config.share * (averaging @ result) + (1 - config.share) * features
    return result


def _neighbor_averaging(config: SmoothingConfig, embeddings: np.ndarray) -> sparse.csr_array:
    """Return the matrix that replaces each image by a weighted mean of its neighbours."""
    size = len(embeddings)
    count = max(1, min(config.neighbors, size // config.images_per_neighbor))
    indices, similarities = nearest_others(embeddings, count)
    gap_to_nearest = similarities[:, :1] - similarities
    weights = np.exp(-config.decay * gap_to_nearest / (gap_to_nearest[:, -1:] + 1e-6))
    graph = sparse.csr_array((weights.ravel(), indices.ravel(), np.arange(size + 1) * count), shape=(size, size))
    graph = graph + graph.T
    return sparse.csr_array(graph / graph.sum(axis=1)[:, None], dtype=np.float32)
