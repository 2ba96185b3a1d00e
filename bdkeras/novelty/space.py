"""The space in which the heads and the seeding work, and the linear algebra that fits it to a task's images."""

import math
from dataclasses import dataclass

import numpy as np

from bdkeras.novelty.neighbors import nearest_others, unit_length

DIMENSIONS = 384
# This share of a summary's mean variance is added to each channel's, so that a dead channel is not blown up.
VARIANCE_FLOOR = 0.01
# Whitening adds this multiple of the mean variance to the variance in every direction.
SHRINKAGE = 1.0
NEIGHBORS_TO_WHITEN_BY = 5
SPARE_AXES = 16
TINY = 1e-9


def grid_side(token_count: int, grid: int) -> int:
    """Return the side of an encoder's grid: that which was asked for, or 1 if the encoder gives only a vector."""
    return min(grid, math.isqrt(token_count - 1))


def summaries_of(tokens: np.ndarray, grid: int) -> np.ndarray:
    """Return two vectors for each block that was read, (N, 2 × blocks, e), with the last block's first.

    That block's are its token for the whole image and the mean of its grid.
    """
    cells = grid_side(tokens.shape[1], grid) ** 2
    grid_mean = tokens[:, 1 : 1 + cells].mean(axis=1, keepdims=True, dtype=np.float32)
    return np.concatenate([tokens[:, :1], grid_mean, tokens[:, 1 + cells :]], axis=1, dtype=np.float32)


@dataclass(frozen=True)
class Standardizer:
    """Gives each channel of the summaries a mean of 0 and a variance of 1, and then each summary unit length."""

    mean: np.ndarray
    scale: np.ndarray

    def __call__(self, summaries: np.ndarray) -> np.ndarray:
        return unit_length((summaries - self.mean) * self.scale)


def fit_standardizer(summaries: np.ndarray) -> Standardizer:
    """Return the standardizer of these images."""
    variance = summaries.var(axis=0)
    floor = VARIANCE_FLOOR * variance.mean(axis=-1, keepdims=True) + TINY
    return Standardizer(summaries.mean(axis=0), 1 / np.sqrt(variance + floor))


@dataclass(frozen=True)
class Space:
    """Takes an image's summaries to one unit vector, its *place*.

    Attributes:
        standardizer: Comes first.
        projection: (2 × blocks × e, D). It weighs the blocks, keeps their principal components and whitens those.
        offset: (D,), the training images' mean after the projection.
    """

    standardizer: Standardizer
    projection: np.ndarray
    offset: np.ndarray

    def __call__(self, summaries: np.ndarray) -> np.ndarray:
        joined = self.standardizer(summaries).reshape(len(summaries), len(self.projection))
        return unit_length(joined @ self.projection - self.offset)


def principal_projection(standardized: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Return the matrix that takes joined summaries to up to `count` principal components of the weighted ones."""
    channel_weights = np.repeat(weights, standardized.shape[2]).astype(np.float32)
    vectors = standardized.reshape(len(standardized), -1) * channel_weights
    vectors -= vectors.mean(axis=0)
    # A randomised subspace iteration, as a whole decomposition takes many times as long.
    size = min(count + SPARE_AXES, *vectors.shape)
    basis = _orthonormal(vectors.T @ np.random.default_rng(0).standard_normal((len(vectors), size), np.float32))
    basis = _orthonormal(vectors.T @ (vectors @ basis))
    reduced = vectors @ basis
    _, axes = np.linalg.eigh(reduced.T @ reduced)
    return channel_weights[:, None] * (basis @ axes[:, ::-1][:, :count])


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    """Return a basis of what the columns span. It has at least one column, if only of zeros."""
    columns = columns.astype(float)
    lengths, axes = np.linalg.eigh(columns.T @ columns)
    spanned = lengths >= lengths[-1] * 1e-11
    return (columns @ (axes[:, spanned] / np.sqrt(lengths[spanned] + TINY**2))).astype(np.float32)


def scatter(differences: np.ndarray) -> np.ndarray:
    """Return the second moments of some differences, (D, D), scaled to a mean variance of 1, or zeros if all are 0."""
    moments = differences.T @ differences
    return moments * (len(moments) / (np.trace(moments) + TINY))


def neighbor_scatter(vectors: np.ndarray) -> np.ndarray:
    """Return the scatter of the differences between each image and its nearest others, mostly of its own class."""
    neighbors, _ = nearest_others(unit_length(vectors), min(NEIGHBORS_TO_WHITEN_BY, len(vectors) - 1))
    return np.mean([scatter(vectors - vectors[column]) for column in neighbors.T], axis=0)


def whitening(moments: np.ndarray) -> np.ndarray:
    """Return the matrix that shrinks the directions in which a `scatter` is large, as those tell no classes apart."""
    variances, axes = np.linalg.eigh(moments)
    variances = np.maximum(variances, 0) + TINY
    return (axes / np.sqrt(variances / variances.mean() + SHRINKAGE)).astype(np.float32)
