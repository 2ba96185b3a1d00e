import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from bdkeras.config.resolving import resolve
from bdkeras.devices.choosing import choose_devices
from bdkeras.screener.components import Standardizer
from bdkeras.screener.fitting import fit_screener
from bdkeras.screener.heads import HeadTrainer
from bdkeras.vectors import unit_length
from made_up_features import CONFIG, task, tokens_of, training_set

LABELS, CLUSTERS = task(2, 2)
DATA = training_set(tokens_of(CLUSTERS), LABELS)


@pytest.fixture(scope="module")
def trainer():
    settings = resolve(None, {"frozen.grid": 1})
    return HeadTrainer.of(settings, DATA, 10, choose_devices(settings.train))


def test_it_classifies_and_flags_with_the_embeddings_that_were_fitted(trainer):
    screener = fit_screener(CONFIG, DATA, trainer)
    outputs = screener.predict(tokens_of(CLUSTERS, seed=2))
    assert roc_auc_score(CLUSTERS >= 2, outputs["novelty"]) > 0.99
    assert (outputs["scores"].argmax(axis=1) == CLUSTERS)[CLUSTERS < 2].all()

    fitted = screener.projection
    embeddings = unit_length(Standardizer(fitted.mean, fitted.scale)(DATA.tokens) @ fitted.matrix - fitted.offset)
    centered_on_the_labels = (embeddings - embeddings[: len(LABELS)].mean(axis=0)) * 32**0.5
    np.testing.assert_allclose(screener.predict(DATA.tokens)["embedding"], centered_on_the_labels, atol=1e-3)


def test_a_fit_neither_changes_an_earlier_one_nor_depends_on_it(trainer):
    first = fit_screener(CONFIG, DATA, trainer)
    expected = first.predict(DATA.tokens)["novelty"]
    other = fit_screener(CONFIG, DATA.part(np.arange(4, 12), np.arange(100)), trainer)
    assert not np.allclose(other.predict(DATA.tokens)["novelty"], expected, atol=0.1)
    for screener in (first, fit_screener(CONFIG, DATA, trainer)):
        np.testing.assert_array_equal(screener.predict(DATA.tokens)["novelty"], expected)


@pytest.mark.parametrize(
    ("labels", "pool", "noise"),
    [([0, 1], [], 1), ([0, 1], [0], 1), ([0, 1, 1], [0, 1, 4] * 20, 1), ([0, 0, 1, 1], [0, 1] * 20, 0)],
)
def test_the_smallest_and_dullest_inputs_give_finite_results(labels, pool, noise, trainer):
    data = training_set(tokens_of(labels + pool, noise=noise), labels, noise=tokens_of([9])[:, 0])
    outputs = fit_screener(CONFIG, data, trainer).predict(data.tokens)
    assert np.isfinite(outputs["novelty"]).all()
    assert outputs["scores"].argmax(axis=1)[: len(labels) + 1].tolist() == (labels + pool)[: len(labels) + 1]
