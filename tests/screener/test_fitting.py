from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_info

from bdkeras.calibration.folds import make_folds
from bdkeras.config.resolving import resolve
from bdkeras.devices.choosing import choose_devices
from bdkeras.networks.inference import runner
from bdkeras.screener.components import Components
from bdkeras.screener.distances import FLOOR, Gaussians
from bdkeras.screener.fitting import fit_fold, fit_screener, fold_fitter, trainer_and_survey
from bdkeras.screener.heads import HeadTrainer
from bdkeras.screener.survey import survey_of
from bdkeras.training.trainer import Trainer
from bdkeras.vectors import unit_length
from made_up_features import CONFIG, task, tokens_of, training_set

pytestmark = pytest.mark.usefixtures("unoptimized_graphs")
LABELS, CLUSTERS = task(2, 2)
DATA = training_set(tokens_of(CLUSTERS), LABELS)


@pytest.fixture(scope="module")
def trainer():
    settings = resolve(None, {"frozen.grid": 1})
    return HeadTrainer.of(settings, DATA, 10, choose_devices(settings.train))


def test_it_classifies_and_flags(trainer):
    screener = fit_screener(CONFIG, DATA, trainer)
    outputs = screener.predict(tokens_of(CLUSTERS, seed=2))
    assert roc_auc_score(CLUSTERS >= 2, outputs["novelty"]) > 0.99
    assert (outputs["scores"].argmax(axis=1) == CLUSTERS)[CLUSTERS < 2].all()


def test_images_of_another_kind_pass_the_threshold_that_novel_groups_have_raised(trainer):
    screener = fit_screener(CONFIG, DATA, trainer)
    of_groups, foreign = (screener.predict(tokens_of(each, seed=2))["novelty"] for each in ([2, 3] * 30, range(9, 69)))
    assert screener.survey.pseudo_labels.has_novel and foreign.min() > np.median(of_groups) / 2


def test_a_class_with_one_label_does_not_take_in_what_is_far_from_all(trainer):
    labels = [0] * 8 + [1]
    screener = fit_screener(CONFIG, training_set(tokens_of(labels, noise=0.5), labels), trainer)
    config = CONFIG.model_copy(update={"distance": CONFIG.distance.model_copy(update={"reach": 1e6})})
    unbounded = fit_screener(config, training_set(tokens_of(labels, noise=0.5), labels), trainer)
    known, far = (tokens_of(each, noise=0.5, seed=2) for each in ([0, 1] * 50, range(9, 69)))
    gap, gap_unbounded = (
        np.median(each.predict(far)["novelty"]) - each.predict(known)["novelty"].max() for each in (screener, unbounded)
    )
    assert gap > 1.2 * gap_unbounded > 0


def test_the_layers_give_the_distances_that_were_fitted(trainer):
    data = DATA.part(np.arange(len(LABELS)), np.arange(0))
    new = np.concatenate([tokens_of(CLUSTERS, seed=2), tokens_of(CLUSTERS, noise=1.2, seed=3)])
    with_it, without = (
        fit_screener(CONFIG.model_copy(update={"penalties": on}), data, trainer) for on in (True, False)
    )
    own = CONFIG.distance.model_copy(update={"dimensions": 16})
    images = Components.of(own, data.tokens, LABELS, with_it.survey.projection.layer_weights)
    joined = ((unit_length(new) - images.mean) * images.scale).reshape(len(new), -1)
    coordinates = joined @ images.axes
    left_out = np.sum(joined**2, axis=1) - np.sum(coordinates**2, axis=1)
    everything = replace(
        images,
        coordinates=np.concatenate([images.coordinates, coordinates]),
        left_out=np.concatenate([images.left_out, left_out]),
    )
    gaussians = Gaussians.of_labels(own, everything, LABELS)
    relative, plain = (
        (each[16:] - each[:16].mean()) / (each[:16].std(ddof=1) + FLOOR)
        for each in (gaussians.relative(own).min(axis=1), gaussians.discounted_within_reach().min(axis=1))
    )
    assert plain.min() < own.far < plain.max()
    added = with_it.predict(new)["novelty"] - without.predict(new)["novelty"]
    np.testing.assert_allclose(added, own.penalty * (relative - 2 + np.maximum(plain - own.far, 0)), atol=0.05)


@pytest.mark.parametrize("sizes", [[270, 20, 5, 5], [145, 145, 5, 5], [150, 150, 0, 0], [75, 75, 75, 75]], ids=str)
def test_no_mix_of_the_pool_does_harm(sizes, trainer):
    """Clusters 2 and 3 are novel, and the noise is such that the labels alone make mistakes."""
    new = np.tile(np.arange(4), 200)

    def figures(pool):
        data = training_set(tokens_of([*LABELS, *pool], noise=3), LABELS)
        outputs = fit_screener(CONFIG, data, trainer).predict(tokens_of(new, noise=3, seed=2))
        aurocs = [roc_auc_score(new[part] >= 2, outputs["novelty"][part]) for part in (new >= 0, new != 1)]
        return np.array([np.mean((outputs["scores"].argmax(axis=1) == new)[new < 2]), *aurocs])

    alone, pool = figures([]), np.random.default_rng(0).permutation(np.repeat(np.arange(4), sizes))[:240]
    assert 0.75 < alone[1] < 0.99 and (figures(pool) >= alone - 0.01).all()


