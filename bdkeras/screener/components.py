"""From pooled features to principal components: the linear algebra that needs no classes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.utils.extmath import randomized_svd

from bdkeras.screener.config import DistanceConfig
from bdkeras.vectors import TINY, nearest_others, unit_length, whitening


@dataclass(frozen=True)
class Components:
    """Some images in the principal components of their pooled features.

    Attributes:
        mean, scale: Each pooled feature is made unit length, loses its `mean`, (vectors, e), and is multiplied by its
            `scale`, (vectors, 1). The features are then joined side by side.
        axes: (vectors × e, D), orthonormal.
        coordinates: (N, D), the images along those.
        left_out: (N), the squared length of what the axes leave out. That is where a strange image differs most.
    """

    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray
    coordinates: np.ndarray
    left_out: np.ndarray

    @classmethod
    def of(cls, config: DistanceConfig, pooled: np.ndarray, labels: np.ndarray, layer_weights: np.ndarray) -> Self:
        """Return those of some images, (N, vectors, e), of which the first have `labels`.

        The scale is the labelled images', with every class counting the same, so that no mix of the pool changes it.
        The mean is that of all the images. Were it the labels', its error would become an axis that tells them apart.
        """
        joined, weights = unit_length(pooled), 1 / np.bincount(labels)[labels]
        labeled = joined[: len(labels)]
        deviations = labeled - np.average(labeled, axis=0, weights=weights).astype(np.float32)
        variance = np.average(np.sum(deviations**2, axis=-1, keepdims=True), axis=0, weights=weights)
        scale = (unit_length(layer_weights)[:, None] / np.sqrt(variance + TINY)).astype(np.float32)
        joined -= (mean := joined.mean(axis=0))
        joined *= scale
        joined = joined.reshape(len(joined), -1)

        # The heads read a direction in these components as one token, so there can be no more than a token's channels.
        count = min(config.dimensions, pooled.shape[-1], len(joined))
        axes = randomized_svd(joined, count, n_iter=1, random_state=0)[2].T
        coordinates = joined @ axes
        left_out = np.einsum("ij,ij->i", joined, joined) - np.sum(coordinates**2, axis=1)
        return cls(mean, scale, axes, coordinates, np.maximum(left_out, 0))


def whitened_among_neighbors(vectors: np.ndarray, count: int) -> np.ndarray:
    """Return some unit vectors with the directions shrunk in which each differs from its `count` nearest others.

    Those are mostly of its class, so this needs no labels.
    """
    neighbors, _ = nearest_others(vectors, count)
    differences = (vectors - vectors[column] for column in neighbors.T)
    return unit_length(vectors @ whitening(np.sum([each.T @ each for each in differences], axis=0)))
