import numpy as np
from sklearn.kernel_ridge import KernelRidge

from bdkeras.screener.config import KernelScoreConfig
from bdkeras.screener.penalties import fit_kernel_score
from bdkeras.vectors import unit_length

CENTERS = np.random.default_rng(0).normal(size=(6, 48))


def draw(clusters, seed=1):
    return (CENTERS[clusters] + np.random.default_rng(seed).normal(0, 0.7, (len(clusters), 48))).astype("f")


def test_the_kernel_score_is_a_kernel_ridge_regression_of_being_novel():
    clusters, new = np.arange(200) % 5, draw(np.arange(50) % 5, seed=2)
    positions, config = draw(clusters), KernelScoreConfig(penalty=5)
    layer = fit_kernel_score(config, positions, np.eye(5)[clusters, :3])
    regression = KernelRidge(alpha=0.3, kernel="rbf", gamma=1.5).fit(unit_length(positions[:, :-1]), clusters >= 3)
    expected = 1 + 5 * regression.predict(unit_length(new[:, :-1]))
    np.testing.assert_allclose(layer(new, np.ones(50, "f")), expected, atol=0.01)

    nothing_novel = fit_kernel_score(config, positions, np.eye(5)[clusters])
    np.testing.assert_array_equal(nothing_novel(new, np.ones(50, "f")), 1)
