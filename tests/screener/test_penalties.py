from types import SimpleNamespace

import numpy as np
from sklearn.kernel_ridge import KernelRidge

from bdkeras.data.training_set import TrainingSet
from bdkeras.screener.config import KernelScoreConfig, MarginConfig
from bdkeras.screener.penalties import fit_kernel_score, margin_layer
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


def test_the_margin_compares_the_nearest_example_with_the_nearest_trusted_label_and_fades_in_a_novel_pool():
    labels, new = np.arange(12) % 3, draw(np.arange(20) % 5, seed=2)
    positions = draw(np.concatenate([labels, [3, 4], np.arange(10) % 3]))
    data = TrainingSet(positions, labels, np.full(12, "given"), novel_count=2)
    cosines = unit_length(new[:, :-1]) @ unit_length(positions[:, :-1]).T
    margins = cosines[:, 12:14].max(axis=1) - cosines[:, 1:12].max(axis=1)
    for novel_in_pool, slope in ((0, 60), (6, 15)):
        pseudo_labels = SimpleNamespace(chance_known=np.arange(12) >= 2 + novel_in_pool)
        survey = SimpleNamespace(trusted=np.arange(12) > 0, pseudo_labels=pseudo_labels)
        layer = margin_layer(MarginConfig(), positions, data, survey)
        np.testing.assert_allclose(layer(new, np.ones(20, "f")), 1 + slope * margins, atol=1e-3)
