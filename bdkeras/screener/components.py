"""The linear algebra of the projection: standardising, principal components, and scatter within groups."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.utils.extmath import randomized_svd

from bdkeras.screener.config import ProjectionConfig
from bdkeras.vectors import TINY, nearest_others, unit_length


@dataclass(frozen=True)
class Standardizer:
    """Gives each channel of the pooled features a mean of 0 and a variance of 1, and then each vector unit length."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, pooled: np.ndarray, config: ProjectionConfig) -> Self:
        """Return the standardizer of these images."""
        variance = pooled.var(axis=0)
        floor = config.variance_floor * variance.mean(axis=-1, keepdims=True) + TINY
        return cls(pooled.mean(axis=0), 1 / np.sqrt(variance + floor))

    def __call__(self, pooled: np.ndarray) -> np.ndarray:
        """Take (N, vectors, e) to the standardised vectors side by side, (N, vectors × e)."""
        return unit_length((pooled - self.mean) * self.scale).reshape(len(pooled), self.mean.size)


def principal_axes(joined: np.ndarray, weights: np.ndarray, count: int, config: ProjectionConfig) -> np.ndarray:
    """Return the matrix that weighs each of some joined vectors, and keeps up to `count` principal components."""
    channel_weights = np.repeat(weights, joined.shape[1] // len(weights)).astype(np.float32)
    weighted = joined * channel_weights
    weighted -= weighted.mean(axis=0)
    count = min(count, len(joined) - 1, joined.shape[1])
    _, _, axes = randomized_svd(weighted, count, n_oversamples=config.spare_dimensions, n_iter=1, random_state=0)
    return channel_weights[:, None] * axes.T


def scatter(differences: np.ndarray) -> np.ndarray:
    """Return the second moments of some differences, (D, D), scaled to a mean variance of 1, or zeros if all are 0."""
    moments = differences.T @ differences
    return moments * (len(moments) / (np.trace(moments) + TINY))


def neighbor_scatter(vectors: np.ndarray, config: ProjectionConfig) -> np.ndarray:
    """Return the scatter of the differences between each unit vector and its nearest others, mostly of its class."""
    neighbors, _ = nearest_others(vectors, config.neighbors)
    return np.mean([scatter(vectors - vectors[column]) for column in neighbors.T], axis=0)
