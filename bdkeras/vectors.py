"""Small operations on feature vectors, in NumPy.

scikit-learn is slow to import, and `calibrate` and training from scratch come here without needing it.
"""

import warnings

import numpy as np
from scipy import sparse

# Work on a large set goes in blocks of this many rows, to bound its memory.
ROWS_AT_ONCE = 1024
TINY = 1e-9


def unit_length(vectors: np.ndarray) -> np.ndarray:
    """Return the vectors scaled to length 1 along the last axis."""
    return vectors / np.sqrt(np.sum(vectors * vectors, axis=-1, keepdims=True) + 1e-12)


def sums_by(numbers: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return an array whose row i is the sum of the vectors numbered i."""
    ones, count = np.ones(len(numbers), vectors.dtype), len(numbers)
    return sparse.csr_array((ones, (numbers, np.arange(count))), shape=(numbers.max() + 1, count)) @ vectors


def nearest_others(vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and cosines, each (N, count), of every unit vector's nearest others, nearest first."""
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=min(count, len(vectors) - 1), algorithm="brute").fit(vectors)
    distances, indices = search.kneighbors()
    return indices, 1 - distances**2 / 2


def clusters(vectors: np.ndarray, count: int) -> np.ndarray:
    """Return each vector's cluster by k-means, numbered from 0 with no gap. It starts from the first vectors."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Equal vectors give fewer clusters.
        closest = KMeans(count, init=vectors[:count], n_init=1).fit_predict(vectors)
    return np.unique(closest, return_inverse=True)[1]


def whitening(covariance: np.ndarray) -> np.ndarray:
    """Return the matrix that whitens vectors of this covariance.

    The mean variance is first added in every direction, as few images estimate the small ones badly.
    """
    variances, axes = np.linalg.eigh(covariance)
    variances = np.maximum(variances, 0) + TINY
    return (axes / np.sqrt(variances + variances.mean())).astype(np.float32)
