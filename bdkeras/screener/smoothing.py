"""Smoothing features over the graph of nearest neighbours."""

import math

import numpy as np
from scipy import sparse

from bdkeras.screener.config import SmoothingConfig
from bdkeras.vectors import nearest_others


class Smoother:
    """Mixes each image's features with those of its neighbours, which are sought among unit `embeddings`."""

    def __init__(self, config: SmoothingConfig, embeddings: np.ndarray) -> None:
        size = len(embeddings)
        count = max(1, min(config.neighbors, size // config.images_per_neighbor))
        indices, _ = nearest_others(embeddings, count)
        graph = sparse.csr_array(
            (np.ones(indices.size), indices.ravel(), np.arange(size + 1) * count), shape=(size, size)
        )
        graph = graph + graph.T
        self._averaging = sparse.csr_array(graph / graph.sum(axis=1)[:, None], dtype=np.float32)
        self._share = config.share

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return the smoothed features, (N, ...)."""
        result = features
        # Each round reaches one step further, and the last changes a few percent.
        for _ in range(math.ceil(3 / (1 - self._share))):
            result = self._share * (self._averaging @ result) + (1 - self._share) * features
        return result