def test_a_fold_finds_as_much_novel_as_the_final_model_and_judges_for_itself_which(trainer):
    survey, fold = survey_of(CONFIG, DATA), make_folds(CONFIG.folds, CONFIG.duplicates, DATA, 2)[0]
    shuffled = np.random.default_rng(0).permutation(survey.pseudo_labels.chance_known)
    for chances in (shuffled, np.ones_like(shuffled)):
        whole = replace(survey, pseudo_labels=replace(survey.pseudo_labels, chance_known=chances))
        known = fit_fold(CONFIG, DATA, trainer, whole, fold).survey.pseudo_labels.targets.sum(axis=1)
        np.testing.assert_allclose(np.sort(known), np.sort(chances[fold.pool]), atol=1e-5)
        assert chances is not shuffled or roc_auc_score(CLUSTERS[len(LABELS) :][fold.pool] < 2, known) > 0.95


def test_folds_that_are_surveyed_ahead_are_the_same_and_leave_the_threads_as_they_were(trainer):
    survey, folds = survey_of(CONFIG, DATA), make_folds(CONFIG.folds, CONFIG.duplicates, DATA, 3)
    threads = threadpool_info()
    with fold_fitter(CONFIG, DATA, trainer, survey, folds) as fit:
        ahead = [fit(fold).predict(DATA.tokens)["novelty"] for fold in folds[1:]]  # As when the first was kept.
    assert threadpool_info() == threads
    for fold, novelty in zip(folds[1:], ahead, strict=True):
        traced = runner(fit_fold(CONFIG, DATA, trainer, survey, fold).run.model, trainer.job.devices)
        np.testing.assert_allclose(novelty, traced(DATA.tokens)["novelty"], rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("data", [DATA, replace(DATA, novel_count=3), DATA.part(np.arange(len(LABELS)), np.arange(0))])
def test_a_step_that_is_traced_during_the_survey_is_traced_once_and_trains_the_same(data, monkeypatch):
    settings, traces, train_step = resolve(None, {"frozen.grid": 1}), [], Trainer.train_step
    make_trainer = partial(HeadTrainer.of, settings, data, 10, choose_devices(settings.train))
    expected, threads = fit_screener(CONFIG, data, make_trainer()).predict(DATA.tokens), threadpool_info()
    monkeypatch.setattr(Trainer, "train_step", lambda *arguments: traces.append(1) or train_step(*arguments))
    trainer, survey = trainer_and_survey(CONFIG, data, make_trainer)
    assert len(traces) == 1 and threadpool_info() == threads
    novelty = fit_screener(CONFIG, data, trainer, survey).predict(DATA.tokens)["novelty"]
    assert len(traces) == 1
    np.testing.assert_allclose(novelty, expected["novelty"], rtol=1e-3, atol=1e-2)


def test_a_fold_copies_no_verdict_on_a_class_that_it_cannot_judge(trainer):
    data = DATA.part(np.arange(10), np.arange(len(DATA.pool)))
    survey, folds = survey_of(CONFIG, data), make_folds(CONFIG.folds, CONFIG.duplicates, data, 2)
    chances = np.random.default_rng(0).random(len(data.pool), np.float32)
    whole = replace(survey, pseudo_labels=replace(survey.pseudo_labels, chance_known=chances))
    known = fit_fold(CONFIG, data, trainer, whole, folds[0]).survey.pseudo_labels.chance_known
    assert np.bincount(data.labels[folds[0].labeled])[1] == 1 and np.mean(known == chances[folds[0].pool]) < 0.05


def test_a_wrong_label_changes_nothing(trainer):
    right, wrong = (
        training_set(tokens_of([*LABELS, 0], noise=2)[: len(labels)], labels) for labels in (LABELS, [*LABELS, 1])
    )
    new = tokens_of(CLUSTERS, noise=2, seed=2)
    expected, outputs = (fit_screener(CONFIG, data, trainer).predict(new) for data in (right, wrong))
    np.testing.assert_allclose(outputs["novelty"], expected["novelty"], atol=0.05)
    np.testing.assert_allclose(outputs["scores"], expected["scores"], atol=0.02)


def test_a_fit_neither_changes_an_earlier_one_nor_depends_on_it(trainer):
    first = fit_screener(CONFIG, DATA, trainer)
    expected = first.predict(DATA.tokens)["novelty"]
    other = fit_screener(CONFIG, DATA.part(np.arange(4, 12), np.arange(100)), trainer)
    assert not np.allclose(other.predict(DATA.tokens)["novelty"], expected, atol=0.1)
    for screener in (first, fit_screener(CONFIG, DATA, trainer)):
        np.testing.assert_array_equal(screener.predict(DATA.tokens)["novelty"], expected)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("labels", "pool", "noise"),
    [([0, 1], [], 1), ([0, 1], [0], 1), ([0, 1, 1], [0, 1, 4] * 20, 1), ([0, 0, 1, 1], [0, 1] * 20, 0)],
)
def test_the_smallest_and_dullest_inputs_give_finite_results(labels, pool, noise, trainer):
    data = training_set(tokens_of(labels + pool, noise=noise), labels)
    outputs = fit_screener(CONFIG, data, trainer).predict(data.tokens)
    assert np.isfinite(outputs["novelty"]).all()
    assert outputs["scores"].argmax(axis=1)[: len(labels) + 1].tolist() == (labels + pool)[: len(labels) + 1]
