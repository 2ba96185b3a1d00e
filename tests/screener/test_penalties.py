import numpy as np
from sklearn.kernel_ridge import KernelRidge

from bdkeras.screener.config import DistanceGuardConfig, KernelScoreConfig
from bdkeras.screener.penalties import fit_distance_guard, fit_kernel_score
from bdkeras.vectors import unit_length

CENTERS = np.random.default_rng(0).normal(size=(6, 48))


def draw(clusters, seed=1):
    return unit_length(CENTERS[clusters] + np.random.default_rng(seed).normal(0, 0.7, (len(clusters), 48))).astype("f")


def guard_of(known, labeled_count, noise):
    layer = fit_distance_guard(DistanceGuardConfig(), known, labeled_count, noise)
    return lambda features: np.asarray(layer(3 * features[:, None], np.ones(len(features), "f"))) - 1


def test_the_guard_spares_the_known_and_catches_the_foreign_and_noise():
    penalty = guard_of(draw([0, 1, 2] * 30), 9, draw([5] * 4))
    known, foreign, noise = draw([0, 1, 2] * 100, seed=2), draw([3, 4] * 20), draw([5] * 20, seed=2)
    assert np.mean(penalty(known) > 0.5) < 0.08
    assert np.median(penalty(foreign)) > 3 and np.median(penalty(noise)) > np.max(penalty(foreign))
    np.testing.assert_allclose(guard_of(draw([0, 1, 2] * 30), 9, None)(known), penalty(known), atol=1e-4)


def test_a_class_that_really_is_noise_is_not_penalised_as_such():
    assert np.median(guard_of(draw([0, 5] * 50), 40, draw([5] * 4, seed=3))(draw([5] * 50, seed=2))) == 0


def test_the_kernel_score_is_a_kernel_ridge_regression_of_being_known():
    clusters, new = np.arange(200) % 5, draw(np.arange(50) % 5, seed=2)
    embeddings, targets = draw(clusters), np.eye(5)[clusters, :3]
    layer = fit_kernel_score(KernelScoreConfig(jitter=0), embeddings, targets)
    expected = KernelRidge(alpha=0.3, kernel="rbf", gamma=1.5).fit(embeddings, clusters < 3).predict(new)
    np.testing.assert_allclose(layer(new, np.ones(50, "f")), 1 + 5 * (1 - expected), atol=1e-3)
