import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from bdkeras.vectors import ROWS_AT_ONCE, nearest_others, unit_length, whitening


@pytest.mark.parametrize("size", [3, ROWS_AT_ONCE + 5])
def test_the_nearest_others_are_scikit_learn_s(size):
    vectors = unit_length(np.random.default_rng(0).normal(size=(size, 8)))
    distances, expected = NearestNeighbors(n_neighbors=min(4, size - 1)).fit(vectors).kneighbors()
    indices, cosines = nearest_others(vectors, 4)
    np.testing.assert_array_equal(indices, expected)
    np.testing.assert_allclose(cosines, 1 - distances**2 / 2, atol=1e-6)


def test_vectors_of_zeros_are_each_other_s_duplicates():
    indices, cosines = nearest_others(np.array([[0, 0], [1, 0], [0, 0]], np.float32), 1)
    assert indices[:, 0].tolist() == [2, 0, 0] and cosines[:, 0].tolist() == [1, 0.5, 1]


@pytest.mark.parametrize("rank", [0, 2, 20])
def test_whitening_takes_a_covariance_of_any_rank(rank):
    vectors = np.random.default_rng(0).normal(size=(rank, 8)).astype(np.float32)
    covariance = vectors.T @ vectors
    matrix, shrunk = whitening(covariance), covariance + (np.trace(covariance) / 8 + 2e-9) * np.eye(8)
    np.testing.assert_allclose(matrix.T @ shrunk @ matrix, np.eye(8), atol=1e-5)
